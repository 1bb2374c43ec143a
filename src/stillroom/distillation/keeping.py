"""What a run keeps for its labelling loop: the pool with the model's outputs, and the rows to pick."""

from pathlib import Path

import numpy as np

from stillroom.core.progress import counted, notice
from stillroom.data.rows import Rows
from stillroom.distillation.certification import scored_tuning_rows
from stillroom.distillation.report import Steps
from stillroom.labelling.rows import UNASKED, KeptRows, ScoredRows
from stillroom.students.picking import pick_rows

MOST_PICKS = 600  # Two sittings' worth, should the user not retrain between them.
FEWEST_CANDIDATES = 1500  # Rows are embedded for the picking alone only up to this many.
MOST_CANDIDATES = 10_000


def rows_to_keep(steps: Steps) -> KeptRows:
    audit = steps.audit
    certificate = steps.audited.policies[steps.model.default_route].certificate
    by_labels = audit.against == "labels"

    tuning = scored_tuning_rows(steps.tuning)
    if not by_labels:  # The teacher's answers say nothing of the true error.
        tuning = tuning.with_truth(np.full(len(tuning), UNASKED))
    of_llm = steps.teaching.kind in ("logged", "live")
    picks = _picks(steps)
    return KeptRows(
        source=Path(audit.rows.source).name,
        pool=_pool(steps),
        audit=steps.audited.rows[np.arange(len(audit.rows) if by_labels and certificate.representative else 0)],
        tuning=tuning,
        picks=ScoredRows(picks.cells, np.full(len(picks), UNASKED), {}),
        teacher_audit=steps.audited.rows if of_llm and not by_labels and certificate.representative else None,
    )


def _pool(steps: Steps) -> ScoredRows:
    """The model has read the audit rows already, and now reads the reserve."""
    pool = steps.audit.pool
    scored = steps.audited.rows
    places = {text: place for place, text in enumerate(steps.audit.rows.texts)}
    reserve = pool[np.flatnonzero([text not in places for text in pool.texts])]
    if len(reserve):
        notice(f"Keeping {counted(len(pool), 'unseen row')} for `stillroom label`.")
        outputs = {name: each.outputs for name, each in steps.model.run(reserve.texts).items()}
        places |= {text: len(scored) + place for place, text in enumerate(reserve.texts)}
        scored += ScoredRows(reserve.cells, reserve.truth, outputs)
    in_order = scored[np.array([places[text] for text in pool.texts], int)]
    return in_order.with_truth(np.where(pool.labelled, pool.truth, UNASKED))


def _picks(steps: Steps) -> Rows:
    """The control stands in for the student, because it needs no further pass over the rows that were taught."""
    supervision = steps.supervision
    unlabelled = np.flatnonzero(~supervision.rows.labelled)
    embedded = 0 if supervision.learned_from_labels else int(supervision.taught(unlabelled).sum())
    candidates = supervision.rows[unlabelled[: np.clip(embedded, FEWEST_CANDIDATES, MOST_CANDIDATES)]]
    if not len(candidates):
        return candidates

    task = steps.model.task
    embeddings = steps.learner.embed(candidates.texts)
    probabilities = task.probabilities(steps.trained.control.logits(embeddings))
    return candidates[pick_rows(task, embeddings, probabilities, MOST_PICKS)]
