"""`predict` from a folder of Parquet files into another, a file for each. A stopped run keeps the files it finished."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from stillroom.core.errors import StillroomError, writing
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice
from stillroom.core.tables.parquet import ParquetFolder
from stillroom.core.tables.writing import table_writer
from stillroom.inference.classifier import Engine
from stillroom.inference.folder import MANIFEST
from stillroom.inference.settings import PredictSettings
from stillroom.inference.streaming import OpenTable, predict_table

if TYPE_CHECKING:  # The openai package is slow to import.
    from stillroom.inference.fallback import Fallback

MARK = "_stillroom-"  # An empty file, named for what the results depend on. Readers of Parquet pass over it.


def predict_folder(
    engine: Engine, root: Path, out: Path, settings: PredictSettings, fallback: "Fallback | None" = None
) -> Iterator[pl.DataFrame]:
    """Gives each chunk as it is written."""
    whole = ParquetFolder.open(root)
    settings = replace(settings, text_column=OpenTable.open(whole, settings, engine).text_columns)  # Of every file.
    targets = {part.path: out / part.path.relative_to(root) for part in whole.parts if part.rows}
    mark = out / f"{MARK}{_recipe(engine, whole, settings)}"
    with writing(out):
        if out.exists() and not mark.exists() and (not out.is_dir() or set(out.iterdir()) - set(out.glob(f"{MARK}*"))):
            raise StillroomError(
                f"{out} holds other files, or the results of another model, table or settings. Give --out a new folder."
            )

    left = [part for part in whole.parts if part.rows and not _is_finished(targets[part.path], settings)]
    if done := len(targets) - len(left):
        notice(f"{out} already has {done:,} of its {counted(len(targets), 'file')}.")
        if not left:
            return
    chunks = predict_table(engine, replace(whole, parts=left), settings, fallback)
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        for stale in set(out.glob(f"{MARK}*")) - {mark}:
            stale.unlink()
        mark.touch()

    for part in left:
        with table_writer(targets[part.path]) as write:
            written = 0
            while written < part.rows:
                write((chunk := next(chunks)).drop(part.partition))
                written += len(chunk)
                yield chunk
    yield from chunks  # None is left, but the stream has its last notices to give.


def _is_finished(target: Path, settings: PredictSettings) -> bool:
    """A file with rows that the fallback failed on is written again. The other rows' answers are in the cache."""
    if not target.exists() or not settings.fallback:
        return target.exists()
    from stillroom.inference.fallback import FAILED

    return FAILED not in pl.read_parquet(target, columns=[f"{settings.prefix}reason"], glob=False).to_series()


def _recipe(engine: Engine, table: ParquetFolder, settings: PredictSettings) -> str:
    files = [(part.path.relative_to(table.root).as_posix(), part.path.stat()) for part in table.parts]
    flags = settings.text_column, settings.probabilities, settings.prefix, engine.policy_name
    asked = [(settings.fallback, settings.fallback_model, settings.audit)] if settings.fallback else []
    model = (engine.folder / MANIFEST).read_text(encoding="utf-8")
    return fingerprint(model, flags, *asked, [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files])[:16]
