"""From a syllabus to the targets that the student learns: the pilot, the long run, and the prompts' weights."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stillroom.core.progress import counted, notice, warn
from stillroom.distillation.pilot import FEWEST_JUDGED, Finding, judge_teacher
from stillroom.distillation.probe import cross_validated_predictions
from stillroom.distillation.roles import split_labelled
from stillroom.distillation.rows import Rows
from stillroom.distillation.students.losses import Targets
from stillroom.distillation.syllabus import Syllabus
from stillroom.teachers.opinions import Opinions
from stillroom.teachers.weights import balancing_offsets, label_offsets, member_weights

LABEL_WEIGHT = 2.0  # A true label counts for two of the teacher's rows.
RIVAL_LABELS = 2000


@dataclass(frozen=True)
class Lesson:
    """What the teacher said. With no `opinions`, the labels alone teach."""

    name: str = "labels"
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    opinions: Opinions | None = None
    prompts: dict[str, float] = field(default_factory=dict)
    """Each prompt and its weight."""
    per_row: int = 0
    seconds_per_row: float = 0.0
    finding: Finding | None = None

    def answered(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(rows, self.rows)

    def on(self, rows: np.ndarray) -> Opinions:
        assert self.opinions is not None
        return self.opinions[np.searchsorted(self.rows, rows)]


def teach(rows: Rows, syllabus: Syllabus | None, embed: Callable[[np.ndarray], np.ndarray], balance: bool) -> Lesson:
    if syllabus is None:
        return Lesson()
    teacher, name = syllabus.teacher, syllabus.teacher.model.name
    usable_labels = split_labelled(rows.labelled, rows.lots)[1]

    def ask(which: np.ndarray) -> tuple[Opinions, float]:
        opinions, seconds = teacher.ask(rows.texts_at(which), syllabus.per_row)
        return opinions.adjusted(np.ones(1), balancing_offsets(opinions)) if balance else opinions, seconds

    notice(f"Trying {name} on {counted(len(syllabus.pilot), 'row')}.")
    rival = _rival_predictions(rows, usable_labels[:RIVAL_LABELS], embed)[: rows.labelled[syllabus.pilot].sum()]
    finding = judge_teacher(name, ask(syllabus.pilot)[0], rows.truth[syllabus.pilot], rival, rows.labels.values)
    if finding:
        warn(finding.message)
        if finding.dismissed:
            return Lesson(finding=finding)

    share = f"{syllabus.per_row} of {counted(len(teacher.prompts), 'prompt')}"
    notice(f"Asking it about {counted(len(syllabus.rows), 'row')}, with {share} each.")
    opinions, seconds = ask(syllabus.rows)

    weights = np.full(len(teacher.prompts), 1 / len(teacher.prompts))
    if (known := np.isin(syllabus.rows, usable_labels)).any():
        truth = rows.truth[syllabus.rows[known]]
        weights = member_weights(opinions[known], truth)
        opinions = opinions.adjusted(weights, np.zeros(1))
        opinions = opinions.adjusted(np.ones(1), label_offsets(opinions[known], truth))

    prompts = {str(prompt): float(weight) for prompt, weight in zip(teacher.prompts, weights, strict=True)}
    return Lesson(name, syllabus.rows, opinions, prompts, syllabus.per_row, seconds, finding)


def targets_for(which: np.ndarray, rows: Rows, lesson: Lesson) -> Targets:
    """A true label sets a row's mean. The teacher sets it elsewhere, and sets the disagreement wherever it answered."""
    labelled, taught = rows.labelled[which], lesson.answered(which)
    mean, epistemic = np.zeros((len(which), len(rows.labels))), np.full(len(which), np.nan)
    if taught.any():
        opinions = lesson.on(which[taught])
        mean[taught], epistemic[taught] = opinions.mean(), opinions.epistemic()
    mean[labelled] = rows.label_shares(which[labelled])

    weight = np.where(labelled, LABEL_WEIGHT, 1.0)
    return Targets(mean, epistemic, weight / weight.mean())


def _rival_predictions(rows: Rows, labelled: np.ndarray, embed: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """What the labels alone would make of each of these rows. The pilot's labelled rows are the first of them."""
    if len(labelled) < FEWEST_JUDGED:
        return np.full(len(labelled), -1)
    return cross_validated_predictions(embed(labelled), targets_for(labelled, rows, Lesson())).argmax(1)
