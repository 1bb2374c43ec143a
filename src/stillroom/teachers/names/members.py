"""A panel's members, each with an opinion of every row and a weight, as the student and the report need them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.optimize import nnls

from stillroom.data.opinions import Opinions
from stillroom.teachers.names.consensus import READ_RIDGE
from stillroom.teachers.names.panel import Panel
from stillroom.teachers.names.readers import Reading
from stillroom.teachers.names.similarity import Encoder

LEAST_WEIGHT = 0.01
DOUBT = 0.02  # This share of each member's opinion is spread over all labels, so that any consensus can be reached.
TILTING_STEPS = 200
TILTED_ENOUGH = 1e-4
FLOOR = 1e-8


@dataclass(frozen=True)
class Member:
    kind: str
    models: dict[str, str | None]
    """The name of each of its models, with the Hub's commit."""
    probabilities: np.ndarray
    """`[rows, labels]`. On a row that it did not read, this is what its answers on similar rows suggest."""
    read: np.ndarray
    """Marks the rows that it read."""
    sample: np.ndarray
    """The development rows that it read without regard to what they say."""
    luck: float = 0.0
    """How often a guess among the labels that it was offered would be any given one of them."""


def members_of(panel: Panel, encoders: Sequence[Encoder], agreed: np.ndarray) -> list[Member]:
    everything = np.ones(len(agreed), bool)
    similarity = np.exp(panel.similarity.sharpened)
    models = {encoder.name: encoder.commit() for encoder in encoders}
    members = [Member("similarity", models, similarity, everything, np.arange(panel.development))]
    for reader, reading in panel.readings.items():
        sample = panel.samples[reader][reading.answered[panel.samples[reader]]]
        if len(sample):
            probabilities = _everywhere(panel, reading, agreed)
            luck = float((1 / reading.offered[sample].sum(1)).mean())
            models = {reader.name: reader.commit()}
            members.append(Member(reader.kind, models, probabilities, reading.answered, sample, luck))
    return members


def weights_of(members: list[Member], agreed: np.ndarray) -> np.ndarray:
    """Give each member's part in the consensus, on the rows that all of them read.

    The consensus is regressed on the members' answers, with no negative coefficient. A member's part is its share of
    the explained variance (Pratt's measure), so one that always gives the same label has none.
    """
    rows = reduce(np.intersect1d, [member.sample for member in members])
    if not len(rows):
        return np.full(len(members), 1 / len(members))
    columns = [(each[rows] - each[rows].mean(0)).ravel() for each in [*(m.probabilities for m in members), agreed]]
    answers = np.column_stack(columns[:-1])
    weights = (nnls(answers, columns[-1])[0] * (columns[-1] @ answers)).clip(min=0)
    weights = weights / max(weights.sum(), FLOOR) + LEAST_WEIGHT
    return weights / weights.sum()


def opinions_of(members: list[Member], weights: np.ndarray, agreed: np.ndarray) -> Opinions:
    """Give opinions whose mean is the consensus, and whose disagreement is the members'.

    In each row, all the members' probabilities are multiplied by the same factors, found by proportional fitting.
    """
    wanted = agreed + FLOOR
    wanted /= wanted.sum(1, keepdims=True)
    tilted = np.stack([(1 - DOUBT) * member.probabilities + DOUBT / agreed.shape[1] for member in members], axis=1)
    tilted = tilted.astype(float)

    rows = np.arange(len(agreed))
    for _ in range(TILTING_STEPS):
        part = tilted[rows]
        part *= (wanted[rows] / (weights @ part))[:, None]
        part /= part.sum(2, keepdims=True)
        tilted[rows] = part
        rows = rows[np.abs(weights @ part - wanted[rows]).max(1) > TILTED_ENOUGH]
        if not len(rows):
            break
    return Opinions(np.log(tilted, out=tilted), np.tile(weights, (len(agreed), 1)))


def _everywhere(panel: Panel, reading: Reading, agreed: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(reading.answered[: panel.development])
    departures = reading.probabilities[rows] - agreed[rows]
    expected = agreed + departures.mean(0) + panel.similarity.structure.extended(rows, departures, READ_RIDGE)
    expected = expected.clip(min=FLOOR)
    return np.where(reading.answered[:, None], reading.probabilities, expected / expected.sum(1, keepdims=True))
