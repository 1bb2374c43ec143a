"""The teacher for a certificate of agreement with a live LLM. It makes one call a row, and as few as will do.

Its calls go to a random sample that certifies, a smaller one that tunes, and the rows that stand for most others.
It is also the endpoint's teacher wherever a row may have several labels, since one reply then lists them all.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice, progress, warn
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.split import REFERENCE_ROWS
from stillroom.data.supervision import Answers
from stillroom.data.task import Task
from stillroom.llm.asking import NAMED_NONE, Asker, Said
from stillroom.llm.chat import KEPT, estimated_tokens
from stillroom.students.picking import pick_rows
from stillroom.teachers.logged import opinions_of
from stillroom.teachers.protocol import Cost, Teaching

USUAL_CALLS = 1500
RANDOM_SHARE = 0.25  # Of the calls that the audit leaves.
CANDIDATES_PER_PICK = 10
FIRST_CALLS = 30
MOST_UNUSABLE = 0.8
REPLY_TOKENS = 16


class LiveTeacher:
    def __init__(
        self, task: Task, asker: Asker, calls: int | None, embed: Callable[[Sequence[str]], np.ndarray]
    ) -> None:
        self.task = task
        self.asker = asker
        self.max_rows = calls or USUAL_CALLS
        self.embed = embed

    def cost(self, development: Rows, held_out: Rows) -> Cost:
        """Which rows will be picked is not known yet, so others stand in for them, and count as calls to make."""
        held_out = self._affordable(held_out)
        rows, candidates, picks = self._select(development, held_out)
        known = [*held_out.texts, *development.texts_at(rows)]
        missing = [text for text, said in zip(known, self.asker.cached(known), strict=True) if said is None]
        missing += development.texts_at(candidates[:picks])
        figures: dict[str, Any] = {
            "kind": "live",
            "model": self.asker.model,
            "rows": len(known) + picks,
            "questions": len(missing),
            "cached": len(known) + picks - len(missing),
            "tokens_in": sum(estimated_tokens(self.asker.body(text)["messages"]) for text in missing),
            "tokens_out": len(missing) * REPLY_TOKENS,
            "calls_saved": development.counts.rows - len(known) - picks,
            "download_bytes": 0,
            "seconds": None,
        }
        return Cost(rows, picks, figures)

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        held_out = self._affordable(held_out)
        rows, candidates, picks = self._select(development, held_out)
        sampled_texts = [*development.texts_at(rows), *held_out.texts]
        with closing(self.asker):
            sampled = self._ask(sampled_texts)
            picked_texts = self._pick(development.texts_at(candidates), picks)
            picked = self._ask(picked_texts)

        said = [*sampled, *picked]
        if unusable := sum(each.label == NAMED_NONE for each in said):
            warn(f"{unusable:,} of {len(said):,} replies named no label, or were refused.")
        opinions = opinions_of([NAMED_NONE if each.label is None else each.label for each in said], self.task.labels)
        further = opinions[len(sampled) :] if picked else None
        teaching = Teaching(
            kind="live",
            name=self.asker.model,
            answers=Answers(rows, opinions[: len(rows)], picked_texts, further),
            picked=bool(picked),
            replies=self.asker.wording([*sampled_texts, *picked_texts], said, self.task.labels),
            spent={
                "calls": len(said),
                "tokens_in": sum(each.tokens[0] for each in said),
                "tokens_out": sum(each.tokens[1] for each in said),
            },
        )
        return teaching, opinions[len(rows) : len(sampled)]

    def _affordable(self, held_out: Rows) -> Rows:
        """Only an audit of true labels can be larger than this, and it needs the LLM's answers for the report alone."""
        return held_out[np.arange(min(len(held_out), self.max_rows // 2))]

    def _select(self, development: Rows, held_out: Rows) -> tuple[np.ndarray, np.ndarray, int]:
        """Give the random rows, the rows to pick among, and the number of picks."""
        left = max(self.max_rows - len(held_out), 2)
        if left >= len(development):
            return np.arange(len(development)), np.arange(0), 0

        # The rows that follow the random ones are the reference for novelty, and must stay a random sample.
        picks = min(round((1 - RANDOM_SHARE) * left), left - 2, max(len(development) - left - REFERENCE_ROWS, 0))
        first = left - picks + REFERENCE_ROWS
        candidates = first + np.flatnonzero(~development.labelled[first:])[: CANDIDATES_PER_PICK * picks]
        return np.arange(left - picks), candidates, min(picks, len(candidates))

    def _pick(self, texts: list[str], count: int) -> list[str]:
        if not count:
            return []
        even = np.full((len(texts), len(self.task.labels)), 1 / len(self.task.labels))
        return [texts[row] for row in pick_rows(self.task, self.embed(texts), even, count)]

    def _ask(self, texts: list[str]) -> list[Said]:
        """The first call goes alone, to find a wrong key at the price of one, and a few more show a wrong prompt."""
        if not texts:
            return []
        notice(f"Asking {self.asker.model} about {counted(len(texts), 'text')}, once each.")
        said: list[Said] = []
        with progress("Asking the teacher", len(texts)) as advance:
            for part in (texts[:1], texts[1:FIRST_CALLS], texts[FIRST_CALLS:]):
                for each in self.asker.ask(part):
                    if self.asker.failure:
                        raise self.asker.failure
                    said.append(each)
                    advance(1)
                if len(said) >= FIRST_CALLS:
                    self._require_labels(said)
        return said

    def _require_labels(self, said: list[Said]) -> None:
        unusable = [each.reply for each in said if each.label in (None, NAMED_NONE)]
        if len(unusable) > MOST_UNUSABLE * len(said):
            example = next((f' One was "{self.asker.chat.redacted(reply)[:80]}".' for reply in unusable if reply), "")
            raise StillroomError(
                f"{len(unusable):,} of {len(said):,} replies from {self.asker.model} named no label.{example} Give the"
                f" prompt that you use with --prompts.templates, or choose another --teacher-model. {KEPT}"
            )
