"""The elastic model as a torch module."""

import json
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path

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
from stillroom.elastic.config import ElasticConfig, Objective
from stillroom.elastic.embedding import Embedding
from stillroom.elastic.filters import Filters
from stillroom.elastic.layer import Block
from stillroom.elastic.objectives import budget_loss

FORMAT = 1
CONFIG = "elastic.json"
WEIGHTS = "elastic.safetensors"
POOLED_GAIN = 5.0  # Means over many steps differ little between rows, and learn slowly unless they are magnified.
BY_CHANNEL = ("gate_weight", "gate_bias", "matrices", "_extra_state")


@dataclass(frozen=True)
class State:
    """All that a model keeps of the steps so far. Its size does not grow with them."""

    budget: int
    steps: int
    windows: list[torch.Tensor]
    recent: torch.Tensor
    """The last inputs, for their n-grams."""
    total: torch.Tensor
    """The sum of the last block's outputs, for a classifier's mean."""


class ElasticSSM(nn.Module):
    """A causal sequence model that runs with any `budget` of its spectral channels, by default all of them.

    Inputs are token ids `[rows, steps]` or values `[rows, steps, features]`. A `mask` `[rows, steps]` is false on the
    padding, at either end.
    """

    def __init__(self, config: ElasticConfig) -> None:
        super().__init__()
        self.config = config
        self.filters = Filters(config.length, config.channels)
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
        last = self._states(inputs, mask, self._budget(budget))[0][-1]
        return self.head(self.norm(pooled(last, mask) if self.config.classes else last))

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

        Without a state, the steps are read in one parallel pass. One step may come without its axis, as `[rows]`.
        """
        if np.ndim(inputs) == (2 if self.config.features else 1):
            inputs = inputs[:, None]
        if state is None:
            budget = self._budget(budget)
            (*_, last), windows = self._states(inputs, None, budget)
            recent = inputs[:, -self.config.ngrams :].clone()
            state = State(budget, inputs.shape[1], windows, recent, last.sum(1, dtype=_wide(last)))
        elif budget not in (None, state.budget):
            raise StillroomError(f"This state was made at budget {state.budget}. Keep that one, or start again.")
        elif len(inputs) != len(state.total):
            raise StillroomError(
                f"This state is of {len(state.total)} rows, and got {len(inputs)}. Give a step of each."
            )
        else:
            self._check(inputs, None, state.steps)
            for one in inputs.split(1, dim=1):
                last, state = self._advance(one, state)
        features = (state.total / state.steps).to(last.dtype) if self.config.classes else last[:, -1]
        return self.head(self.norm(features)), state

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
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The embeddings and each block's outputs, and each block's window."""
        mask = None if mask is None else mask.bool()
        self._check(inputs, mask, 0)
        states, windows = [self.embedding(inputs, mask)], []
        if mask is not None and mask[:, 0].all():
            mask = None  # The blocks are causal, so padding after a row does nothing to it.
        for block in self.blocks:
            output, window = block(states[-1], mask, self.filters, budget)
            states.append(output)
            windows.append(window)
        return states, windows

    def _advance(self, one: torch.Tensor, state: State) -> tuple[torch.Tensor, State]:
        recent = torch.cat([state.recent, one], dim=1)[:, -self.config.ngrams :]
        output, windows = self.embedding(recent, None, state.steps + 1 - recent.shape[1])[:, -1:], []
        for block, window in zip(self.blocks, state.windows, strict=True):
            output, window = block(output, None, self.filters, state.budget, window, state.steps)
            windows.append(window)
        return output, State(state.budget, state.steps + 1, windows, recent, state.total + output[:, 0])

    def _budget(self, budget: int | None) -> int:
        channels = self.config.channels
        if budget is not None and not (isinstance(budget, Integral) and min(1, channels) <= budget <= channels):
            raise StillroomError(f"This model has no budget {budget!r}. Give a whole number from 1 to {channels}.")
        return channels if budget is None else int(budget)

    def _check(self, inputs: torch.Tensor, mask: torch.Tensor | None, before: int) -> None:
        if not isinstance(inputs, torch.Tensor):
            raise StillroomError(f"The model got a {type(inputs).__name__}. Give it a tensor, from torch.as_tensor.")
        config, shape = self.config, list(inputs.shape)
        fits = shape[2:] == [config.features] if config.features else len(shape) == 2
        if not fits or inputs.is_floating_point() != bool(config.features) or 0 in shape:
            wanted = f"floats [rows, steps, {config.features}]" if config.features else "token ids [rows, steps]"
            raise StillroomError(f"The model got {inputs.dtype} of shape {shape}. Give it {wanted}.")
        if mask is not None and list(mask.shape) != shape[:2]:
            raise StillroomError(f"The mask has the shape {list(mask.shape)}. Give it that of the steps, {shape[:2]}.")
        if before + shape[1] > config.length:
            raise StillroomError(
                f"The model reads at most {config.length:,} steps, and got {before + shape[1]:,}. Cut the rows, or"
                " build it with a greater length."
            )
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
