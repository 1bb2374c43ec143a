"""Catching a bad teacher on a small sample, before the long run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from stillroom.core.metrics import macro_f1
from stillroom.core.progress import notice
from stillroom.data.opinions import Opinions
from stillroom.teachers.weights import label_offsets

ONE_LABEL = 0.95
FEWEST_JUDGED = 20
FEWEST_TO_DISMISS, USEFUL_ACCURACY = 10, 0.8
FEWEST_OUTSIDE_MAJORITY = 5
REMEDY = "Try a --question, descriptions in a labels file, a few --prompts.examples, or a stronger --teacher-model."


@dataclass(frozen=True)
class Finding:
    message: str
    dismissed: bool
    """The prompts are dropped, and all that the student learns comes from the labels."""


def judge_teacher(
    name: str, opinions: Opinions, truth: np.ndarray, probe_predictions: np.ndarray, labels: Sequence[str]
) -> Finding | None:
    """`truth` is -1 where unknown. `probe_predictions` is what the labels alone give on the rows that have one."""
    answers = opinions.mean().argmax(1)
    shares = np.bincount(answers, minlength=len(labels)) / len(answers)
    commonest = labels[int(shares.argmax())]
    lopsided = f'gives {shares.max():.0%} of a sample of {len(answers)} rows one label, "{commonest}"'
    known = truth >= 0
    judged, truth = opinions[known], truth[known]

    if len(truth) < FEWEST_JUDGED or len(truth) - np.bincount(truth).max() < FEWEST_OUTSIDE_MAJORITY:
        # So few labels cannot prove a teacher good, so it keeps its place unless they prove it bad.
        right = int((answers[known] == truth).sum())
        poor = len(truth) >= FEWEST_TO_DISMISS and binom.cdf(right, len(truth), USEFUL_ACCURACY) < 0.05
        if poor and len(set(truth)) > 1 and _at_chance(answers[known], truth, len(labels)):
            return Finding(
                f"The teacher {name} is failing: it is no better than chance, right on {right} of {len(truth)} labelled"
                f" rows, so the student learns from the labels alone. {REMEDY}",
                dismissed=True,
            )
        if shares.max() < ONE_LABEL:
            if len(truth):
                notice("There are too few labels to tell whether the teacher is better than they are.")
            return None
        return Finding(
            f"The teacher {name} {lopsided}. Unless the table is that skewed, the teacher is failing. {REMEDY}"
            " If the labels are about equally common, --prompts.balance may cure it; so may labelling 100 rows.",
            dismissed=False,
        )

    # A mere leaning is forgiven, since the labels correct it. Skill is macro F1, so that a rare label counts.
    said = answers[known]
    corrected = judged.adjusted(np.ones(1), label_offsets(judged, truth)).mean().argmax(1)
    skills = [macro_f1(truth, given) for given in (said, corrected) if not _at_chance(given, truth, len(labels))]
    if skills and max(skills) > macro_f1(truth, probe_predictions):
        return None

    accuracy, rival = float((said == truth).mean()), float((probe_predictions == truth).mean())
    if _at_chance(said, truth, len(labels)):
        fault = "is failing: it is no better than chance, right on"
    else:
        fault = "is weaker than your labels: it is right on"
    details = f", and {lopsided}" if shares.max() >= ONE_LABEL else ""
    return Finding(
        f"The teacher {name} {fault} {accuracy:.0%} of {len(truth)} labelled rows{details}. The labels alone give"
        f" {rival:.0%}, so the student learns from them alone. {REMEDY}",
        dismissed=True,
    )


def _at_chance(answers: np.ndarray, truth: np.ndarray, classes: int) -> bool:
    """Whether agreement is within luck of what independent guesses would get, class by class.

    Accuracy would not do: on a 95:5 table a useful teacher may score below always naming the common label.
    """
    present = np.unique(truth)
    said = np.bincount(answers, minlength=classes) / len(answers)
    counts = np.bincount(truth)[present]
    recalls = np.bincount(truth[answers == truth], minlength=classes)[present] / counts
    spread = np.sqrt((binom.var(counts, said[present]) / counts**2).sum())
    return bool((recalls - said[present]).sum() <= 2 * spread)
