"""`labelling/rows.parquet`: the rows that a run keeps for its labelling loop, with what the model made of them.

The outputs are stored, so the page and a test of its answers never run the model.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.hashing import text_hashes
from stillroom.core.tables.columns import joined_texts
from stillroom.data.record import HASH_SEED
from stillroom.data.task import NO_LABEL, Task
from stillroom.inference.folder import Manifest
from stillroom.inference.policy import GRAPH, Outputs
from stillroom.trust.evidence import Evidence, LabelEvidence
from stillroom.trust.goal import Goal

FOLDER = "labelling"
ROWS = "rows.parquet"
FORMAT = 1

UNTOLD = NO_LABEL  # The teacher or the labeller was asked, and could not tell.
UNASKED = -2

OUTPUTS = ("probabilities", "novelty")
PARTS = ("pool", "audit", "teacher_audit", "tuning", "picks")


@dataclass(frozen=True)
class ScoredRows:
    cells: pl.DataFrame
    """The text columns as the user has them."""
    truth: np.ndarray
    """The code of each row's answer, or `UNTOLD`, or `UNASKED`."""
    outputs: Mapping[str, Outputs]
    """Each policy's probabilities and novelty."""

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray) -> "ScoredRows":
        """`rows` are indices."""
        outputs = {name: {key: each[key][rows] for key in OUTPUTS} for name, each in self.outputs.items()}
        return ScoredRows(self.cells[rows], self.truth[rows], outputs)

    def __add__(self, other: "ScoredRows") -> "ScoredRows":
        outputs = {
            name: {key: np.concatenate([each[key], other.outputs[name][key]]) for key in OUTPUTS}
            for name, each in self.outputs.items()
        }
        return ScoredRows(pl.concat([self.cells, other.cells]), np.r_[self.truth, other.truth], outputs)

    @cached_property
    def texts(self) -> list[str]:
        return joined_texts(self.cells, self.cells.columns)

    @cached_property
    def keys(self) -> list[str]:
        return keys_of(self.texts)

    def with_truth(self, truth: np.ndarray) -> "ScoredRows":
        return replace(self, truth=truth)

    def evidence(self, task: Task, policy: str, goal: Goal) -> Evidence:
        """A row that nobody could tell counts against every claim that it could count against."""
        probabilities = self.outputs[policy]["probabilities"]
        labels = {}
        for label in goal.labels:
            position = task.labels.values.index(label)
            given = task.labels.indicators(task.decide(probabilities))[:, position]
            true = np.where(self.truth == UNTOLD, ~given, task.labels.indicators(self.truth)[:, position])
            labels[label] = LabelEvidence(given, probabilities[:, position].astype(float), true)
        loss = np.where(self.truth == UNASKED, np.nan, task.loss(probabilities, self.truth))
        return Evidence(
            task.confidence(probabilities), self.outputs[policy]["novelty"], loss, labels, partial=task.labels.several
        )


@dataclass(frozen=True, kw_only=True)
class KeptRows:
    source: str
    """The name of the table's file."""
    pool: ScoredRows
    """A random sample of the table that the model never saw, in the order in which it is to be labelled."""
    audit: ScoredRows
    """The held-out rows with true labels, in the pool or not. There are none if those are no random sample."""
    tuning: ScoredRows
    picks: ScoredRows
    """The rows whose labels would teach the model most, best first. They have no outputs."""
    teacher_audit: ScoredRows | None = None
    """The held-out rows with an LLM's own answers as their truth, if those are a random sample."""

    def save(self, run: Path, manifest: Manifest) -> None:
        table = pl.concat(
            [_frame(getattr(self, part), part, manifest) for part in PARTS if getattr(self, part) is not None],
            how="diagonal",
        )
        about = {"format": FORMAT, "model": manifest.sha256[GRAPH], "source": self.source}
        with atomic_file(run / FOLDER / ROWS) as draft:
            table.write_parquet(draft, metadata={"stillroom": json.dumps(about)})

    @classmethod
    def load(cls, run: Path, manifest: Manifest) -> "KeptRows":
        path = run / FOLDER / ROWS
        again = "Run `stillroom distill` again with this --out; the answers in the folder are kept."
        if not path.is_file():
            raise StillroomError(
                f"{run} has no {FOLDER}/{ROWS}, so it is not known which rows the model has seen. Give the run folder"
                f" that `stillroom distill --out` wrote. If this is one, an older version wrote it. {again}"
            )
        try:
            about = json.loads(pl.read_parquet_metadata(path)["stillroom"])
            if about["format"] > FORMAT:
                raise StillroomError(f"{path} is in format {about['format']}. Upgrade stillroom to open it.")
            if about["model"] != manifest.sha256[GRAPH]:
                raise StillroomError(f"{path} belongs to another model than the one in {run}. {again}")
            table = pl.read_parquet(path, glob=False)
            parts = {part: _part(table, part, manifest) for part in PARTS}
            return cls(source=about["source"], **parts)
        except (OSError, ValueError, KeyError, pl.exceptions.PolarsError) as error:
            raise StillroomError(f"{path} is damaged. {again}") from error


def keys_of(texts: list[str]) -> list[str]:
    """Give the name under which each text's answer is stored."""
    return [f"{number:016x}" for number in text_hashes(texts, HASH_SEED)]


def _frame(rows: ScoredRows, part: str, manifest: Manifest) -> pl.DataFrame:
    """The code of several labels may exceed 64 bits, so it is stored in decimal digits."""
    digits = pl.Series(list(map(str, rows.truth)), dtype=pl.String)
    columns: dict[str, Any] = {
        "cells": rows.cells.to_struct(),
        "truth": digits if manifest.labels.several else digits.cast(pl.Int64),
    }
    for name, outputs in rows.outputs.items():
        columns |= {f"{key} {name}": outputs[key].astype(np.float32) for key in OUTPUTS}
    return pl.DataFrame(columns).with_columns(part=pl.lit(part))


def _part(table: pl.DataFrame, part: str, manifest: Manifest) -> ScoredRows:
    frame = table.filter(pl.col("part") == part)
    policies = () if part == "picks" else manifest.policies
    outputs = {name: {key: frame[f"{key} {name}"].to_numpy() for key in OUTPUTS} for name in policies}
    return ScoredRows(frame["cells"].struct.unnest(), manifest.labels.array(frame["truth"]), outputs)
