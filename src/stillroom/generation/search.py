"""One row's decoding, a value at a time.

What the schema dictates is appended with no step of its own. Free text is written a token at a time. Any other value is
a choice among few, such as an enum's members, null, or the spans of the text. It goes to the likeliest as a whole,
found by a best-first search. The probabilities are the model's own, and are not rescaled over what is allowed. So if
the model would rather invent a value, every span is unlikely, and null wins.

Null has one spelling, while a value's probability is divided among spans that differ by a word. So null must lead the
likeliest quoted value by a factor, unless an earlier value has already quoted those words.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.special import logsumexp

from stillroom.constraints.grammar import RowGrammar, State
from stillroom.constraints.tokens import Options, TokenGrammar
from stillroom.generation.lexemes import NEXT_END
from stillroom.modeling.branches import Branch, Read, Tip

MOST_CHILDREN = 16
WIDTH = 4  # The most rivals of one row that are read in a step.
MOST_READ = 48  # After so many, only the best one goes on.
MARGIN = math.log(0.2)  # A rival is followed while it might come this close to the best, for the confidence's sake.
NULL_LEAD = math.log(5)  # It is at most -MARGIN, or the quoted rivals would not be found.
END = -1  # This state follows an end token.

Steps = Generator[list[Branch], list[Read], None]


@dataclass(frozen=True, kw_only=True)
class Draft:
    """An output so far. The model has read it up to `tip`, and not yet its `unread` tokens."""

    tip: Tip
    unread: tuple[int, ...]
    text: bytes = b""
    length: int = 0
    state: State = 0
    log_prob: float = 0.0
    """That of the present choice so far."""
    unscored: int = 0
    """How many of the last tokens `log_prob` lacks."""
    hurried: bool = False
    """Whether the budget has barred the likeliest token."""


@dataclass(kw_only=True)
class Decoder:
    tokens: TokenGrammar
    row: RowGrammar
    draft: Draft
    budget: int
    remaining: np.ndarray | None
    """The fewest tokens from each state to a match. Slots have no such count, so their output is closed afterwards."""
    end_tokens: list[int]
    temperature: float
    is_json: bool
    choices: list[tuple[int, float]] = field(default_factory=list)
    _value_start: int = 0

    def steps(self) -> Steps:
        """Yield the branches to read next, and take what was read. `draft` then holds the output."""
        while True:
            self._append_dictated()
            if self._is_over(self.draft):
                break
            ((tip, log_probs),) = yield [Branch(self.draft.tip, self.draft.unread)]
            root = replace(self.draft, tip=tip, unread=(), log_prob=0.0)
            if self.temperature or self._is_open(root.state):
                found = self._one_token(root, log_probs[0])
            else:
                found = yield from self._likeliest_value(root, log_probs[0])
            if found is None:
                break
            self.draft, log_confidence = found
            self.choices.append((len(root.text), log_confidence))

        draft = self.draft
        if draft.state != END and next(self.row.moves(draft.state), None):
            self.draft = replace(draft, text=draft.text + self.row.closing(draft.state), hurried=True)

    def _append_dictated(self) -> None:
        if self.draft.state != END:
            self.draft = self._extended(
                self.draft, self.tokens.dictated(self.row, self.draft.state, not self.draft.length)
            )
        while self.is_json and (value := NEXT_END.match(self.draft.text, self._value_start)):
            self._value_start = value.end()

    def _one_token(self, root: Draft, log_probs: np.ndarray) -> tuple[Draft, float] | None:
        options, scores, hurried = self._options(root, log_probs)
        if not len(scores):
            return None
        place = int(scores.argmax())
        if self.temperature:
            place = int(torch.multinomial(torch.from_numpy(scores / self.temperature).softmax(0), 1))
        child = self._extended(replace(root, hurried=hurried), [_option(options, place)])
        return child, float(scores[place] - logsumexp(scores))

    def _likeliest_value(
        self, root: Draft, log_probs: np.ndarray
    ) -> Generator[list[Branch], list[Read], tuple[Draft, float] | None]:
        finished: list[Draft] = []
        waiting: list[Draft] = []
        passed_over: list[float] = []
        fresh = self._children(root, log_probs, passed_over)
        read = 0
        while True:
            if read >= MOST_READ:
                passed_over += [each.log_prob for each in waiting]
                waiting = []
            for draft in fresh:
                (finished if not draft.unscored and self._ends_value(draft) else waiting).append(draft)
            best = max(finished, key=lambda draft: draft.log_prob, default=None)
            waiting.sort(key=lambda draft: -draft.log_prob)
            floor = -math.inf if best is None else best.log_prob + MARGIN * (read < MOST_READ)
            wave = [each for each in waiting[: WIDTH if read < MOST_READ else 1] if each.log_prob >= floor]
            if not wave:
                break
            wave = [each for each in wave if each.log_prob >= wave[0].log_prob + MARGIN]
            waiting = waiting[len(wave) :]
            read += len(wave)

            results = yield [self._branch(draft) for draft in wave]
            fresh = [
                each
                for draft, result in zip(wave, results, strict=True)
                for each in self._after(draft, result, passed_over)
            ]

        if best is None:
            return None
        if self._value(best).endswith(b"null"):
            close = (each for each in finished if each.log_prob >= best.log_prob - NULL_LEAD)
            best = max(filter(self._quotes_new_words, close), key=lambda draft: draft.log_prob, default=best)
        same = [each.log_prob for each in finished if self._value(each) == self._value(best)]
        everything = [*passed_over, *(each.log_prob for each in (*finished, *waiting))]
        return best, min(float(logsumexp(same) - logsumexp(everything)), 0.0)

    def _branch(self, draft: Draft) -> Branch:
        """The last token of a value is read only once that value has won."""
        if self._ends_value(draft):
            return Branch(draft.tip, draft.unread[:-1], draft.unscored)
        return Branch(draft.tip, draft.unread, draft.unscored + 1)

    def _after(self, draft: Draft, read: Read, passed_over: list[float]) -> list[Draft]:
        tip, log_probs = read
        scored = draft.unread[len(draft.unread) - draft.unscored :]
        log_prob = draft.log_prob + float(log_probs[range(len(scored)), scored].sum())
        draft = replace(draft, tip=tip, log_prob=log_prob, unscored=0)
        if self._ends_value(draft):
            return [replace(draft, unread=draft.unread[-1:])]
        return self._children(replace(draft, unread=()), log_probs[-1], passed_over)

    def _children(self, parent: Draft, log_probs: np.ndarray, passed_over: list[float]) -> list[Draft]:
        """A token that settles which member of a list is meant gives way to the tokenizer's own tokens for the
        member."""
        options, scores, hurried = self._options(parent, log_probs)
        parent = replace(parent, hurried=hurried)
        order = np.argsort(-scores, kind="stable")
        if len(order) > MOST_CHILDREN:
            passed_over.append(parent.log_prob + float(np.logaddexp.reduce(scores[order[MOST_CHILDREN:]])))

        children: dict[tuple[tuple[int, ...], State], Draft] = {}
        for place in order[:MOST_CHILDREN].tolist():
            child = self._extended(parent, [_option(options, place)])
            if not self._ends_value(child):
                begun = child.text[len(parent.text) :]
                whole = self._extended(
                    parent, self.tokens.dictated(self.row, child.state, not parent.length, begun), True
                )
                child = whole if len(whole.text) > len(child.text) or whole.text == child.text else child
            log_prob = parent.log_prob + float(log_probs[child.unread[0]])
            children[child.unread, child.state] = replace(child, log_prob=log_prob, unscored=len(child.unread) - 1)
        return list(children.values())

    def _options(self, draft: Draft, log_probs: np.ndarray) -> tuple[Options, np.ndarray, bool]:
        """Also give their log-probabilities, and whether the budget has barred the likeliest token by now."""
        tokens, states = self.tokens.options(self.row, draft.state, not draft.length)
        hurried = draft.hurried
        if self.row.accepts(draft.state):
            tokens = np.r_[tokens, max(self.end_tokens, key=log_probs.__getitem__)].astype(int)
            states = np.r_[states, END] if isinstance(states, np.ndarray) else [*states, END]
        scores = log_probs[tokens]
        if self.remaining is not None and len(tokens):
            targets = np.asarray(states)
            needed = np.where(targets == END, 0, self.remaining[targets])
            in_time = (needed >= 0) & (needed < self.budget - draft.length)
            hurried |= not in_time[scores.argmax()]
            return Options(tokens[in_time], targets[in_time]), scores[in_time], hurried
        return Options(tokens, states), scores, hurried

    def _extended(self, draft: Draft, steps: list[tuple[int, State]], to_value_end: bool = False) -> Draft:
        """Append the tokens, up to the last one after which a match still fits in the budget."""
        kept = draft
        for token, state in steps:
            text = draft.text + (b"" if state == END else self.tokens.spelling(token, not draft.length))
            draft = replace(draft, unread=(*draft.unread, token), text=text, length=draft.length + 1, state=state)
            needed = 0 if self.remaining is None or state == END else self.remaining[np.asarray(state)]
            if 0 <= needed <= self.budget - draft.length:
                kept = draft
                if to_value_end and self._ends_value(draft):
                    break
        return kept

    def _value(self, draft: Draft) -> bytes:
        value = NEXT_END.match(draft.text, self._value_start) if self.is_json else None
        return value[0] if value else draft.text

    def _quotes_new_words(self, draft: Draft) -> bool:
        """Tell whether its last value comes from a part of the row's text that no earlier value needs."""
        if not self.row.roots or draft.state == END:
            return False
        quoted = self.row.parse(draft.text + self.row.closing(draft.state))[0] or {}
        taken = [places[0] for end, places in quoted.items() if end <= self._value_start]
        own = [
            place for end, places in quoted.items() if self._value_start < end <= len(draft.text) for place in places
        ]
        return any(all(last <= start or end <= first for start, end in taken) for first, last in own)

    def _ends_value(self, draft: Draft) -> bool:
        if self.is_json and NEXT_END.match(draft.text, self._value_start):
            return True
        return self._is_over(draft) or self._is_open(draft.state)

    def _is_over(self, draft: Draft) -> bool:
        if draft.state == END or draft.length >= self.budget:
            return True
        return self.row.accepts(draft.state) and not next(self.row.moves(draft.state), None)

    def _is_open(self, state: State) -> bool:
        return self.is_json and isinstance(state, int) and bool(self.row.grammar.is_open[state])


def _option(options: Options, place: int) -> tuple[int, State]:
    state = options.states[place]
    return int(options.tokens[place]), int(state) if isinstance(state, np.integer) else state
