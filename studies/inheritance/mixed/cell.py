"""The mixed teacher or one of its students, and what it makes of the test rows."""

from dataclasses import replace
from itertools import accumulate, chain

import numpy as np
import polars as pl

from stillroom.data.opinions import Opinions
from stillroom.data.task import NO_LABEL
from stillroom.distillation.choice import choose
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.teachers.names.members import members_of, opinions_of, weights_of
from stillroom.teachers.names.panel import Panel
from stillroom.teachers.names.similarity import Similarity
from stillroom.teachers.names.teacher import NamesTeacher
from stillroom.teachers.settings import PROMPTED_MODEL
from studies.inheritance.cell import described
from studies.inheritance.design import QUESTIONS
from studies.inheritance.material import material
from studies.inheritance.mixed.design import ARMS
from studies.runner import Bench, Cell, Result

ROLES = ("transfer", "tuning", "test")


def run(bench: Bench, cell: Cell) -> Result:
    said = bench.shared(f"{cell.task}.mixed", lambda: _taught(bench, cell.task))
    weights = said.pop("weights")
    taught = {role: Opinions(each, np.tile(weights, (len(each), 1))) for role, each in said.items()}
    return described(bench, cell, ARMS[cell.arm], taught)


def _taught(bench: Bench, task: str) -> Result:
    """The teacher is the one that `distill` would choose. It learns from the transfer texts alone."""
    rows = material(bench, task)
    labels = rows.untrained.task.labels
    settings = DistillSettings(labels=labels.values, question=QUESTIONS[task], teacher="mixed", device=bench.device)
    if bench.scale.prompted != PROMPTED_MODEL:
        settings = replace(settings, teacher_model=bench.scale.prompted)
    table = read_rows(pl.DataFrame({"text": rows.texts["transfer"]}), settings)
    teacher = choose(rows.untrained.task, table, settings, bench.folder / "scratch").teacher
    assert isinstance(teacher, NamesTeacher)

    texts = list(chain.from_iterable(rows.texts[role] for role in ROLES))
    own = len(rows.texts["transfer"])
    similarity = Similarity.of(teacher.encoders, teacher.meanings, texts, own)
    panel = Panel(similarity, teacher.meanings, texts, np.full(own, NO_LABEL))
    agreed = teacher.consult(panel, teacher.seats)

    members = members_of(panel, teacher.encoders, agreed)
    weights = weights_of(members, agreed)
    ends = list(accumulate(len(rows.texts[role]) for role in ROLES))
    parts = np.split(opinions_of(members, weights, agreed).log_probs, ends[:-1])
    return dict(zip(ROLES, parts, strict=True)) | {"weights": weights}
