"""Labels that look wrong: those that models which never saw them find unlikely.

Only development rows are looked at. Correcting only the audit labels that a model disputes would flatter its
certificate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stillroom.core.progress import notice
from stillroom.data.supervision import Supervision
from stillroom.data.task import Task
from stillroom.students.control import cross_validated_predictions
from stillroom.trust.calibration import fit_temperature

# Most labels that a model merely disagrees with are right, so only its surest objections are listed.
DOUBTFUL_BELOW = 0.01  # The probability of the given label.
CONVINCING_ABOVE = 0.9  # The probability of the label that the models prefer.


@dataclass(frozen=True)
class LabelErrors:
    rows: np.ndarray
    """Indices of development rows, with the most doubtful first."""
    probabilities: np.ndarray


def find_label_errors(
    task: Task, supervision: Supervision, tuning_probabilities: np.ndarray, embed: Callable[[Sequence[str]], np.ndarray]
) -> LabelErrors:
    """The student judges the tuning rows, and a cross-validated regression on `embed` judges the training rows."""
    rows = supervision.rows
    which = supervision.roles.tuning
    probabilities = tuning_probabilities

    # A teacher that has seen the labels, or is their source, is no second opinion on them.
    independent = not (supervision.learned_from_labels or supervision.answers.replace_labels)
    training = supervision.roles.training
    if not independent:
        training = training[rows.labelled[training]]
    if rows.sampled[training].any() and len(training) > 1:
        notice("Looking for labels that may be wrong.")
        targets = supervision.targets(training)
        logits = cross_validated_predictions(embed(rows.texts_at(training)), targets)
        which = np.r_[which, training]
        temperature = fit_temperature(logits, targets.mean, task.link)
        probabilities = np.vstack([probabilities, task.probabilities(logits, temperature)])

    # Picked rows were picked for being hard, so a model's doubt says nothing of their labels.
    probabilities = probabilities[rows.sampled[which]]
    which = which[rows.sampled[which]]
    if independent and (taught := supervision.taught(which)).any():
        probabilities[taught] = (probabilities[taught] + supervision.opinions(which[taught]).mean()) / 2

    truth = rows.truth[which]
    doubtful = (task.likelihood(probabilities, truth) < DOUBTFUL_BELOW) & (
        task.confidence(probabilities) > CONVINCING_ABOVE
    )
    order = np.argsort(-task.regret(probabilities, truth))
    order = order[doubtful[order]]
    return LabelErrors(which[order], probabilities[order])
