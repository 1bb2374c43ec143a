"""Each row's one role.

Rows are in the order of a seeded hash of their text, and roles are dealt along that order, so they never depend on
what a label says. Training rows fit weights. Tuning rows set stopping, calibration, novelty and the thresholds to try.
Certifying rows serve only the certificate, the candidates and the reported figures.
"""

from dataclasses import dataclass

import numpy as np

FEWEST_LABELS = 10  # With fewer, all of them train, and the figures are agreement with the teacher.
CERTIFYING_SHARE = 0.4
REFERENCE_ROWS = 400


@dataclass(frozen=True)
class Roles:
    training: np.ndarray
    tuning: np.ndarray
    certifying: np.ndarray
    reference: np.ndarray
    """Rows with neither a label nor a teacher's answer. They join the tuning rows wherever no target is needed."""
    against_labels: bool


def certifying_count(labels: int) -> int:
    return int(min(CERTIFYING_SHARE * labels, 400 + 0.05 * labels, 5000)) if labels >= FEWEST_LABELS else 0


def labels_for(certifying: int) -> int:
    """How many labelled rows it takes to get this many certifying ones."""
    return int(np.ceil(max(certifying / CERTIFYING_SHARE, (certifying - 400) / 0.05)))


def split_labelled(labelled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows that certify, and the others. This split comes first, so that no decision sees the former."""
    rows = np.flatnonzero(labelled)
    return rows[: certifying_count(len(rows))], rows[certifying_count(len(rows)) :]


def assign_roles(labelled: np.ndarray, taught: np.ndarray) -> Roles:
    """`taught` marks the rows that a teacher answered."""
    certifying, others = split_labelled(labelled)
    unlabelled = np.flatnonzero(taught & ~labelled)
    against_labels = len(certifying) > 0

    # Where a teacher supplies most of the training rows, a label is worth more in calibration than in training.
    share = 0.75 if len(unlabelled) >= len(others) else 0.25
    tuned = int(min(share * len(others), 200 + 0.03 * len(others), 2000)) if against_labels else 0

    held = 0 if against_labels else int(np.clip(0.12 * len(unlabelled), min(60, np.ceil(len(unlabelled) / 4)), 2000))
    held_or_tuned = held + int(np.clip(0.06 * len(unlabelled), min(40, np.ceil(len(unlabelled) / 8)), 1000))
    return Roles(
        training=np.r_[others[tuned:], unlabelled[held_or_tuned:]],
        tuning=np.r_[others[:tuned], unlabelled[held:held_or_tuned]],
        certifying=certifying if against_labels else unlabelled[:held],
        reference=np.flatnonzero(~taught & ~labelled)[:REFERENCE_ROWS],
        against_labels=against_labels,
    )
