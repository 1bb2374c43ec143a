"""A model over a table, a chunk at a time, in memory that does not grow with the table."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import polars as pl

from stillroom.core.cluster import Workers
from stillroom.core.progress import progress
from stillroom.core.tables.columns import choose_text_columns, joined_texts, refuse_clashes
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_chunks, source_name
from stillroom.inference.classifier import CHUNK_ROWS, Engine, Scores
from stillroom.inference.folder import model_files, unpacked
from stillroom.inference.resuming import KeptScores, Scorer
from stillroom.inference.settings import PredictSettings
from stillroom.trust.drift import DriftWatch

if TYPE_CHECKING:  # The openai package is slow to import.
    from stillroom.inference.fallback import Fallback


@dataclass(frozen=True)
class OpenTable:
    """A table whose first chunk has been read, so that its columns can be checked before any work."""

    name: str
    first: pl.DataFrame
    rest: Iterator[pl.DataFrame]
    text_columns: tuple[str, ...]

    @classmethod
    def open(cls, table: Source, options: TableOptions, engine: Engine) -> "OpenTable":
        name = source_name(table)
        remembered = engine.manifest.text_columns
        chunks = read_chunks(table, options, CHUNK_ROWS, remembered)
        first = next(chunks)
        return cls(name, first, chunks, choose_text_columns(first, options, name, remembered))

    def scored(
        self, engine: Engine, watch_drift: bool = True, ray: bool = False, kept: KeptScores | None = None
    ) -> Iterator[tuple[pl.DataFrame, Scores]]:
        watch = DriftWatch(engine.manifest.novelty_rows)
        cut = 0
        sent = deque[pl.DataFrame]()

        def texts() -> Iterator[list[str]]:
            for chunk in chain([self.first], self.rest):
                sent.append(chunk)
                yield joined_texts(chunk, self.text_columns)

        score: Scorer = partial(map, engine.score)
        if ray:
            score = Workers(partial(_scorer, model_files(engine.folder), engine.policy_name)).map
        scoring = kept.scored(texts(), score) if kept else score(texts())
        with progress("Predicting", None) as advance:
            for scores, more in scoring:
                chunk = sent.popleft()
                cut += more
                watch.add(scores.novelty)
                advance(len(chunk))
                yield chunk, scores
        engine.report_cut(cut)
        if watch_drift:
            watch.warn()


def predict_table(
    engine: Engine,
    table: Source,
    settings: PredictSettings,
    fallback: "Fallback | None" = None,
    kept: KeptScores | None = None,
) -> Iterator[pl.DataFrame]:
    """Every input row and column, in order, followed by the model's columns."""

    def prefixed(columns: pl.DataFrame) -> pl.DataFrame:
        return columns.rename(lambda name: settings.prefix + name)

    opened = OpenTable.open(table, settings, engine)
    names = [
        *engine.columns(engine.score([])[0], settings.probabilities).columns,
        *(["answered_by"] if fallback else []),
    ]
    refuse_clashes(opened.first, [settings.prefix + name for name in names], settings.prefix, opened.name, "predict")

    def completed(chunk: pl.DataFrame, scores: Scores) -> pl.DataFrame:
        columns = engine.columns(scores, settings.probabilities)
        if fallback:
            columns = fallback.complete(joined_texts(chunk, opened.text_columns), columns)
        return chunk.hstack(prefixed(columns))

    return (completed(chunk, scores) for chunk, scores in opened.scored(engine, ray=settings.ray, kept=kept))


def _scorer(files: dict[str, bytes], budget: str | None) -> Callable[[list[str]], tuple[Scores, int]]:
    with unpacked(files) as folder:
        return Engine(folder, budget).score
