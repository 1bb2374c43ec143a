"""A logits processor for transformers' `generate`, which allows only tokens from which a match can finish in time."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from stillroom.constraints.alignment import Alignment

NEVER, LOST = np.iinfo(np.int32).max, -1


class BudgetedProcessor:
    """A row's state is found from its own tokens, so rows may be reordered, copied or taken back between calls."""

    def __init__(self, alignment: Alignment, max_new_tokens: int, beams: int = 1) -> None:
        self._alignment, self._budget, self._beams = alignment, max_new_tokens, beams
        self._ways = lru_cache(1024)(self._ways_from)
        self._token_class = torch.zeros(0)
        self._prompts, self._length = torch.zeros(0, 0), 0
        self._last_states: dict[tuple[int, ...], int] = {}
        self._pressed: set[tuple[int, tuple[int, ...]]] = set()
        """Each prompt and output so far at which the budget barred the likeliest token."""

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if (len(self._token_class), self._token_class.device) != (scores.shape[1], scores.device):
            self._alignment = self._alignment.fitted(scores.shape[1])
            self._alignment.require_length(self._budget)
            self._token_class = torch.as_tensor(self._alignment.token_class, device=scores.device)
            self._ways.cache_clear()

        written = [tuple(row) for row in self._written(input_ids).tolist()]
        states, left = [self._followed(row) for row in written], self._budget - len(written[0])
        self._last_states = dict(zip(written, states, strict=True))
        costs = np.stack([self._ways(state)[1] for state in states])

        barred = self._by_token(costs >= max(left, 1), scores)
        allowed = scores.masked_fill(barred, -torch.inf)
        best = allowed.amax(1)
        if (best == -torch.inf).any():  # Another processor has ruled out all that is left, and the constraint wins.
            allowed = allowed.masked_fill((best == -torch.inf)[:, None] & ~barred, 0)

        if ((costs >= left) & (costs < NEVER)).any():
            unhurried = scores.masked_fill(self._by_token(costs == NEVER, scores), -torch.inf).amax(1)
            self._pressed |= {(row // self._beams, written[row]) for row in (unhurried > best).nonzero()[:, 0].tolist()}
        return allowed

    def forced(self, prompt: int, tokens: Sequence[int]) -> bool:
        """Whether the budget barred the likeliest token on the way to this output, or ran out while it could go on."""
        pressed = any((prompt, tuple(tokens[:done])) in self._pressed for done in range(len(tokens)))
        following = self._ways(self._followed(tuple(tokens)))[0]
        return pressed or bool(((following != LOST) & (following != self._alignment.end)).any())

    def _written(self, input_ids: torch.Tensor) -> torch.Tensor:
        """The tokens after the prompts. Any call that does not continue the last one begins a new generation."""
        start, length = self._prompts.shape[1], input_ids.shape[1]
        continues = start < length <= self._length + 1 and length < start + self._budget
        if not (continues and self._prompts.device == input_ids.device and self._prompts.equal(input_ids[:, :start])):
            self._prompts, self._pressed = input_ids.clone(), set()
        self._length = length
        return input_ids[:, self._prompts.shape[1] :]

    def _followed(self, tokens: tuple[int, ...]) -> int:
        known = tokens[:-1] in self._last_states
        state = self._last_states[tokens[:-1]] if known else self._alignment.start
        for token in tokens[-1:] if known else tokens:
            following = self._ways(state)[0][self._alignment.token_class[token]]
            # Padding follows a finished row, and beam search may carry on a beam that has no probability.
            state = self._alignment.end if following == LOST else int(following)
        return state

    def _ways_from(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        """For each class, the state that it leads to, and the fewest tokens that a match needs after it."""
        alignment, (first, outgoing) = self._alignment, self._alignment.outgoing
        edges = outgoing[first[state] : first[state + 1]]
        edges = edges[alignment.remaining[alignment.targets[edges]] >= 0]
        following, costs = (np.full(alignment.classes, fill, np.int32) for fill in (LOST, NEVER))
        following[alignment.edge_class[edges]] = alignment.targets[edges]
        costs[alignment.edge_class[edges]] = alignment.remaining[alignment.targets[edges]]
        return following, costs

    def _by_token(self, by_class: np.ndarray, scores: torch.Tensor) -> torch.Tensor:
        if scores.is_cpu:
            return torch.from_numpy(by_class.take(self._alignment.token_class, 1))
        return torch.as_tensor(by_class, device=scores.device).index_select(1, self._token_class)
