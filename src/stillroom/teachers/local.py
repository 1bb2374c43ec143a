"""The prompt ensemble on a local language model. Every answer is cached as soon as its batch is done."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import log_softmax

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, progress
from stillroom.data.opinions import Opinions, choose_members
from stillroom.llm import cache
from stillroom.llm.wording import Prompt
from stillroom.modeling.acceleration import accelerate
from stillroom.modeling.continuations import ContinuationScorer, shared_length
from stillroom.modeling.devices import Hardware
from stillroom.modeling.dialogue import Dialogue
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import SAMPLE_TOKENS, Pretrained, flops_per_token, sample_tokens
from stillroom.modeling.rounding import suited
from stillroom.modeling.trial import trying
from stillroom.teachers.budget import TYPICAL_TEXTS, affordable, usual_rows

TEXT_TOKENS = 256
FEWEST_PROMPTS = 2  # One prompt alone cannot disagree.
CPU_EFFICIENCY = 0.65  # The share of the measured matrix rate that a whole model reaches.
PART = 512  # Questions for one worker. One process takes the same parts, so that its batches and answers are the same.
LESS_MEMORY = "choose a smaller --teacher-model"

Contexts = Sequence[Sequence[int]]
Answered = tuple[np.ndarray, np.ndarray, float]  # Places in a part, their scores, and the seconds that each took.


@dataclass(frozen=True)
class _Questions:
    """One prompt's share of the work."""

    rows: np.ndarray
    contexts: list[list[int]]
    keys: list[str]


