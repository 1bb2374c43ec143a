"""The prompt ensemble on a model behind an OpenAI-compatible server. Every reply is cached as soon as it arrives."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, progress, warn
from stillroom.data.opinions import Opinions, choose_members
from stillroom.llm import cache
from stillroom.llm.chat import Chat, Messages, NoLogProbs, Stopped, estimated_tokens
from stillroom.llm.completions import Refused
from stillroom.llm.replies import LabelReader
from stillroom.llm.wording import INSTRUCTION, Prompt

USUAL_ROWS = 2000
USUAL_PROMPTS = 3
TEXT_CHARACTERS = 2000
SAMPLES = 3  # For each prompt, where a server gives no log-probabilities.
UNSEEN_VOTES = 0.25  # Shared between the labels, since a few samples cannot show that one is impossible.
FEWEST_TO_GIVE_UP = 30
MOST_UNUSABLE = 0.8
UNSCORED_REPLIES = 3  # If the first this many have no log-probabilities, the server is taken to give none.
UNSCORED_DOUBT = 0.05  # Where a reply has none, the other labels share this.
SENTENCE_TOKENS = 32


@dataclass(frozen=True)
class _Call:
    row: int
    member: int
    seed: int | None
    messages: Messages
    key: str


@dataclass(frozen=True)
class Bill:
    calls: int
    cached: int
    tokens_in: int
    tokens_out: int


class EndpointEnsemble:
    """A cached answer is a number for each label. For a reply that named none it is one number: the token limit that
    cut it off, so that it is asked again under a higher one, or else infinity, as for a refusal.
    """

    def __init__(
        self,
        chat: Chat,
        model: str,
        names: Sequence[str],
        prompts: Sequence[Prompt],
        examples: Sequence[tuple[str, str]],
        concurrency: int,
        max_tokens: int | None,
    ) -> None:
        self.chat = chat
        self.name = model
        self.prompts = prompts
        self.examples = examples
        self.reader = LabelReader(names)
        self.concurrency = concurrency
        self.max_tokens = max_tokens or SENTENCE_TOKENS + max(len(name.encode()) for name in names)
        self.identity = fingerprint(chat.url, model, names, *([chat.extra_body] if chat.extra_body else []))
        self._unusable = self._refusal = ""
        self._has_answered = False
        self._unscored = 0

        (known,) = cache.recall([self.identity])
        self.scored = None if known is None else bool(known[0][0])
        """Whether the server gives log-probabilities; None until it has replied."""

    def ask(self, texts: Sequence[str], per_row: int) -> tuple[Opinions, float]:
        """Put `per_row` of the prompts to each text. Also gives the seconds a row took, when it was first asked."""
        if cut := sum(len(text) > TEXT_CHARACTERS for text in texts):
            notice(f"The teacher reads the first {TEXT_CHARACTERS:,} characters of {counted(cut, 'long text')}.")
        try:
            calls = self._make(self._calls(texts, per_row))
        except NoLogProbs:
            notice(f"The server gives no log-probabilities, so each prompt is sampled {SAMPLES} times from now on.")
            self._learn(scored=False)
            calls = self._make(self._calls(texts, per_row))

        answers = np.zeros((len(texts), len(self.prompts), len(self.reader.names)))
        usable = np.zeros(answers.shape[:2])
        seconds = 0.0
        for call, stored in zip(calls, cache.recall([call.key for call in calls]), strict=True):
            seconds += stored[1] if stored else 0.0
            if stored and len(stored[0]) > 1:
                answers[call.row, call.member] += stored[0]
                usable[call.row, call.member] += 1

        if lost := len(calls) - int(usable.sum()):
            rows = counted(int((usable.sum(1) == 0).sum()), "row")
            left_out = f"{lost:,} of {len(calls):,} replies named no label and are left out"
            warn(f"{left_out}; {rows} got no answer at all.{self._unusable}{self._refusal}")
        if self.scored is not False:
            return Opinions(np.where(usable[..., None], answers, -np.log(answers.shape[2])), usable), seconds / len(
                texts
            )
        # Between so few samples, disagreement is mostly chance. Pooled, they teach the mean alone.
        votes = answers.sum(1) + (usable.sum(1, keepdims=True) > 0) * UNSEEN_VOTES / answers.shape[2]
        return Opinions.of_counts(votes), seconds / len(texts)

    def size(self, like: Sequence[str], available: int, rows: int | None, per_row: int | None) -> tuple[int, int]:
        return min(rows or USUAL_ROWS, available), min(per_row or USUAL_PROMPTS, len(self.prompts))

    def affordable_answers(self, like: Sequence[str]) -> float:
        return USUAL_ROWS * USUAL_PROMPTS

    def cost(self, texts: Sequence[str], per_row: int) -> dict[str, Any]:
        bill = self.bill(texts, per_row)
        return {
            "questions": bill.calls,
            "cached": bill.cached,
            "tokens_in": bill.tokens_in,
            "tokens_out": bill.tokens_out,
            "download_bytes": 0,
            "log_probabilities": self.scored,
            "seconds": None,
        }

    def commit(self) -> str | None:
        return None

    def close(self) -> None:
        """The model is the server's, so there is nothing to free."""

    def bill(self, texts: Sequence[str], per_row: int) -> Bill:
        """What `ask` would still spend. The tokens are estimated, since the server's tokenizer is unknown."""
        calls = self._calls(texts, per_row)
        missing = self._outcomes(calls)[0]
        tokens_in = sum(estimated_tokens(call.messages) for call in missing)
        return Bill(len(missing), len(calls) - len(missing), tokens_in, len(missing) * self.max_tokens)

    def _calls(self, texts: Sequence[str], per_row: int) -> list[_Call]:
        calls = []
        for row, member in np.argwhere(choose_members(texts, len(self.prompts), per_row)):
            messages = []
            for text, name in [*self.examples, (texts[row], None)]:
                messages.append({"role": "user", "content": self.prompts[member].around(text[:TEXT_CHARACTERS])})
                messages += [{"role": "assistant", "content": name}] if name else []
            messages[0]["content"] = f"{INSTRUCTION}\n\n{messages[0]['content']}"  # Some models have no system role.

            for sample in range(SAMPLES) if self.scored is False else [None]:
                # One seed for all questions would give them all the same luck.
                seed = None if sample is None else int(fingerprint(messages, sample)[:7], 16)
                calls.append(_Call(row, member, seed, messages, fingerprint(self.identity, messages, sample)))
        return calls

    def _outcomes(self, calls: list[_Call]) -> tuple[list[_Call], list[bool]]:
        """The calls still to make, and whether each of the others named a label."""
        missing = {}
        named = []
        for call, stored in zip(calls, cache.recall([call.key for call in calls]), strict=True):
            if stored is None or (len(stored[0]) == 1 and stored[0][0] < self.max_tokens):
                missing[call.key] = call
            else:
                named.append(len(stored[0]) > 1)
        return list(missing.values()), named

    def _make(self, calls: list[_Call]) -> list[_Call]:
        missing, named = self._outcomes(calls)
        notice(f"Teacher: {counted(len(missing), 'call')} to make; {len(named):,} in the cache.")
        usable = sum(named)
        done = len(named)

        self.chat.stop.clear()
        with progress("Asking the teacher", len(missing)) as advance, ThreadPoolExecutor(self.concurrency) as pool:
            try:
                for part in self._in_turns(missing):
                    for call in as_completed([pool.submit(self._call, call) for call in part]):
                        usable = usable + bool(call.result())
                        done = done + 1
                        advance(1)
                        if done - len(named) >= FEWEST_TO_GIVE_UP:
                            self._check(usable, done)
            finally:  # The calls under way are paid for, so they finish and are stored.
                self.chat.stop.set()
                pool.shutdown(cancel_futures=True)
        self._check(usable, done)
        self._has_answered = True
        return calls

    def _in_turns(self, calls: list[_Call]) -> Iterator[list[_Call]]:
        """Calls go alone until the server's dialect is known, which also finds a wrong key at the price of one."""
        alone = 0
        while alone < min(len(calls), FEWEST_TO_GIVE_UP) and (not alone or self.scored is None):
            yield [calls[alone]]
            alone += 1
        yield calls[alone:]

    def _call(self, call: _Call) -> bool:
        """Say whether there was a reply that named a label."""
        start = time.perf_counter()
        try:
            reply = self.chat.reply(self.name, call.messages, self.max_tokens, call.seed)
        except Refused as refusal:
            self._refusal = f" The server refused a question: {refusal}."
            if refusal.lasting:
                cache.remember([call.key], np.array([[inf]]), 0.0)
            return False
        except Stopped:
            return False

        if reply.steps and self.scored is None:
            self._learn(scored=True)
        elif self.scored is None and reply.text.strip():
            self._unscored += 1
            if self._unscored >= UNSCORED_REPLIES:
                raise NoLogProbs

        labels = len(self.reader.names)
        if (label := self.reader.named(reply)) is None:
            answer = np.array([self.max_tokens if reply.cut_off else inf])
            self._unusable = f' One was "{self.chat.redacted(reply.text)[:80]}"{", cut off there" * reply.cut_off}.'
        elif call.seed is not None:
            answer = np.arange(labels) == label
        elif reply.steps and self.reader.opening(reply) == label:
            answer = self.reader.log_probs(reply, label)
        else:
            answer = np.log(np.where(np.arange(labels) == label, 1 - UNSCORED_DOUBT, UNSCORED_DOUBT / (labels - 1)))
        cache.remember([call.key], answer[None], (time.perf_counter() - start) / self.concurrency)
        return label is not None

    def _learn(self, scored: bool) -> None:
        self.scored = scored
        cache.remember([self.identity], np.array([[scored]]), 0.0)

    def _check(self, usable: int, done: int) -> None:
        """Only the first texts can end the run. Later ones, such as a transfer set, may just be off the subject."""
        if done - usable > MOST_UNUSABLE * done and not self._has_answered:
            raise StillroomError(
                f"{done - usable:,} of {done:,} replies from {self.name} named no label.{self._unusable}{self._refusal}"
                " Show it the form of an answer with --prompts.examples, or choose another --teacher-model. A model"
                " that thinks before it answers needs room, such as --remote.max-tokens 2000."
            )
