"""A causal model run over many continuations that share their beginnings.

`TreeReader` lays all the tokens in one row, and lets each see only its own ancestors. So what is shared is computed and
kept once, nothing is padded, and any number of tokens cost one pass. `PlainReader` is its reference, and serves other
models.
"""

import inspect
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache

TRUNK_TOKENS_AT_ONCE = 1024
ATTENTIONS = {"full_attention", "sliding_attention"}


class Tip(NamedTuple):
    """The end of a sequence that the model has read."""

    tokens: tuple[int, ...] = ()
    places: tuple[int, ...] = ()
    """Where the tokens after the trunk lie in the cache."""


class Branch(NamedTuple):
    tip: Tip
    tokens: Sequence[int]
    scored: int = 1
    """After how many of its last tokens the next token's probabilities are wanted."""


Read = tuple[Tip, np.ndarray]
"""The new tip, and log-probabilities `[scored, vocabulary]`."""


class PlainReader:
    def __init__(self, network: Any) -> None:
        self.network = network

    def start(self, trunk: Sequence[int]) -> Tip:
        """Forget every branch, and give the tip of `trunk`."""
        return Tip(tuple(trunk))

    @torch.no_grad()
    def read(self, branches: Sequence[Branch]) -> list[Read]:
        found = []
        for tip, tokens, scored in branches:
            whole = (*tip.tokens, *tokens)
            logits = self.network(input_ids=torch.tensor([whole], device=self.network.device)).logits[0, -scored:]
            found.append((Tip(whole), logits.float().log_softmax(1).cpu().numpy()))
        return found


class TreeReader(PlainReader):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._config = network.config.get_text_config()
        self._cache = DynamicCache()
        self._cache_argument = (
            "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"
        )
        self._trunk: tuple[int, ...] = ()
        self._positions = np.zeros(0, int)

    @staticmethod
    def suits(network: Any) -> bool:
        """The model must take positions and a mask as they are given, and carry no other state."""
        config = network.config.get_text_config()
        return (
            getattr(network, "_supports_attention_backend", False)
            and not getattr(network, "_is_stateful", False)
            and network.config._attn_implementation in ("sdpa", "eager")
            and set(getattr(config, "layer_types", None) or getattr(config, "attention_layers", ())) <= ATTENTIONS
            and {"position_ids", "logits_to_keep"} <= inspect.signature(network.forward).parameters.keys()
        )

    def start(self, trunk: Sequence[int]) -> Tip:
        """What the last trunk shares with this one is not computed again."""
        shared = len(os.path.commonprefix([self._trunk, tuple(trunk)]))  # noqa: RUF071 (These are no paths.)
        if not shared:
            self._cache = DynamicCache()
        elif surplus := len(self._positions) - shared:
            self._cache.crop(-surplus)
        self._trunk = tuple(trunk[:shared])
        self._positions = np.arange(shared)
        for first in range(shared, len(trunk), TRUNK_TOKENS_AT_ONCE):
            self._trunk = self.read([Branch(Tip(self._trunk), trunk[first : first + TRUNK_TOKENS_AT_ONCE])])[0][
                0
            ].tokens
        return Tip(self._trunk)

    @torch.no_grad()
    def read(self, branches: Sequence[Branch]) -> list[Read]:
        held = len(self._positions)
        ends = np.cumsum([len(branch.tokens) for branch in branches]).tolist()
        visible = np.zeros((ends[-1], held + ends[-1]), bool)
        visible[:, : len(self._trunk)] = True
        tips = []
        positions: list[int] = []
        wanted: list[int] = []
        for (tip, tokens, scored), end in zip(branches, ends, strict=True):
            start = end - len(tokens)
            visible[start:end, list(tip.places)] = True
            visible[start:end, held + start : held + end] = np.tri(len(tokens), dtype=bool)
            positions += range(len(tip.tokens), len(tip.tokens) + len(tokens))
            wanted += range(end - scored, end)
            tips.append(Tip((*tip.tokens, *tokens), (*tip.places, *range(held + start, held + end))))
        self._positions = np.r_[self._positions, positions]

        device = self.network.device
        logits = self.network(
            input_ids=torch.tensor([[token for branch in branches for token in branch.tokens]], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=self._masks(visible),
            use_cache=True,
            logits_to_keep=torch.tensor(wanted, device=device),
            **{self._cache_argument: self._cache},
        ).logits[0]
        log_probs = logits.float().log_softmax(1).cpu().numpy()
        return list(zip(tips, np.split(log_probs, np.cumsum([branch.scored for branch in branches])[:-1]), strict=True))

    def _masks(self, visible: np.ndarray) -> Any:
        def additive(mask: np.ndarray) -> torch.Tensor:
            zeros = torch.zeros(mask.shape, dtype=self.network.dtype, device=self.network.device)
            return zeros.masked_fill_(torch.as_tensor(~mask, device=zeros.device), torch.finfo(zeros.dtype).min)[
                None, None
            ]

        window = getattr(self._config, "sliding_window", None)
        kinds = set(getattr(self._config, "layer_types", None) or ["sliding_attention"])
        if not window or "sliding_attention" not in kinds or self._positions.max() < window:
            return additive(visible)
        near = additive(visible & (self._positions[-len(visible) :, None] - self._positions < window))
        return {"full_attention": additive(visible), "sliding_attention": near} if len(kinds) > 1 else near