class LocalEnsemble:
    def __init__(
        self,
        model: Pretrained,
        placement: Placement,
        names: Sequence[str],
        prompts: Sequence[Prompt],
        examples: Sequence[tuple[str, str]] = (),
    ) -> None:
        """The weights are loaded at the first question that the cache lacks. On Ray, only the workers load them."""
        if model.kind == "encoder":
            raise StillroomError(
                f"{model.name} is an encoder, so it cannot answer prompts. Give --teacher-model a causal or"
                " sequence-to-sequence model, such as google/flan-t5-base."
            )
        self.model = model
        self.name = model.name
        self.placement = placement
        self.prompts = prompts
        self.dialogue = Dialogue(model, names, examples, TEXT_TOKENS)
        self.room = self.dialogue.room(prompts)
        self.identity = fingerprint(hub.revision(model.pinned_name), self.dialogue.continuations)

    def size(self, like: Sequence[str], available: int, rows: int | None, per_row: int | None) -> tuple[int, int]:
        """The budget goes first to more rows, and then to more prompts a row."""
        answers = self.affordable_answers(like)
        fewest = min(per_row or FEWEST_PROMPTS, len(self.prompts))
        count = min(rows or usual_rows(answers / fewest), available)
        return count, fewest if per_row else int(np.clip(answers / count, fewest, len(self.prompts)))

    def affordable_answers(self, like: Sequence[str]) -> float:
        return affordable(self.placement.hardware, self.flops_per_answer(like))

    def cost(self, texts: Sequence[str], per_row: int) -> dict[str, Any]:
        questions = self.unanswered(texts, per_row)
        rate = CPU_EFFICIENCY * self.placement.hardware.flops()
        return {
            "download_bytes": hub.download_bytes(self.model.pinned_name) if questions else 0,
            "questions": questions,
            "cached": len(texts) * per_row - questions,
            "seconds": questions * self.flops_per_answer(texts[:TYPICAL_TEXTS]) / rate,
        }

    def commit(self) -> str | None:
        return self.model.commit

    def close(self) -> None:
        vars(self).pop("_score", None)

    def ask(self, texts: Sequence[str], per_row: int) -> tuple[Opinions, float]:
        """Put `per_row` of the prompts to each text. Also gives the seconds a row took, when it was first asked."""
        shortened, cut = self.dialogue.shorten(texts, self.room)
        if cut:
            notice(f"The teacher reads the first {self.room} tokens of {counted(cut, 'long text')}.")

        shape = (len(texts), len(self.prompts))
        scores = np.zeros((*shape, len(self.dialogue.continuations)))
        seconds = np.zeros(shape)
        chosen = choose_members(texts, len(self.prompts), per_row)
        missing = []
        for member, questions in enumerate(self._questions(shortened, chosen)):
            for index, answer in enumerate(cache.recall(questions.keys)):
                row = questions.rows[index]
                if answer is None:
                    missing.append((member, row, questions.contexts[index], questions.keys[index]))
                else:
                    scores[row, member], seconds[row, member] = answer

        notice(f"Teacher: {counted(len(missing), 'question')} to ask; {chosen.sum() - len(missing):,} in the cache.")
        if missing:
            self._answer(missing, scores, seconds)
        return Opinions(log_softmax(scores, axis=2), chosen.astype(float)), seconds.sum() / len(texts)

    def unanswered(self, texts: Sequence[str], per_row: int) -> int:
        chosen = choose_members(texts, len(self.prompts), per_row)
        every = self._questions(self.dialogue.shorten(texts, self.room)[0], chosen)
        return sum(answer is None for questions in every for answer in cache.recall(questions.keys))

    def flops_per_answer(self, texts: Sequence[str]) -> float:
        """The cost of one prompt on one text like these, counted from the model's shape."""
        shortened = self.dialogue.shorten(texts, self.room)[0]
        every = [self.dialogue.contexts(prompt, shortened) for prompt in self.prompts]
        read = np.mean([len(context) for contexts in every for context in contexts])
        written = sum(map(len, {tuple(tokens[:-1]) for tokens in self.dialogue.continuations}))

        skeleton = self.model.skeleton()
        if self.model.kind == "causal":
            return float(read - np.mean([shared_length(c) for c in every]) + written) * flops_per_token(skeleton)
        # The decoder's cross-attention projects every token that was read: about an eighth of its weights.
        encoder = flops_per_token(skeleton.get_encoder())
        decoder = flops_per_token(skeleton.get_decoder())
        return float(read) * (encoder + decoder / 8) + (1 + written) * decoder

    def _questions(self, shortened: Sequence[str], chosen: np.ndarray) -> list[_Questions]:
        every = []
        for prompt, asks in zip(self.prompts, chosen.T, strict=True):
            rows = np.flatnonzero(asks)
            contexts = self.dialogue.contexts(prompt, list(compress(shortened, asks))) if len(rows) else []
            every.append(_Questions(rows, contexts, [fingerprint(self.identity, context) for context in contexts]))
        return every

    def _answer(self, missing: list[tuple[int, int, list[int], str]], scores: np.ndarray, seconds: np.ndarray) -> None:
        # A causal model goes a prompt at a time, to share its prefix. An encoder can share nothing, so all the
        # prompts mix, which makes fuller batches.
        groups = [missing]
        if self.model.kind == "causal":
            groups = [[entry for entry in missing if entry[0] == member] for member in range(len(self.prompts))]
        ordered = (sorted(group, key=lambda entry: len(entry[2])) for group in groups)
        parts = [group[start : start + PART] for group in ordered for start in range(0, len(group), PART)]

        with progress("Asking the teacher", sum(len(entry[2]) for entry in missing)) as advance:
            for part, batches in zip(parts, self._score([entry[2] for entry in part] for part in parts), strict=True):
                for batch, answers, each in batches:
                    members, rows, contexts, keys = zip(*(part[index] for index in batch), strict=True)
                    cache.remember(keys, answers, each)
                    scores[rows, members] = answers
                    seconds[rows, members] = each
                    advance(sum(map(len, contexts)))

    @cached_property
    def _score(self) -> Callable[[Iterable[Contexts]], Iterator[Iterable[Answered]]]:
        return self.placement.mapper(partial(_scorer, self.model.opener(), self.dialogue.continuations))


def _scorer(
    opened: Callable[[], Pretrained], continuations: Contexts, hardware: Hardware
) -> Callable[[Contexts], Iterator[Answered]]:
    source = opened()
    hardware = suited(hardware, source)
    with enough_memory(source.name, LESS_MEMORY):
        model = source.load(hardware.dtype).to(hardware.device).requires_grad_(False)
        accelerate(model, hardware.dtype)
        scorer = ContinuationScorer(model, continuations, hardware.batch_tokens)
        with trying(f"{source.name} cannot score the labels", "Choose another --teacher-model."):
            next(scorer.batches(sample_tokens(model, SAMPLE_TOKENS).tolist()))

    def score(contexts: Contexts) -> Iterator[Answered]:
        start = time.perf_counter()
        with enough_memory(f"{source.name}, even on one text at a time", LESS_MEMORY):
            for batch, answers in scorer.batches(contexts):
                if not np.isfinite(answers).all():
                    raise StillroomError(f"{source.name} gave scores that are not numbers. Try --device cpu.")
                yield batch, answers, (time.perf_counter() - start) / len(batch)
                start = time.perf_counter()

    return score
