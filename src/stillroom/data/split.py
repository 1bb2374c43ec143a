"""Each row's one role.

Audit rows serve only the certificate, the candidates and the reported figures. Reserve rows have no label yet, and are
kept back so that `label` and `certify` have rows that the model never saw. All the others are development rows.
Of those, training rows fit weights, and tuning rows set stopping, calibration, novelty and the thresholds to try.
Roles come from a seeded hash of the text, so they never depend on what a label says or on what a teacher answers.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted
from stillroom.data.rows import Rows
from stillroom.trust.certificate import Against

FEWEST_LABELS = 10  # With fewer, the certificate and the figures are about agreement with the teacher.

# The audit takes a share of the labels. Past about 1,100 labels it takes a base and a smaller share, up to a limit.
AUDIT_SHARE = 0.4
AUDIT_BASE = 400
AUDIT_SHARE_OF_MANY = 0.05
MOST_AUDIT_LABELS = 5000

# Of the other labels, tuning takes more where a teacher supplies most of the training rows.
TUNING_SHARE = 0.25
TUNING_SHARE_BESIDE_TEACHER = 0.75
TUNING_BASE = 200
TUNING_SHARE_OF_MANY = 0.03
MOST_TUNING_LABELS = 2000

# Of the rows without labels, this share is held out for a later certificate, the teacher's audit rows included.
POOL_SHARE = 0.3
FEWEST_POOL_ROWS = 60  # Fewer could not show an error of 5%, so none is then reserved.
MOST_POOL_ROWS = 1000

REFERENCE_ROWS = 400
COMPARED_TEXTS = 1000  # On each side of the comparison that looks for a sample that is not random.


@dataclass(frozen=True)
class _Portion:
    """A share of a teacher's unlabelled rows. A small table gives up to `share_of_few`, so as to reach `fewest`."""

    share: float
    share_of_few: float
    fewest: int
    most: int

    def of(self, rows: int) -> int:
        return int(np.clip(self.share * rows, min(self.fewest, np.ceil(self.share_of_few * rows)), self.most))


TEACHER_AUDIT = _Portion(share=0.12, share_of_few=1 / 4, fewest=70, most=2000)
FINAL_AUDIT = _Portion(share=0.3, share_of_few=0.4, fewest=400, most=3000)
TEACHER_TUNING = _Portion(share=0.06, share_of_few=1 / 8, fewest=40, most=1000)


@dataclass(frozen=True, kw_only=True)
class Audit:
    rows: Rows
    against: Against
    """Whether the rows' labels or the teacher's answers count as right."""
    passed_over: int
    """How many more rows the same draw would have taken, had they not lacked a label or votes."""
    eligible_texts: list[str]
    """A sample of the table's texts that could have been drawn."""
    other_texts: list[str]
    """A sample of those that could not. If the two samples differ, the audit is no random sample of the table."""
    pool: Rows
    """A random sample of the whole table, in a random order. It is the reserve rows and some of the audit rows."""


@dataclass(frozen=True)
class Roles:
    """Indices of development rows."""

    training: np.ndarray
    tuning: np.ndarray
    reference: np.ndarray
    """These have neither a label nor a teacher's answer. They join the tuning rows wherever no target is needed."""


def audit_share(labels: int) -> float:
    """Give the share of the labelled rows that audit. It never rises as labels are added."""
    many = min(AUDIT_BASE + AUDIT_SHARE_OF_MANY * labels, MOST_AUDIT_LABELS)
    return min(AUDIT_SHARE, many / max(labels, 1))


def audited_by_labels(development: Rows) -> bool:
    """Say whether `split` found labels to audit with."""
    sampled = development.counts.sampled
    return sampled >= FEWEST_LABELS and sampled > development.sampled.sum()


def eligible(rows: Rows, against: Against) -> np.ndarray:
    """Mark the rows that can have a right answer to test against. A teacher that is asked can be asked about any."""
    if against == "labels":
        return rows.sampled
    if rows.replied is not None:
        return rows.replied
    return np.ones(len(rows), bool) if rows.votes is None else rows.votes.sum(1) > 0


def split(rows: Rows) -> tuple[Rows, Audit | None]:
    """Give the development rows and the labelled audit rows, or no audit if the labels are too few for one.

    A row audits if its own draw is under `audit_share`. So a label that was ever learned from never audits later. That
    holds from the first label on: while there are too few for an audit, those that will belong to it are hidden.
    """
    drawn = rows.draws < audit_share(rows.counts.sampled)
    if rows.counts.sampled < FEWEST_LABELS or not (drawn & rows.sampled).any():
        return rows.without_labels(drawn & ~rows.picked), None

    # Only among the drawn rows is every labelled one held out, so only those can be a random sample of the table.
    reserve = _last(drawn & ~rows.sampled, _pool_size(rows))
    pool = np.flatnonzero(drawn & (np.arange(len(rows)) >= reserve.min(initial=len(rows))))[::-1]
    return _held_out(rows, drawn, "labels", pool)


