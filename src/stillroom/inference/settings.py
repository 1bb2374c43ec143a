"""The settings of `predict` and `evaluate`: the only home of their defaults and their help."""

from dataclasses import dataclass
from pathlib import Path

from stillroom.core.tables.options import TableOptions


@dataclass(frozen=True, kw_only=True)
class ModelSettings(TableOptions):
    budget: str | None = None
    """For an elastic model: how many channels to run, or auto to run few and rerun the unsure rows with all."""


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ModelSettings):
    out: Path | None = None
    """Where to write: .csv, .tsv or .jsonl (each may end in .gz), .parquet or .xlsx. If unset, standard output."""
    probabilities: bool = False
    """Add a column p_<label> for each label."""
    prefix: str = ""
    """Put this before the name of each added column."""


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(ModelSettings):
    unfamiliar: Path | None = None
    """A table of texts that do not belong to the task, to measure how well novelty tells them apart."""
    by: str | None = None
    """Give the figures for each value of this column too."""
    report: Path | None = None
    """Write the figures and plots to this HTML page."""
