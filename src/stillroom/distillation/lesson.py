"""What a teacher said, and the targets that it makes with the labels."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from stillroom.data.opinions import Opinions
from stillroom.data.split import Roles
from stillroom.distillation.rows import Rows
from stillroom.llm.wording import Prompt
from stillroom.students.losses import Targets
from stillroom.teachers.pilot import Finding

LABEL_WEIGHT = 2.0  # A true label counts for two of the teacher's rows.

Kind = Literal["prompts", "laplace", "votes", "labels"]


@dataclass(frozen=True)
class Lesson:
    roles: Roles
    kind: Kind = "labels"
    name: str = "labels"
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """The rows that the teacher answered, in order."""
    opinions: Opinions | None = None
    further_texts: list[str] = field(default_factory=list)
    """Texts from outside the table, and perturbed rows. They only ever train."""
    further_opinions: Opinions | None = None
    prompts: dict[Prompt, float] = field(default_factory=dict)
    """Each prompt and its weight."""
    per_row: int = 0
    seconds_per_row: float = 0.0
    reason: str = ""
    """Why this teacher was chosen, if the user left that open."""
    finding: Finding | None = None

    def answered(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(rows, self.rows)

    def on(self, rows: np.ndarray) -> Opinions:
        assert self.opinions is not None
        return self.opinions[np.searchsorted(self.rows, rows)]

    def widened(self, texts: list[str], opinions: Opinions) -> "Lesson":
        kept = [text for text, answered in zip(texts, opinions.answered, strict=True) if answered]
        return replace(self, further_texts=kept, further_opinions=opinions[opinions.answered])


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    targets: Targets


def targets_for(which: np.ndarray, rows: Rows, lesson: Lesson | None = None) -> Targets:
    """A true label sets a row's mean. The teacher sets it elsewhere, and sets the disagreement wherever it answered.

    Votes say more than the one label that sums them up, so they set the mean wherever there are any.
    """
    targets, labelled = Targets.of_labels(np.zeros((len(which), len(rows.labels)))), rows.labelled[which]
    if lesson and (taught := lesson.answered(which)).any():
        for name, values in vars(Targets.of_opinions(lesson.on(which[taught]))).items():
            getattr(targets, name)[taught] = values
        labelled &= ~taught | (lesson.kind != "votes")

    targets.mean[labelled] = rows.label_shares(which[labelled])
    return replace(targets, labelled=labelled, weight=np.where(labelled, LABEL_WEIGHT, 1.0)).normalised()


def examples_for(which: np.ndarray, rows: Rows, lesson: Lesson | None = None) -> Examples:
    return Examples(rows.texts_at(which), targets_for(which, rows, lesson))


def training_examples(rows: Rows, lesson: Lesson) -> Examples:
    own = examples_for(lesson.roles.training, rows, lesson)
    if not lesson.further_opinions:
        return own
    targets = own.targets + Targets.of_opinions(lesson.further_opinions)
    weight = np.where(targets.labelled, LABEL_WEIGHT, 1.0)
    return Examples(own.texts + lesson.further_texts, replace(targets, weight=weight).normalised())
