"""The one step that tests the frozen model on the audit rows."""

from dataclasses import dataclass, replace

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.data.opinions import Opinions
from stillroom.data.split import Audit, eligible
from stillroom.data.task import NO_LABEL, Task
from stillroom.distillation.tuning import Pass, StagedModel, Tuning
from stillroom.inference.policy import Outputs, Policy, default_after, risk_weights
from stillroom.inference.verdict import why_not_auto
from stillroom.labelling.rows import UNASKED, ScoredRows
from stillroom.trust import certification
from stillroom.trust.certification import Candidate, Sampling
from stillroom.trust.conformal import candidate_threshold
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger
from stillroom.trust.sampling import Features, clustered, easier, outputs_alike, texts_alike


@dataclass(frozen=True, kw_only=True)
class Audited:
    policies: dict[str, Policy]
    ledger: Ledger
    look: int
    risks: dict[str, float]
    """The risk at which each policy was tested."""
    clustered: bool
    """Whether the rows with labels or votes lie in one part of the table."""
    passes: dict[str, Pass]
    """Each policy's pass over the audit rows."""
    rows: ScoredRows
    """The audit rows. Their truth is what counts as right, and is `NO_LABEL` where the teacher gave no answer."""

    @property
    def truth(self) -> np.ndarray:
        return self.rows.truth


def certify(
    model: StagedModel, tuning: Tuning, audit: Audit, opinions: Opinions, ledger: Ledger, goal: Goal
) -> Audited:
    """Give each route its threshold and its certificate. `opinions` are the teacher's, of the first audit rows."""
    notice(f"Certifying it on {counted(len(audit.rows), 'held-out row')}.")
    task = model.task
    truth = _truth(task, audit, opinions)
    known = truth != NO_LABEL
    passes = model.run(audit.rows.texts)

    rows = ScoredRows(audit.rows.cells, truth, {name: each.outputs for name, each in passes.items()})
    tuning_rows = scored_tuning_rows(tuning)
    candidates = {
        name: Candidate(tuning_rows.evidence(task, name, goal), rows.evidence(task, name, goal), weight=weight)
        for name, weight in risk_weights(passes, model.default_route).items()
    }
    whole_route = model.whole_route
    representative, together = _check_sample(task, audit, passes[whole_route].outputs, tuning, whole_route)
    sampling = Sampling(
        against=audit.against, refused=int((~known).sum()), representative=representative, passed_over=audit.passed_over
    )
    tested = certification.certify(candidates, sampling, ledger, goal)

    def policy(name: str) -> Policy:
        likelihoods = task.likelihood(passes[name].outputs["probabilities"][known], truth[known])
        return Policy(
            route=model.routes[name],
            rule=tested.rules[name],
            candidate_threshold=candidate_threshold(likelihoods, goal.tolerated_error),
            certificate=tested.certificates[name],
        )

    return Audited(
        policies={name: policy(name) for name in passes},
        ledger=tested.ledger,
        look=tested.look,
        risks=tested.risks,
        clustered=together,
        passes=passes,
        rows=rows,
    )


def with_best_default(model: StagedModel, audited: Audited) -> StagedModel:
    certificates = {name: policy.certificate for name, policy in audited.policies.items()}
    default = default_after(model.default_route, certificates)
    if default != model.default_route:
        notice(why_not_auto(certificates[model.default_route]))
    return replace(model, default_route=default)


def scored_tuning_rows(tuning: Tuning) -> ScoredRows:
    return ScoredRows(tuning.rows.cells, np.where(tuning.truth == NO_LABEL, UNASKED, tuning.truth), tuning.outputs)


def _truth(task: Task, audit: Audit, opinions: Opinions) -> np.ndarray:
    """A row that the teacher did not answer keeps its place, and no prediction is right for it."""
    if audit.against == "labels":
        return audit.rows.truth
    if not opinions.answered.any():
        raise StillroomError(
            f"The teacher answered none of the {counted(len(audit.rows), 'held-out row')}, so the model cannot be"
            " measured. Add rows or labels, or choose another --teacher-model."
        )
    return teachers_answers(task, opinions, len(audit.rows))


def teachers_answers(task: Task, opinions: Opinions, rows: int) -> np.ndarray:
    """Give the teacher's answer for each of `rows` rows, or `NO_LABEL`. Its `opinions` are of the first ones."""
    answered = np.flatnonzero(opinions.answered)
    answers = task.labels.array([NO_LABEL] * rows)
    answers[answered] = task.meant(opinions[answered].mean())
    return answers


def _check_sample(task: Task, audit: Audit, outputs: Outputs, tuning: Tuning, route: str) -> tuple[bool, bool]:
    """Say whether the rows with labels or votes are like those without, and whether they stand together.

    Where a teacher answers the whole table, few rows without labels are held out. So those that trained count too.
    """
    parts = ((audit.rows, outputs), (tuning.rows, tuning.outputs[route]), (tuning.trained_rows, tuning.trained_outputs))
    probabilities = np.concatenate([each["probabilities"] for _, each in parts])
    columns = (
        task.confidence(probabilities),
        np.concatenate([each["novelty"] for _, each in parts]),
        task.leading(probabilities),
        np.concatenate([rows.positions for rows, _ in parts]),
    )
    lacking = ~np.concatenate([eligible(rows, audit.against) for rows, _ in parts])
    unseen = np.arange(len(lacking)) < len(audit.rows) + len(tuning.rows)

    sample, unseen_others, others = (
        Features(*(column[rows] for column in columns)) for rows in (unseen & ~lacking, unseen & lacking, lacking)
    )
    alike = (
        not easier(sample, others)
        and outputs_alike(sample, unseen_others)
        and texts_alike(audit.eligible_texts, audit.other_texts)
    )
    return alike, clustered(sample, others)
