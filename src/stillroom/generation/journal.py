"""Finished batches, kept beside the output so that a stopped run goes on where it was."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from stillroom.core.errors import writing
from stillroom.core.hashing import fingerprint
from stillroom.generation.sampler import Sample


class Journal:
    """A line for each batch. A sample's key is a digest of the recipe and its prompt. With no path, nothing is kept."""

    def __init__(self, path: Path | None = None, recipe: object = None) -> None:
        self.path, self.recipe = path, fingerprint(recipe)
        self.samples: dict[str, Sample] = {}
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValueError):  # A kill may have cut a line short.
                self.samples |= {key: _restored(sample) for key, sample in json.loads(line).items()}

    def keys(self, prompts: Iterable[object]) -> list[str]:
        seen: defaultdict[str, Iterator[int]] = defaultdict(count)
        return [f"{digest}/{next(seen[digest])}" for digest in (fingerprint(self.recipe, each) for each in prompts)]

    def keep(self, samples: dict[str, Sample]) -> None:
        self.samples |= samples
        if self.path:
            with writing(self.path), self.path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps({key: asdict(sample) for key, sample in samples.items()}))


def _restored(fields: dict) -> Sample:
    sample = Sample(**fields)
    return replace(sample, spans=sample.spans and {path: (start, end) for path, (start, end) in sample.spans.items()})
