"""`roles.parquet`: which texts a run's model trained on, was tuned on and was audited on.

It holds a hash of each text, from which a guessed text can be confirmed. So it stands in the run folder, and never in
the model folder, which gets shared.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from stillroom.core.files import atomic_file
from stillroom.core.hashing import text_hashes
from stillroom.core.progress import warn

RECORD = "roles.parquet"
HASH_SEED = 0  # It is not the run's seed, so the records of all runs can be compared.

# Further texts trained, and are not the table's. Unpicked rows are those that remained when the hardest were picked.
Role = Literal["training", "tuning", "audit", "reserve", "further", "unpicked"]


@dataclass(frozen=True)
class RoleRecord:
    table: pl.DataFrame
    """Its columns are `hash` and `role`."""

    @classmethod
    def of(cls, texts: Mapping[Role, Sequence[str]]) -> "RoleRecord":
        parts = (
            pl.DataFrame({"hash": text_hashes(each, HASH_SEED)}).with_columns(role=pl.lit(role))
            for role, each in texts.items()
        )
        return cls(pl.concat(parts))

    @classmethod
    def load(cls, run: Path, model_digest: str) -> "RoleRecord | None":
        """Give the record in the folder `run`, if it has one for the model with this digest."""
        path = run / RECORD
        if not path.is_file():
            return None
        try:
            if pl.read_parquet_metadata(path).get("model") != model_digest:
                return None
            return cls(pl.read_parquet(path, columns=["hash", "role"], glob=False))
        except (OSError, pl.exceptions.PolarsError):
            warn(f"{path} is damaged, so it is not known which rows the model has seen. Distil again to renew it.")
            return None

    def save(self, run: Path, model_digest: str) -> None:
        with atomic_file(run / RECORD) as draft:
            self.table.write_parquet(draft, metadata={"model": model_digest})

    def seen(self, texts: Sequence[str]) -> np.ndarray:
        """Mark the texts that trained or tuned the model."""
        hashes = text_hashes(texts, HASH_SEED)
        return np.searchsorted(self._used, hashes, side="right") > np.searchsorted(self._used, hashes)

    def having(self, texts: Sequence[str], *roles: Role) -> np.ndarray:
        """Mark the texts that had one of the `roles`."""
        hashes = self.table.filter(pl.col("role").is_in(roles))["hash"]
        return np.isin(text_hashes(texts, HASH_SEED), hashes.to_numpy())

    def share_among(self, texts: Sequence[str]) -> float:
        """Give the share of the recorded rows of the table that are among `texts`."""
        own = self.table.filter(pl.col("role") != "further")["hash"]
        return float(np.isin(own.to_numpy(), text_hashes(texts, HASH_SEED)).mean())

    @cached_property
    def _used(self) -> np.ndarray:
        return np.sort(self.table.filter(pl.col("role").is_in(["training", "tuning", "further"]))["hash"].to_numpy())
