"""Answers that the table holds already, as a teacher. They are never taken for the truth."""

from collections.abc import Iterable

import numpy as np

from stillroom.core.labels import LabelSet
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.supervision import Answers
from stillroom.teachers.protocol import Cost, Teaching


class LoggedTeacher:
    max_rows = None

    def __init__(self, name: str) -> None:
        self.name = name

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        return Cost(np.flatnonzero(_opinions(development).answered), len(development.unsampled))

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        texts = [text for text, _ in development.unsampled]
        further = opinions_of([label for _, label in development.unsampled], development.labels) if texts else None
        answers = Answers(np.arange(len(development)), _opinions(development), texts, further)
        return Teaching(kind="logged", name=self.name, answers=answers), _opinions(held_out)


def opinions_of(codes: Iterable[int], labels: LabelSet) -> Opinions:
    """A negative code stands for no answer."""
    answers = labels.array(codes)
    return Opinions.of_shares(labels.indicators(answers), answers >= 0)


def _opinions(rows: Rows) -> Opinions:
    assert rows.logged is not None
    return opinions_of(rows.logged, rows.labels)
