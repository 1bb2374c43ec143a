"""The prompt teacher (BayesPE): one language model, local or behind a server, asked the same thing in several ways."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from stillroom.core.progress import counted, notice, warn
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.split import assign_roles
from stillroom.data.supervision import Answers, Supervision
from stillroom.data.task import NO_LABEL, Task
from stillroom.llm.wording import Prompt
from stillroom.students.control import cross_validated_predictions
from stillroom.teachers.budget import AUDIT_DIVISOR, transfer_texts, typical_texts
from stillroom.teachers.perturbation import further_texts
from stillroom.teachers.pilot import FEWEST_JUDGED, Objection, judge_teacher
from stillroom.teachers.protocol import Cost, Teacher, Teaching
from stillroom.teachers.settings import PromptSettings, Workload
from stillroom.teachers.weights import balancing_offsets, label_offsets, member_weights

PILOT_ROWS = 100
PILOT_LABELS = 200
PILOT_PROMPTS = 3
RIVAL_LABELS = 2000


class PromptEnsemble(Protocol):
    name: str
    prompts: Sequence[Prompt]

    def size(self, like: Sequence[str], available: int, rows: int | None, per_row: int | None) -> tuple[int, int]:
        """Give how many of `available` texts to ask about, and with how many prompts each, where those are None."""

    def affordable_answers(self, like: Sequence[str]) -> float:
        """Give how many answers about texts like these the budget pays for."""

    def ask(self, texts: Sequence[str], per_row: int) -> tuple[Opinions, float]:
        """Put `per_row` of the prompts to each text. Also give the seconds a row took, when it was first asked."""

    def cost(self, texts: Sequence[str], per_row: int) -> dict[str, Any]:
        """Give what `ask` would still spend, as `--plan` shows it."""

    def commit(self) -> str | None:
        """Give the Hub's commit of the model, if it comes from there."""

    def close(self) -> None:
        """Free the model. It is loaded again if more is asked."""


@dataclass(frozen=True)
class Fallback:
    """What teaches if a pilot dismisses the prompts."""

    teacher: Callable[[], Teacher]
    reason: str | None = None


