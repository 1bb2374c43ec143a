"""The votes that the table holds, as a teacher."""

import numpy as np

from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.supervision import Answers
from stillroom.teachers.protocol import Cost, Teaching


class VotesTeacher:
    max_rows = None

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        return Cost(np.flatnonzero(_opinions(development).answered))

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        answers = Answers(np.arange(len(development)), _opinions(development), replace_labels=True)
        return Teaching(kind="votes", name="votes", answers=answers), _opinions(held_out)


def _opinions(rows: Rows) -> Opinions:
    assert rows.votes is not None
    return Opinions.of_counts(rows.votes)
