"""The elastic model as a torch module."""

import json
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.settings import build
from stillroom.core.stored import Versioned, checking
from stillroom.elastic import streaming
from stillroom.elastic.config import ElasticConfig, Objective
from stillroom.elastic.embedding import Embedding
from stillroom.elastic.filters import Filters
from stillroom.elastic.layer import Block
from stillroom.elastic.objectives import budget_loss
from stillroom.elastic.streaming import State

FORMAT = 2  # Format 1 had no stride and no buckets, and their defaults are what it meant.
CONFIG = "elastic.json"
WEIGHTS = "elastic.safetensors"
POOLED_GAIN = 5.0  # Means over many steps differ little between rows, and learn slowly unless they are magnified.
BY_CHANNEL = ("gate_weight", "gate_bias", "matrices", "_extra_state")


class ElasticSSM(nn.Module):
    """A causal sequence model that runs with any `budget` of its spectral channels, by default all of them.

    Inputs are token ids `[rows, steps]` or values `[rows, steps, features]`. A `mask` `[rows, steps]` is false on the
    padding, at either end.
    """

    def __init__(self, config: ElasticConfig) -> None:
        super().__init__()
        self.config = config
        self.filters = Filters(config.patches, config.channels)
        self.embedding = Embedding(config)
        self.blocks = nn.ModuleList(Block(config.width, config.channels, config.gate) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.classes or config.vocabulary or 0)
        if config.classes:
            nn.init.constant_(self.norm.weight, POOLED_GAIN)

    def forward(
        self, inputs: torch.Tensor, mask: torch.Tensor | None = None, *, budget: int | None = None
    ) -> torch.Tensor:
        """Logits `[rows, classes]`, or those of each step's next token, `[rows, steps, vocabulary]`."""
        (*_, last), real = self._states(inputs, mask, self._budget(budget))
        return self.head(self.norm(pooled(last, real) if self.config.classes else last))

    def loss(
        self,
        inputs: torch.Tensor,
        targets: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
        *,
        objective: Objective = "distilled",
        budget: int | None = None,
    ) -> torch.Tensor:
        """One training step's loss. `targets` are classes or their probabilities; a next-token model needs none.

        Unless it is given, the budget is drawn from `config.budgets`, or is the largest under the `fixed` objective.
        """
        if (targets is None) != (self.config.classes is None):
            raise StillroomError("Give targets to a model with classes, and none to one that predicts the next token.")
        if budget is None and objective != "fixed":
            budget = self.config.budgets[int(torch.randint(len(self.config.budgets), ()))]

        def run(budget: int) -> tuple[torch.Tensor, torch.Tensor]:
            logits, wanted = self(inputs, mask, budget=budget), targets
            if wanted is None:
                real = torch.ones_like(inputs, dtype=torch.bool) if mask is None else mask.bool()
                pairs = real[:, :-1] & real[:, 1:]
                if not pairs.any():
                    raise StillroomError("No row has a next token to predict. Give rows of at least two steps.")
                logits, wanted = logits[:, :-1][pairs], inputs[:, 1:][pairs].long()
            return nn.functional.cross_entropy(logits, wanted), logits

        return budget_loss(objective, run, self._budget(budget), self.config.channels)

    @torch.no_grad()  # Or the state would hold every earlier step, for the backward pass.
    def step(
        self, inputs: torch.Tensor, state: State | None = None, *, budget: int | None = None
    ) -> tuple[torch.Tensor, State]:
        """Read further steps, with no padding. Gives the logits after the last of them, and the state to go on from.

        A stream may go on past the model's length, and its `budget` may change at any step. One step may come without
        its axis, as `[rows]`.
        """
        if np.ndim(inputs) == (2 if self.config.features else 1):
            inputs = inputs[:, None]
        self._check(inputs, None)
        if self.config.positions:
            self._require_room(inputs.shape[1] + (state.steps if state else 0), "Build it without positions")
        if state is None:
            state = streaming.begin(self, inputs, self._budget(budget))
            inputs = inputs[:, state.steps :]
        elif len(inputs) != len(state.recent):
            raise StillroomError(
                f"This state is of {len(state.recent)} rows, and got {len(inputs)}. Give a step of each."
            )
        features, state = streaming.read(self, inputs, state if budget is None else state.at(self._budget(budget)))
        return self.head(self.norm(features)), state

    @property
    def _blocks(self) -> list[Block]:
        """`blocks`, with the type that a ModuleList does not keep."""
        return cast(list[Block], list(self.blocks))

    def truncated(self, budget: int) -> "ElasticSSM":
        """A copy that holds only the weights of the first `budget` channels."""
        budget = self._budget(budget)
        weights = {
            name: (weight[:budget] if name.endswith(BY_CHANNEL) else weight).clone()
            for name, weight in self.state_dict().items()
        }
        return self._assembled(replace(self.config, channels=budget), weights).train(self.training)

    def save_pretrained(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser()
        with atomic_file(folder / CONFIG) as config, atomic_file(folder / WEIGHTS) as weights:
            config.write_text(json.dumps({"format": FORMAT} | asdict(self.config), indent=2) + "\n")
            weights.write_bytes(save(self.state_dict()))  # Unlike save_file, this lets others read the file.

    @classmethod
    def from_pretrained(cls, folder: str | Path) -> "ElasticSSM":
        """Open a folder that `save_pretrained` wrote, or such a folder's Hugging Face Hub id."""
        folder = hub.folder(folder, [CONFIG, WEIGHTS])
        try:
            return cls._assembled(_read_config(folder / CONFIG), load_file(folder / WEIGHTS)).eval()
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise StillroomError(
                f"{folder} holds no whole {CONFIG} and {WEIGHTS}. Give a folder that save_pretrained wrote."
            ) from error

    @classmethod
    def _assembled(cls, config: ElasticConfig, weights: dict[str, torch.Tensor]) -> "ElasticSSM":
        with torch.random.fork_rng(devices=[]):
            model = cls(config)
        model.load_state_dict(weights, assign=True)
        return model

    def _states(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, budget: int
    ) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        """Give the embeddings and each block's outputs, and the mask of their patches."""
        mask = None if mask is None else mask.bool()
        self._check(inputs, mask)
        self._require_room(inputs.shape[1], "Read it with step")
        stride = self.config.stride
        if mask is not None and stride > 1:  # A row's first patch begins at its first step.
            order = torch.arange(len(mask), device=mask.device)[:, None], (~mask).byte().argsort(dim=1, stable=True)
            inputs, mask = inputs[order], mask[order]

        states = [self.embedding(inputs, mask)]
        real = None if mask is None else mask[:, ::stride]
        # The blocks are causal, so padding after a row does nothing to it.
        before = None if real is None or real[:, 0].all() else real
        for block in self.blocks:
            states.append(block(states[-1], before, self.filters, budget))
        return states, real

    def _budget(self, budget: int | None) -> int:
        channels = self.config.channels
        if budget is not None and not (isinstance(budget, Integral) and min(1, channels) <= budget <= channels):
            raise StillroomError(f"This model has no budget {budget!r}. Give a whole number from 1 to {channels}.")
        return channels if budget is None else int(budget)

    def _require_room(self, steps: int, remedy: str) -> None:
        if steps > self.config.length:
            raise StillroomError(
                f"The model reads at most {self.config.length:,} steps, and got {steps:,}. {remedy}, cut the rows, or"
                " give it a greater length."
            )

    def _check(self, inputs: torch.Tensor, mask: torch.Tensor | None) -> None:
        if not isinstance(inputs, torch.Tensor):
            raise StillroomError(f"The model got a {type(inputs).__name__}. Give it a tensor, from torch.as_tensor.")
        config, shape = self.config, list(inputs.shape)
        fits = shape[2:] == [config.features] if config.features else len(shape) == 2
        if not fits or inputs.is_floating_point() != bool(config.features) or 0 in shape:
            wanted = f"floats [rows, steps, {config.features}]" if config.features else "token ids [rows, steps]"
            raise StillroomError(f"The model got {inputs.dtype} of shape {shape}. Give it {wanted}.")
        if mask is not None and list(mask.shape) != shape[:2]:
            raise StillroomError(f"The mask has the shape {list(mask.shape)}. Give it that of the steps, {shape[:2]}.")
        if config.vocabulary:
            unknown = (inputs.long() < 0) | (inputs.long() >= config.vocabulary)
            if (unknown if mask is None else unknown & mask).any():
                raise StillroomError(f"A token id is outside the vocabulary. Give ids below {config.vocabulary:,}.")


def pooled(states: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    if mask is None:
        return states.mean(1)
    total = (states * mask.bool()[..., None]).sum(1, dtype=_wide(states))
    return (total / mask.bool().sum(1, keepdim=True).clamp(min=1)).to(states.dtype)


def _wide(states: torch.Tensor) -> torch.dtype:
    """A 16-bit sum stops growing after a few hundred steps."""
    return torch.promote_types(states.dtype, torch.float32)


def _read_config(path: Path) -> ElasticConfig:
    with checking(path):
        stored = Versioned.model_validate_json(path.read_bytes())
    if stored.format > FORMAT:
        raise StillroomError(f"{path.parent} was saved by a later stillroom. Upgrade stillroom to open it.")
    with checking(path):
        return build(ElasticConfig, stored.model_dump(exclude={"format"}))