class PromptTeacher:
    def __init__(
        self,
        task: Task,
        development: Rows,
        ensemble: PromptEnsemble,
        settings: PromptSettings,
        workload: Workload,
        embed: Callable[[Sequence[str]], np.ndarray],
        fallback: Fallback,
    ) -> None:
        """A regression on the features `embed` is the rival that the prompts must beat in their pilot."""
        self.task = task
        self.ensemble = ensemble
        self.balance = settings.balance
        self.workload = workload
        self.embed = embed
        self.fallback = fallback

        table_rows = development.counts.rows
        available = table_rows + len(development.transfer)
        count, self.per_row = ensemble.size(typical_texts(development), available, workload.rows, settings.per_row)
        self.transfer = transfer_texts(development, count, table_rows)
        self.max_rows = count - len(self.transfer)

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        rows, audited = self.select(development, held_out)
        further = self._further_texts(development, held_out, rows)
        texts = development.texts_at(rows) + audited + further
        figures = {"kind": "prompts", "model": self.ensemble.name, "rows": len(texts), "prompts_per_row": self.per_row}
        return Cost(rows, len(further), figures | self.ensemble.cost(texts, self.per_row))

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        with closing(self.ensemble):
            if objection := self._pilot(development, held_out):
                warn(objection.message)
            if objection and objection.dismissed:
                self.ensemble.close()
                teaching, opinions = self._fall_back(development, held_out)
            else:
                teaching, opinions = self._ask(development, held_out)
        return replace(teaching, warning=objection.message if objection else None), opinions

    def select(self, development: Rows, held_out: Rows) -> tuple[np.ndarray, list[str]]:
        """Give the development rows and the held-out texts to ask about.

        Labelled rows go first, to judge the teacher by. The rest follow in their seeded order whether or not they have
        labels, so filling in the sheet changes little of what the teacher is asked.
        """
        judged = self._judged(development)
        audited = held_out.texts[: max(self.max_rows // AUDIT_DIVISOR, self.max_rows - len(development))]
        rest = np.setdiff1d(np.arange(len(development)), judged)[: self.max_rows - len(judged) - len(audited)]
        return np.sort(np.r_[judged, rest]), audited

    def _judged(self, development: Rows) -> np.ndarray:
        return np.flatnonzero(development.sampled)[: min(PILOT_LABELS, self.max_rows // 2)]

    def _pilot(self, development: Rows, held_out: Rows) -> Objection | None:
        judged = self._judged(development)
        asked = self.select(development, held_out)[0]
        unlabelled = asked[~development.labelled[asked]][: max(PILOT_ROWS // 2, PILOT_ROWS - len(judged))]
        pilot = np.r_[judged, unlabelled]

        notice(f"Trying {self.ensemble.name} on {counted(len(pilot), 'row')}.")
        opinions = self.ensemble.ask(development.texts_at(pilot), min(self.per_row, PILOT_PROMPTS))[0]
        if self.balance:
            opinions = opinions.adjusted(np.ones(1), balancing_offsets(opinions))

        answered = opinions.answered
        rival = self._rival(development)[: len(judged)][answered[: len(judged)]]
        return judge_teacher(
            self.task, self.ensemble.name, opinions[answered], development.truth[pilot[answered]], rival
        )

    def _rival(self, development: Rows) -> np.ndarray:
        """Give what the labels alone make of each labelled row. The pilot's labelled rows are the first of these."""
        labelled = np.flatnonzero(development.sampled)[:RIVAL_LABELS]
        if len(labelled) < FEWEST_JUDGED:
            return np.full(len(labelled), NO_LABEL)
        targets = Supervision.of_labels(development).targets(labelled)
        return self.task.decide(cross_validated_predictions(self.embed(development.texts_at(labelled)), targets))

    def _fall_back(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        if self.fallback.reason:
            notice(self.fallback.reason)
        teaching, opinions = self.fallback.teacher().answer(development, held_out)
        return replace(teaching, reason=self.fallback.reason), opinions

    def _ask(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        rows, audited = self.select(development, held_out)
        further = self._further_texts(development, held_out, rows)
        prompts = self.ensemble.prompts
        share = f"{self.per_row} of {counted(len(prompts), 'prompt')}"
        notice(f"Asking it about {counted(len(rows) + len(audited) + len(further), 'text')}, with {share} each.")
        opinions, seconds = self.ensemble.ask(development.texts_at(rows) + audited, self.per_row)

        weights, offsets = self._corrections(opinions[: len(rows)], development[rows])
        opinions = opinions.adjusted(weights, offsets)
        further_opinions = self.ensemble.ask(further, self.per_row)[0].adjusted(weights, offsets) if further else None

        # There is one member if the prompts' samples were pooled, and the prompts then share its weight.
        shares = np.broadcast_to(weights * len(weights) / len(prompts), len(prompts))
        teaching = Teaching(
            kind="prompts",
            name=self.ensemble.name,
            answers=Answers(rows, opinions[: len(rows)], further, further_opinions),
            commit=self.ensemble.commit(),
            prompts=dict(zip(prompts, shares.tolist(), strict=True)),
            prompts_per_row=self.per_row,
            seconds_per_row=seconds,
        )
        return teaching, opinions[len(rows) :]

    def _corrections(self, opinions: Opinions, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Give each member's weight, and the offsets that remove the ensemble's leaning towards some labels."""
        members = opinions.weights.shape[1]
        weights = np.full(members, 1 / members)
        offsets = balancing_offsets(opinions) if self.balance else np.zeros(1)
        if (known := rows.sampled & opinions.answered).any():
            truth = rows.truth[known]
            weights = member_weights(opinions[known].adjusted(np.ones(1), offsets), truth)
            offsets = offsets + label_offsets(opinions[known].adjusted(weights, offsets), truth)
        return weights, offsets

    def _further_texts(self, development: Rows, held_out: Rows, rows: np.ndarray) -> list[str]:
        training = assign_roles(development, rows).training
        perturbations = self.workload.perturbations or 0
        return self.transfer + further_texts(development, held_out, training, perturbations, self.workload.seed)
