"""The teacher that answers every row from the labels' names. With no readers it is similarity alone."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from stillroom.core.progress import counted, notice, warn
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.split import assign_roles
from stillroom.data.supervision import Answers
from stillroom.data.task import Task
from stillroom.modeling.devices import Hardware
from stillroom.teachers.budget import typical_texts
from stillroom.teachers.local import CPU_EFFICIENCY
from stillroom.teachers.names.findings import examples_of, findings_of, preview, shares_of
from stillroom.teachers.names.meanings import Meaning
from stillroom.teachers.names.members import members_of, opinions_of, weights_of
from stillroom.teachers.names.panel import Panel, Seat, sample_rows
from stillroom.teachers.names.readers import PromptReader, Reader
from stillroom.teachers.names.similarity import Encoder, Similarity
from stillroom.teachers.perturbation import further_texts
from stillroom.teachers.protocol import Cost, Teaching
from stillroom.teachers.settings import Workload

FIRST_LOOK_ROWS = 300
FIRST_LOOK_ROWS_PER_LABEL = 8
FIRST_LOOK_SHARE = 0.25  # Of each reader's rows. The answers are cached, so the sample does not ask for them again.
MOST_FIRST_READ = 100
LEAST_USEFUL_WEIGHT = 0.03


class NamesTeacher:
    max_rows = None

    def __init__(
        self,
        kind: str,
        task: Task,
        meanings: Sequence[Meaning],
        encoders: Sequence[Encoder],
        seats: Sequence[Seat],
        workload: Workload,
        hardware: Hardware,
        left_out: Sequence[str] = (),
    ) -> None:
        """`left_out` holds a sentence on each member that could not be opened."""
        self.kind = kind
        self.task = task
        self.meanings = meanings
        self.encoders = encoders
        self.seats = seats
        self.workload = workload
        self.hardware = hardware
        self.left_out = left_out

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        further = self._further_texts(development, held_out)
        texts = [*development.texts, *held_out.texts, *further]
        like = typical_texts(development)
        rate = CPU_EFFICIENCY * self.hardware.flops()

        members: list[dict[str, Any]] = [
            {
                "kind": "similarity",
                "model": encoder.name,
                "rows": len(texts),
                "download_bytes": encoder.download_bytes(),
                "seconds": len(texts) * encoder.flops_per_row(like) / rate,
            }
            for encoder in self.encoders
        ]
        for seat in self.seats:
            # Which rows are unsure is not known yet, so others stand in for them.
            asked = (
                texts if seat.rows >= len(texts) else development.texts_at(sample_rows(development.truth, seat.rows))
            )
            figures = {"kind": seat.reader.kind, "model": seat.reader.name, "rows": len(asked)}
            members.append(figures | seat.reader.cost(asked))

        # The figures of one model are those of the last member, which is the prompted one if there is any.
        downloads = [member["download_bytes"] for member in members]
        seconds = [member["seconds"] for member in members]
        figures = {"questions": 0, "cached": 0, "prompts_per_row": int(self._prompt_reader is not None)} | members[-1]
        figures |= {
            "kind": self.kind,
            "download_bytes": None if None in downloads else sum(downloads),
            "seconds": None if None in seconds else sum(seconds),
            "members": members,
        }
        return Cost(
            np.arange(len(development)), len(further), figures, embedded_by=[encoder.name for encoder in self.encoders]
        )

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        further = self._further_texts(development, held_out)
        texts = [*development.texts, *held_out.texts, *further]
        left_out = list(self.left_out)

        with ExitStack() as readers:
            for seat in self.seats:
                readers.enter_context(closing(seat.reader))
            failures, seconds = self._first_look(development)
            seats = [seat for seat in self.seats if seat.reader not in failures]

            notice(f"Comparing {counted(len(texts), 'text')} with the labels' names.")
            start = time.perf_counter()
            similarity = Similarity.of(self.encoders, self.meanings, texts, len(development))
            seconds += time.perf_counter() - start

            panel = Panel(similarity, self.meanings, texts, development.truth)
            agreed = self.consult(panel, seats)
        left_out += [*failures.values(), *panel.failures.values()]
        for reader, count in (+panel.unanswered).items():
            left_out.append(
                f"{reader.name} gave no label for {counted(count, 'row')}, so the other members answered those."
            )

        members = members_of(panel, self.encoders, agreed)
        weights = weights_of(members, agreed)
        opinions = opinions_of(members, weights, agreed)
        findings = findings_of(self.task, development, panel, members, weights, agreed)
        notice(preview("The teacher's answers:", findings.shares, findings.examples))
        for sentence in (*findings.objections, *findings.requests):
            warn(sentence)

        own, audited = len(development), len(development) + len(held_out)
        prompted = self._prompt_reader
        prompts = prompted.ensemble.prompts if prompted and prompted in panel.readings else ()
        teaching = Teaching(
            kind=self.kind,
            name=self.kind,
            answers=Answers(np.arange(own), opinions[:own], further, opinions[audited:] if further else None),
            commit=prompted.commit() if prompted and prompts else None,
            prompts={prompt: 1 / len(prompts) for prompt in prompts},
            prompts_per_row=int(bool(prompts)),
            seconds_per_row=(seconds + panel.seconds) / len(texts),
            warning=" ".join(left_out) or None,
            findings=findings,
        )
        return teaching, opinions[own:audited]

    def consult(self, panel: Panel, seats: Sequence[Seat]) -> np.ndarray:
        """Give the consensus on each of the panel's texts. A reader that its sample shows to be weak reads no more."""
        agreed = panel.read_samples(seats)
        members = members_of(panel, self.encoders, agreed)
        weights = dict(zip((member.kind for member in members), weights_of(members, agreed), strict=True))
        useful = [seat for seat in seats if seat.trusted or weights.get(seat.reader.kind, 0) >= LEAST_USEFUL_WEIGHT]
        return panel.read_unsure_rows(useful, agreed) if useful else agreed

    def _first_look(self, development: Rows) -> tuple[dict[Reader, str], float]:
        """Show what a few rows get, so that a wrong teacher can be stopped early.

        Give the readers that failed, and the seconds that embedding took.
        """
        count = max(FIRST_LOOK_ROWS, FIRST_LOOK_ROWS_PER_LABEL * len(self.meanings))
        if 2 * count > len(development):
            return {}, 0.0

        texts = development.texts[:count]
        start = time.perf_counter()
        similarity = Similarity.of(self.encoders, self.meanings, texts, count)
        seconds = time.perf_counter() - start

        panel = Panel(similarity, self.meanings, texts, development.truth[:count])
        seats = [replace(seat, rows=min(round(FIRST_LOOK_SHARE * seat.rows), MOST_FIRST_READ)) for seat in self.seats]
        agreed = panel.read_samples(seats)
        title = (
            f"A first look, at {count:,} rows. If it is wrong, stop now, and describe the labels in a --labels file."
        )
        notice(preview(title, shares_of(self.task, agreed), examples_of(self.task, texts, agreed)))
        return panel.failures, seconds

    def _further_texts(self, development: Rows, held_out: Rows) -> list[str]:
        training = assign_roles(development, np.arange(len(development))).training
        count = self.workload.perturbations or 0
        return [*development.transfer, *further_texts(development, held_out, training, count, self.workload.seed)]

    @property
    def _prompt_reader(self) -> PromptReader | None:
        return next((seat.reader for seat in self.seats if isinstance(seat.reader, PromptReader)), None)
