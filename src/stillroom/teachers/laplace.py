"""The Laplace teacher: a model fine-tuned on the labels, whose members are draws of its weights."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stillroom.core.progress import counted, notice
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.split import Roles
from stillroom.data.supervision import Answers, Supervision
from stillroom.modeling.batches import model_inputs
from stillroom.modeling.placement import Placement
from stillroom.students.learners.base import CPU_EFFICIENCY
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.students.networks import Logits
from stillroom.teachers.budget import AUDIT_DIVISOR, affordable, transfer_texts, usual_rows
from stillroom.teachers.linearised import CURVATURE_ROWS, DRAWS, LinearisedEnsemble, try_linearising
from stillroom.teachers.perturbation import further_texts
from stillroom.teachers.protocol import Cost, Teaching
from stillroom.teachers.settings import Workload

MOST_LABELLED = 1500  # Labelled rows need the teacher only for its disagreement.
LABELLED_DIVISOR = 3  # They get at most a third of its rows.
MOST_PERTURBATIONS = 1500
REFERENCE_DIVISOR = 4  # A quarter of the unlabelled rows may stay untaught, to set the novelty's percentiles.
NARROWING_ROWS = 400
TYPICAL_ROWS = 200
DRAW_COST = 2.0  # Of a pass through the adapted blocks: a derivative's small operations are not fused.
CURVATURE_PASSES = 3


@dataclass(frozen=True)
class Selection:
    rows: np.ndarray
    """The development rows to ask about."""
    audited: list[str]
    further: list[str]
    roles: Roles

    def __len__(self) -> int:
        return len(self.rows) + len(self.audited) + len(self.further)


class LaplaceTeacher:
    def __init__(
        self,
        learner: PretrainedLearner,
        development: Rows,
        workload: Workload,
        placement: Placement,
        work: Path,
        shares_model: bool,
    ) -> None:
        """`learner` is fine-tuned. If it is the student's own, the student goes on from the teacher's adapters.

        `shares_model` says that the student is the same pretrained model, so that nothing is downloaded twice.
        The checkpoints and the answers are kept in the folder `work`.
        """
        self.learner = learner
        self.workload = workload
        self.placement = placement
        self.work = work
        self.shares_model = shares_model

        training = Supervision.of_labels(development).roles.training
        self._flops_per_pass = learner.flops_per_row(development.texts_at(training[:TYPICAL_ROWS]))
        self._passes_per_answer = 1 + DRAW_COST * DRAWS * (1 - learner.frozen_share)
        flops_per_answer = self._flops_per_pass * self._passes_per_answer
        self.max_rows = workload.rows or usual_rows(affordable(learner.hardware, flops_per_answer))

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        selection = self.select(development, held_out)
        labels = int(development.labelled[selection.roles.training].sum())
        passes = self.learner.training_passes(labels, len(selection.roles.tuning))
        passes += CURVATURE_PASSES * min(labels, CURVATURE_ROWS) + len(selection) * self._passes_per_answer
        passes += 0 if self.shares_model else labels  # Its control embeds the labelled rows.
        figures = {
            "kind": "laplace",
            "model": self.learner.name,
            "download_bytes": 0 if self.shares_model else self.learner.download_bytes(),
            "labels": labels,
            "rows": len(selection),
            "seconds": passes * self._flops_per_pass / (CPU_EFFICIENCY * self.learner.hardware.flops()),
        }
        return Cost(selection.rows, len(selection.further), figures, selection.roles)

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        selection = self.select(development, held_out)
        ensemble = self._fine_tuned(Supervision.of_labels(development))

        notice(f"Asking it about {counted(len(selection), 'text')}.")
        opinions, seconds = ensemble.ask(development.texts_at(selection.rows) + selection.audited + selection.further)
        first_audited = len(selection.rows)
        first_further = first_audited + len(selection.audited)
        answers = Answers(
            selection.rows, opinions[:first_audited], selection.further, opinions[first_further:], roles=selection.roles
        )
        teaching = Teaching(
            kind="laplace",
            name=self.learner.name,
            answers=answers,
            commit=self.learner.commit(),
            seconds_per_row=seconds,
        )
        self.learner = self.learner.untrained_copy()  # This frees the model, unless the student goes on from it.
        return teaching, opinions[first_audited:first_further]

    def select(self, development: Rows, held_out: Rows) -> Selection:
        """The labels keep the roles that they have in fine-tuning. Every other row that is answered trains."""
        roles = Supervision.of_labels(development).roles
        unlabelled = np.flatnonzero(~development.labelled)
        reference = roles.reference[: len(unlabelled) // REFERENCE_DIVISOR]
        unlabelled = np.setdiff1d(unlabelled, reference)

        audited = held_out.texts[: self.max_rows // AUDIT_DIVISOR]
        labelled = roles.training[: min(MOST_LABELLED, self.max_rows // LABELLED_DIVISOR)]
        left = self.max_rows - len(audited) - len(labelled)
        transfer = transfer_texts(development, left, len(unlabelled))
        unlabelled = unlabelled[: left - len(transfer)]

        # Real text is better than garbled text, so by default that only makes up for a lack of it.
        perturbations = self.workload.perturbations
        if perturbations is None:
            perturbations = max(min(MOST_PERTURBATIONS, len(roles.training), left) - len(unlabelled) - len(transfer), 0)
        garbled = further_texts(development, held_out, roles.training, perturbations, self.workload.seed)

        roles = replace(roles, training=np.r_[roles.training, unlabelled], reference=reference)
        return Selection(np.sort(np.r_[labelled, unlabelled]), audited, transfer + garbled, roles)

    def _fine_tuned(self, labels: Supervision) -> LinearisedEnsemble:
        learner = self.learner
        training = labels.training()
        tuning = labels.tuning()
        sample = model_inputs(learner.tokens(training.texts[:1]), learner.student.pad_id, learner.hardware.device)
        try_linearising(learner.name, Logits(learner.student), sample)
        notice(f"Fine-tuning {learner.name} on {counted(len(training.texts), 'label')}, as the teacher.")
        learner.prepare(training, tuning)
        learner.fit(training, tuning, self.work)

        ensemble = LinearisedEnsemble(
            Logits(learner.student),
            replace(self.placement, hardware=learner.hardware),
            learner.tokens,
            learner.student.pad_id,
            training.texts,
            self.workload.seed,
            self.work / "laplace.sqlite",
            learner.replica() if self.placement.on_ray else None,
        )
        ensemble.narrow(tuning.texts[:NARROWING_ROWS], labels.rows.truth[labels.roles.tuning[:NARROWING_ROWS]])
        notice(f"Held-out labels scale its posterior's width by {ensemble.width:.2g}.")
        return ensemble
