"""Each row's one role.

Roles come from a seeded hash of the text, which orders the rows and gives each a lot, so they never depend on what a
label says. Training rows fit weights. Tuning rows set stopping, calibration, novelty and the thresholds to try.
Certifying rows serve only the certificate, the candidates and the reported figures.
"""

from dataclasses import dataclass, replace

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
    """About how many labelled rows it takes to get this many certifying ones."""
    return int(np.ceil(max(certifying / CERTIFYING_SHARE, (certifying - 400) / 0.05)))


def split_labelled(labelled: np.ndarray, lots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows that certify, and the others. This split comes first, so that no decision sees the former.

    A row certifies if its own lot is under a share that only falls as labels are added. So a row whose label a report
    has questioned never certifies later. Only a handful of labels can draw so badly that the count needs limits.
    """
    rows = np.flatnonzero(labelled)
    usual = certifying_count(len(rows))
    count = np.clip((lots[rows] * len(rows) < usual).sum(), usual // 2, usual * 3 // 2)
    chosen = lots[rows].argsort().argsort() < count
    return rows[chosen], rows[~chosen]


def assign_roles(labelled: np.ndarray, lots: np.ndarray, taught: np.ndarray) -> Roles:
    """`taught` marks the rows that a teacher answered."""
    certifying, others = split_labelled(labelled, lots)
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


def roles_for_fine_tuning(labelled: np.ndarray, lots: np.ndarray) -> Roles:
    """The roles when the teacher itself learns from the labels. The unlabelled rows that it answers will train too."""
    roles = assign_roles(labelled, lots, np.zeros_like(labelled))
    return replace(roles, reference=roles.reference[: int((~labelled).sum()) // 4])
