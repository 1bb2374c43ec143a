"""Catching a bad teacher on a small sample, before the long run."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from stillroom.core.metrics import macro_f1
from stillroom.core.progress import notice
from stillroom.data.opinions import Opinions
from stillroom.data.task import NO_LABEL, Task
from stillroom.teachers.weights import label_offsets

LOPSIDED_SHARE = 0.95
FEWEST_JUDGED = 20
FEWEST_OUTSIDE_MAJORITY = 5
FEWEST_TO_DISMISS = 10
USEFUL_ACCURACY = 0.8
SIGNIFICANCE = 0.05
CHANCE_DEVIATIONS = 2
REMEDY = "Try a --question, descriptions in a labels file, a few --prompts.examples, or a stronger --teacher-model."


@dataclass(frozen=True)
class Objection:
    message: str
    dismissed: bool
    """Whether the prompts are dropped, so that all that the student learns comes from the labels."""


def judge_teacher(task: Task, name: str, opinions: Opinions, truth: np.ndarray, rival: np.ndarray) -> Objection | None:
    """`truth` is `NO_LABEL` where it is unknown. `rival` is what the labels alone give on the rows that have one."""
    decisions = task.decide(opinions.mean())
    lopsided = _lopsided(task, decisions)
    known = truth != NO_LABEL
    truth = truth[known]

    if len(truth) >= FEWEST_JUDGED and len(truth) - np.bincount(truth).max() >= FEWEST_OUTSIDE_MAJORITY:
        return _compare_with_labels(task, name, opinions[known], truth, rival, lopsided)
    return _judge_by_few_labels(task, name, decisions[known], truth, lopsided)


def _compare_with_labels(
    task: Task, name: str, opinions: Opinions, truth: np.ndarray, rival: np.ndarray, lopsided: str | None
) -> Objection | None:
    """A mere leaning is forgiven, since the labels correct it. Skill is macro F1, so that a rare label counts."""
    said = task.decide(opinions.mean())
    corrected = task.decide(opinions.adjusted(np.ones(1), label_offsets(opinions, truth)).mean())
    skills = [macro_f1(truth, given) for given in (said, corrected) if not _at_chance(task, given, truth)]
    if skills and max(skills) > macro_f1(truth, rival):
        return None

    if _at_chance(task, said, truth):
        fault = "is failing: it is no better than chance, right on"
    else:
        fault = "is weaker than your labels: it is right on"
    details = f", and {lopsided}" if lopsided else ""
    return Objection(
        f"The teacher {name} {fault} {(said == truth).mean():.0%} of {len(truth)} labelled rows{details}. A simple"
        f" model of the labels alone is right on {(rival == truth).mean():.0%} of the same rows, so the student learns"
        f" from the labels alone. {REMEDY}",
        dismissed=True,
    )


def _judge_by_few_labels(
    task: Task, name: str, said: np.ndarray, truth: np.ndarray, lopsided: str | None
) -> Objection | None:
    """So few labels cannot prove a teacher good, so it keeps its place unless they prove it bad."""
    right = int((said == truth).sum())
    poor = len(truth) >= FEWEST_TO_DISMISS and binom.cdf(right, len(truth), USEFUL_ACCURACY) < SIGNIFICANCE
    if poor and len(set(truth)) > 1 and _at_chance(task, said, truth):
        return Objection(
            f"The teacher {name} is failing: it is no better than chance, right on {right} of {len(truth)} labelled"
            f" rows, so the student learns from the labels alone. {REMEDY}",
            dismissed=True,
        )
    if lopsided:
        return Objection(
            f"The teacher {name} {lopsided}. Unless the table is that skewed, the teacher is failing. {REMEDY}"
            " If the labels are about equally common, --prompts.balance may cure it; so may labelling 100 rows.",
            dismissed=False,
        )
    if len(truth):
        notice("There are too few labels to tell whether the teacher is better than they are.")
    return None


def _lopsided(task: Task, decisions: np.ndarray) -> str | None:
    """Give a phrase that says so, if nearly all the decisions are for one label."""
    shares = np.bincount(decisions, minlength=len(task.labels)) / len(decisions)
    for label, share in zip(task.labels.values, shares, strict=True):
        if share >= LOPSIDED_SHARE:
            return f'gives {share:.0%} of a sample of {len(decisions)} rows one label, "{label}"'
    return None


def _at_chance(task: Task, decisions: np.ndarray, truth: np.ndarray) -> bool:
    """Say whether agreement is within luck of what independent guesses would get, class by class.

    Accuracy would not do: on a 95:5 table a useful teacher may score below always naming the common label.
    """
    classes = len(task.labels)
    present = np.unique(truth)
    said = np.bincount(decisions, minlength=classes) / len(decisions)
    counts = np.bincount(truth)[present]
    recalls = np.bincount(truth[decisions == truth], minlength=classes)[present] / counts
    spread = np.sqrt((binom.var(counts, said[present]) / counts**2).sum())
    return bool((recalls - said[present]).sum() <= CHANCE_DEVIATIONS * spread)
