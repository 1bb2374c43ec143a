"""Answers that the table holds already, as a teacher. They are never taken for the truth."""

import numpy as np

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
        further = opinions_of([label for _, label in development.unsampled], len(development.labels)) if texts else None
        answers = Answers(np.arange(len(development)), _opinions(development), texts, further)
        return Teaching(kind="logged", name=self.name, answers=answers), _opinions(held_out)


def opinions_of(labels: list[int], classes: int) -> Opinions:
    """A negative label stands for no answer."""
    return Opinions.of_counts((np.array(labels, int)[:, None] == np.arange(classes)).astype(float))


def _opinions(rows: Rows) -> Opinions:
    assert rows.votes is not None
    return Opinions.of_counts(rows.votes)
