"""Packing for other people's trainers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from stillroom.core.errors import StillroomError
from stillroom.pretraining.batches import by_row
from stillroom.pretraining.isolation import isolates
from stillroom.pretraining.packing import pack

IGNORED = -100


class PackedCollator:
    """A `data_collator` for transformers' `Trainer`: documents share rows, and neither see nor predict each other.

    A batch becomes one row with no padding or, given a `length`, best-fit rows of at most that many tokens, with longer
    documents split. Give the `model` to have it checked: one that lets documents see each other gets a row for each.
    """

    def __init__(self, length: int | None = None, *, model: Any = None) -> None:
        if length is not None and not (isinstance(length, int) and length > 1):
            raise StillroomError(f"The length is {length!r}. Give a whole number of at least 2, or None for one row.")
        self._length, self._packs = length, model is None or isolates(model)

    def __call__(self, features: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Each feature has `input_ids`, and may have `labels` and an `attention_mask`."""
        documents = [part for feature in features for part in self._parts(feature)]
        if not documents:
            raise StillroomError("No document in this batch has a token. Drop the empty rows from the dataset.")
        lengths = np.array([document.shape[1] for document in documents])
        if not self._packs:
            rows = [[index] for index in range(len(documents))]
        else:
            rows = by_row(pack(lengths, self._length)) if self._length else [list(range(len(documents)))]

        table = np.zeros((3, len(rows), max(lengths[row].sum() for row in rows)), np.int64)
        table[1] = IGNORED
        for number, row in enumerate(rows):
            table[:, number, : lengths[row].sum()] = np.hstack([documents[index] for index in row])
        ids, labels, positions = torch.from_numpy(table)
        # With a cache or an attention mask, transformers would ignore the boundaries that the positions mark.
        batch = {"input_ids": ids, "labels": labels, "use_cache": False}
        return batch | ({"position_ids": positions} if self._packs else {})

    def _parts(self, feature: Mapping[str, Any]) -> list[np.ndarray]:
        """Each is its ids, labels and positions. Parts overlap by a token, so no target is lost."""
        ids = feature.get("input_ids")
        labels, mask = feature.get("labels", ids), feature.get("attention_mask")
        if ids is None or np.ndim(ids) != 1 or np.shape(labels) != np.shape(ids):
            raise StillroomError(
                "A row needs input_ids, and labels of that length or none. Tokenise the dataset first."
            )
        both = np.array([ids, labels], np.int64)
        both = both if mask is None else both[:, np.asarray(mask, bool)]
        if not both.size:
            return []

        length, parts = self._length or both.shape[1] + 1, []
        for start in range(0, max(1, both.shape[1] - 1), length - 1):
            part = both[:, start : start + length]
            parts.append(np.vstack([part, np.arange(part.shape[1])]))
            parts[-1][1, 0] = IGNORED
        return parts
