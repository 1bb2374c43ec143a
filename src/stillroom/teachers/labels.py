"""No teacher at all: the student learns from the true labels alone."""

import numpy as np

from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.supervision import Answers
from stillroom.teachers.protocol import Cost, Teaching


class LabelsTeacher:
    max_rows = 0

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        return Cost(np.zeros(0, int))

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        classes = len(development.labels)
        return Teaching(kind="labels", name="labels", answers=Answers.of_no_rows(classes)), Opinions.of_no_rows(classes)