def split_for_agreement(rows: Rows, teacher_rows: int | None, final: bool = False) -> tuple[Rows, Audit]:
    """Give the development rows and an audit of unlabelled rows, for a teacher that can afford `teacher_rows`.

    The audit is drawn before the teacher is asked, so a row that it refuses stays in the audit. If agreement is the
    `final` aim, and not a step towards true labels, the audit is larger, since every row of it buys rows answered.
    """
    candidates = np.flatnonzero(eligible(rows, "teacher") & ~rows.sampled)
    if not len(candidates):
        _refuse_too_few(rows, "test the model on")

    affordable = len(candidates) if teacher_rows is None else max(teacher_rows - int(rows.sampled.sum()), 1)
    size = (FINAL_AUDIT if final else TEACHER_AUDIT).of(min(len(candidates), affordable))
    if affordable >= len(candidates) and eligible(rows, "teacher").all():
        size = max(size, _pool_size(rows))  # A teacher that answers every row is checked on the whole pool.
    last = candidates[size - 1]
    drawn = (np.arange(len(rows)) <= last) & ~rows.sampled

    # If the draw passed over rows without votes, the audit rows are no random sample of the table.
    audited = np.flatnonzero(drawn & eligible(rows, "teacher")[drawn].all())
    reserve = _last(~drawn & ~rows.sampled, _pool_size(rows) - len(audited))
    return _held_out(rows, drawn, "teacher", np.r_[audited, reserve])


def assign_roles(development: Rows, taught: np.ndarray) -> Roles:
    """Divide the development rows, of which a teacher answered those at the indices `taught`."""
    is_taught = np.isin(np.arange(len(development)), taught)
    labelled = np.flatnonzero(development.sampled)
    picked = np.flatnonzero(development.labelled & development.picked)  # These are too hard to calibrate on.
    unlabelled = np.flatnonzero(is_taught & ~development.labelled)

    if audited_by_labels(development):
        tuning_labels = _tuning_labels(len(labelled), len(unlabelled))
        tuning_others = TEACHER_TUNING.of(len(unlabelled))
    else:  # The labels are so few that all of them train, and the audit took its rows from the teacher's.
        tuning_labels = 0
        tuning_others = TEACHER_TUNING.of(len(unlabelled) + development.counts.rows - len(development))
    roles = Roles(
        training=np.r_[labelled[tuning_labels:], picked, unlabelled[tuning_others:]],
        tuning=np.r_[labelled[:tuning_labels], unlabelled[:tuning_others]],
        reference=np.flatnonzero(~is_taught & ~development.labelled)[:REFERENCE_ROWS],
    )
    if not len(roles.training):
        _refuse_too_few(development, "train the model on")
    if not len(roles.tuning):
        _refuse_too_few(development, "tune the model on")
    return roles


def _tuning_labels(labels: int, taught: int) -> int:
    """Where a teacher supplies most of the training rows, a label is worth more in calibration than in training."""
    share = TUNING_SHARE_BESIDE_TEACHER if taught >= labels else TUNING_SHARE
    return max(1, int(min(share * labels, TUNING_BASE + TUNING_SHARE_OF_MANY * labels, MOST_TUNING_LABELS)))


def _pool_size(rows: Rows) -> int:
    """Give how many of the rows without a label, and without votes, the pool should hold."""
    unknown = ~rows.sampled if rows.votes is None else ~rows.sampled & ~eligible(rows, "teacher")
    size = min(int(POOL_SHARE * unknown.sum()), MOST_POOL_ROWS)
    return size if size >= FEWEST_POOL_ROWS else 0


def _last(rows: np.ndarray, count: int) -> np.ndarray:
    """Give the last `count` of the marked rows. A teacher on a budget answers the first ones, and so loses nothing."""
    return np.flatnonzero(rows)[::-1][: max(count, 0)]


def _held_out(rows: Rows, drawn: np.ndarray, against: Against, pool: np.ndarray) -> tuple[Rows, Audit]:
    can_audit = eligible(rows, against)
    held_out = drawn & can_audit
    audit = Audit(
        rows=rows[np.flatnonzero(held_out)],
        against=against,
        passed_over=int((drawn & ~can_audit).sum()),
        eligible_texts=rows.texts_at(np.flatnonzero(can_audit)[:COMPARED_TEXTS]),
        other_texts=rows.texts_at(np.flatnonzero(~can_audit)[:COMPARED_TEXTS]),
        pool=rows[pool],
    )
    held_out[pool] = True
    return rows[np.flatnonzero(~held_out)], audit


def _refuse_too_few(rows: Rows, purpose: str) -> NoReturn:
    raise StillroomError(
        f"{rows.source} has {counted(rows.counts.rows, 'distinct text')}, {rows.counts.labelled:,} of them labelled,"
        f" and their random split leaves none to {purpose}. Add rows or labels; a few hundred work well."
    )
