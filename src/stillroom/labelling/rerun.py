"""The table and the settings of a run, kept so that the page can distil again with the labels that it has added."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.labelling.rows import FOLDER

TABLE = "table.parquet"
FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Rerun:
    table: pl.DataFrame
    name: str
    """What the table was called."""
    settings: Mapping[str, Any]
    """Those of `distill`'s settings that the user changed. There are none if they might hold a key."""
    directory: str
    """The working folder, to which the paths among the settings are relative."""

    def save(self, run: Path) -> None:
        about = {"format": FORMAT, "name": self.name, "settings": self.settings, "directory": self.directory}
        with atomic_file(run / FOLDER / TABLE) as draft:
            self.table.write_parquet(draft, metadata={"stillroom": json.dumps(about, default=str)})

    @classmethod
    def load(cls, run: Path) -> "Rerun":
        path = run / FOLDER / TABLE
        try:
            about = json.loads(pl.read_parquet_metadata(path)["stillroom"])
            if (version := about.pop("format")) > FORMAT:
                raise StillroomError(f"{path} is in format {version}. Upgrade stillroom to open it.")
            return cls(table=pl.read_parquet(path, glob=False), **about)
        except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise StillroomError(
                f"{path} is missing or damaged. Run `stillroom distill` again with --out {run}, which uses the labels"
                " that were entered."
            ) from error
