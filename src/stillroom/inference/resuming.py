"""The scores of a long `predict`, kept beside its output so that a stopped run goes on where it was.

The table is read and the output is written afresh, which costs little beside the model and suits every format.
"""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from stillroom.core.files import atomic_file
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import notice
from stillroom.inference.classifier import Engine, Scores

SHORT_RUN_SECONDS = 5  # A run that ends sooner writes nothing here.

Scorer = Callable[[Iterator[list[str]]], Iterator[tuple[Scores, int]]]


class KeptScores:
    """There is a file for each chunk. It is named for the model and the chunk's texts, so it is never out of date."""

    def __init__(self, out: Path, engine: Engine) -> None:
        self.folder = out.with_name(f".{out.name}.scores")
        self._model = engine.manifest.sha256, engine.policy_name, engine.policy.route

    def scored(self, chunks: Iterator[list[str]], score: Scorer) -> Iterator[tuple[Scores, int]]:
        rows = 0
        for texts in chunks:
            if (scores := _loaded(self._path(texts))) is None:
                if rows:
                    notice(f"Resuming after {rows:,} rows, whose scores a stopped run had kept.")
                yield from self._keeping(chain([texts], chunks), score)
                return
            rows += len(texts)
            yield scores, int(scores.cut.sum())

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _keeping(self, chunks: Iterator[list[str]], score: Scorer) -> Iterator[tuple[Scores, int]]:
        paths = deque[Path]()

        def named(texts: list[str]) -> list[str]:
            paths.append(self._path(texts))
            return texts

        unsaved: dict[Path, Scores] = {}
        due = time.monotonic() + SHORT_RUN_SECONDS
        for scores, cut in score(map(named, chunks)):
            unsaved[paths.popleft()] = scores
            while unsaved and time.monotonic() >= due:
                _save(*unsaved.popitem())
            yield scores, cut

    def _path(self, texts: list[str]) -> Path:
        return self.folder / f"{fingerprint(self._model, texts)[:32]}.npz"


def _save(path: Path, scores: Scores) -> None:
    with atomic_file(path) as draft:
        np.savez(draft, **asdict(scores))


def _loaded(path: Path) -> Scores | None:
    try:
        with np.load(path) as arrays:
            return Scores(**arrays)
    except (OSError, ValueError, EOFError, TypeError, BadZipFile):
        return None
