"""Laplace-LoRA (arXiv 2308.13111): members are draws of a fine-tuned model's weights, run through its linearisation.

A draw's logits are `f + J δ`. One Jacobian-vector product gives `J δ` for all classes at once, and `f − J δ` is a
second member for nothing.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import transformers
from scipy.special import log_softmax
from torch.nn.attention import SDPBackend, sdpa_kernel

from stillroom.core.batching import length_batches
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import progress
from stillroom.data.opinions import Opinions
from stillroom.data.task import OneLabel
from stillroom.llm import cache
from stillroom.modeling.acceleration import accelerate, accelerated
from stillroom.modeling.batches import Tokens, model_inputs, sorted_batches
from stillroom.modeling.devices import Hardware
from stillroom.modeling.memory import Splitter, enough_memory
from stillroom.modeling.placement import Placement
from stillroom.modeling.trial import trying
from stillroom.teachers.curvature import Block, fit_posterior

DRAWS = 8
CURVATURE_ROWS = 3000
WIDTHS = 2 ** -np.arange(0, 12.1, 0.5)
TOLERATED_LOSS = 1.05
PART = 32  # Batches for one worker.
BATCH_DIVISOR = 4  # The draws multiply the activations, so the batches are smaller than usual.
SUBJECT = "the Laplace teacher, even on one text at a time"
LESS_MEMORY = "lower --training.max-tokens, choose a smaller model"

Part = Sequence[Tokens]  # Some batches.
Answered = tuple[np.ndarray, float]  # A batch's logits and their shifts, and the seconds that a row took.


class LinearisedEnsemble:
    """`model(input_ids, attention_mask)` gives logits, and was trained on the rows `training`, in a random order.

    It runs in float32 on any hardware. Its answers fit only these weights, so they are kept in a file of the run's own.
    On Ray, each worker calls `replica` for its own copy of the model.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        placement: Placement,
        tokenize: Callable[[Sequence[str]], Tokens],
        pad_id: int,
        training: Sequence[str],
        seed: int,
        answers: Path,
        replica: Callable[[], torch.nn.Module] | None = None,
    ) -> None:
        self.model = model.eval()
        self.placement = placement
        self.tokenize = tokenize
        self.pad_id = pad_id
        self.training = training
        self.seed = seed
        self.answers = answers
        self.replica = replica
        trained = [weight.detach().cpu().numpy() for weight in model.parameters() if weight.requires_grad]
        self.identity = fingerprint(seed, *trained)
        self.width = 1.0

    @cached_property
    @enough_memory(SUBJECT, LESS_MEMORY)
    def draws(self) -> dict[str, torch.Tensor]:
        sample = self.tokenize(self.training[:CURVATURE_ROWS])
        batches = sorted_batches(sample, self.pad_id, self.placement.hardware, "Measuring the curvature")
        posterior = fit_posterior(
            self.model, (inputs for _, inputs in batches), len(sample) / len(self.training), self.seed
        )
        return draw(self.model, posterior, self.seed)

    def narrow(self, texts: Sequence[str], truth: np.ndarray) -> None:
        """Keep the draws as wide as held-out labels allow: their likelihood may fall only a little below its best.

        A model that fits its labels has almost no curvature, so the approximation leaves most directions at the prior.
        Unscaled, its draws are so wide that their mean loses much of the model's accuracy.
        """
        centre, shifts, _ = self._linearised(texts)
        means = (_members(centre, width * shifts).mean() for width in WIDTHS)
        losses = np.array([OneLabel.scored(mean, truth).nll.mean() for mean in means])
        self.width = float(WIDTHS[losses <= TOLERATED_LOSS * losses.min()].max(initial=WIDTHS[-1]))

    def ask(self, texts: Sequence[str]) -> tuple[Opinions, float]:
        """Also gives the seconds that a row took."""
        centre, shifts, seconds = self._linearised(texts)
        return _members(centre, self.width * shifts), seconds

    def _linearised(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, float]:
        tokens = self.tokenize(texts)
        keys = [fingerprint(self.identity, row) for row in tokens]
        if missing := [row for row, answer in enumerate(cache.recall(keys, self.answers)) if answer is None]:
            self._answer([tokens[row] for row in missing], [keys[row] for row in missing])

        answers, seconds = zip(*filter(None, cache.recall(keys, self.answers)), strict=True)
        centre, shifts = np.split(np.stack(answers).reshape(len(texts), 1 + DRAWS, -1), [1], axis=1)
        return centre, shifts, float(np.mean(seconds))

    def _answer(self, tokens: Tokens, keys: list[str]) -> None:
        batches = length_batches([len(row) for row in tokens], self.placement.hardware.batch_tokens // BATCH_DIVISOR)
        parts = [batches[start : start + PART] for start in range(0, len(batches), PART)]
        work = ([[tokens[row] for row in rows] for rows in part] for part in parts)

        with accelerated(self.model, torch.float32):
            answered = chain.from_iterable(self._push(work))
            with progress("Asking the teacher", sum(map(len, tokens))) as advance:
                for rows, (answers, each) in zip(batches, answered, strict=True):
                    cache.remember([keys[row] for row in rows], answers, each, self.answers)
                    advance(sum(len(tokens[row]) for row in rows))

    @cached_property
    def _push(self) -> Callable[[Iterable[Part]], Iterator[Iterable[Answered]]]:
        draws = self.draws
        pad_id = self.pad_id
        replica = self.replica
        own_model = None if replica else self.model  # A worker is sent all that `load` refers to.

        def load(hardware: Hardware) -> Callable[[Part], Iterator[Answered]]:
            with enough_memory(SUBJECT, LESS_MEMORY):  # As a decorator, it could not be sent to a worker.
                model = own_model
                if replica:
                    model = replica().to(hardware.device)
                    accelerate(model, torch.float32)
                assert model is not None
                steps = {name: step.to(hardware.device) for name, step in draws.items()}
            return partial(map, partial(_pushed, model, steps, pad_id, hardware.device, Splitter()))

        return self.placement.mapper(load)


@enough_memory(SUBJECT, LESS_MEMORY)
def try_linearising(name: str, model: torch.nn.Module, batch: tuple[torch.Tensor, ...]) -> None:
    """Refuse the model `name` before it is fine-tuned, if one of its operations has no forward derivative."""
    trained = {path: weight for path, weight in model.named_parameters() if weight.requires_grad}
    steps = {path: torch.zeros_like(weight)[None] for path, weight in trained.items()}
    with trying(f"{name} cannot be the Laplace teacher", "Choose another --teacher-model, or use --teacher labels."):
        linearised(model.eval(), steps, batch)


@enough_memory(SUBJECT, LESS_MEMORY)
def _pushed(
    model: torch.nn.Module,
    steps: dict[str, torch.Tensor],
    pad_id: int,
    device: torch.device,
    splitter: Splitter,
    batch: Tokens,
) -> Answered:
    def answered(part: slice) -> np.ndarray:
        logits, shifts = linearised(model, steps, model_inputs(batch[part], pad_id, device))
        return torch.cat([logits[:, None], shifts], 1).cpu().numpy()

    start = time.perf_counter()
    answers = np.concatenate(list(splitter.map(answered, len(batch), max(map(len, batch)))))
    return answers, (time.perf_counter() - start) / len(answers)


def _members(centre: np.ndarray, shifts: np.ndarray) -> Opinions:
    log_probs = log_softmax(centre + np.concatenate([shifts, -shifts], axis=1), axis=2)
    return Opinions(log_probs, np.ones(log_probs.shape[:2]))


def draw(model: torch.nn.Module, posterior: dict[str, Block], seed: int, count: int = DRAWS) -> dict[str, torch.Tensor]:
    """Steps away from each trained weight, `[count, out, in]`."""
    random = torch.Generator().manual_seed(seed + 1)  # The curvature's sketch has used `seed`.
    return {
        name: block.colour(torch.randn(count, *model.get_parameter(name).shape, generator=random).double()).float()
        for name, block in posterior.items()
    }


@torch.no_grad()
def linearised(
    model: torch.nn.Module, steps: dict[str, torch.Tensor], batch: tuple[torch.Tensor, ...]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits `[rows, classes]`, computed once, and what each step adds to them, `[rows, steps, classes]`."""
    weights = {name: model.get_parameter(name).detach() for name in steps}

    def push(step: dict[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return torch.func.jvp(lambda at: torch.func.functional_call(model, at, batch), (weights,), (step,))

    with unfused_attention(model, batch[0].device):
        logits, shifts = torch.func.vmap(push)(steps)
    return logits[0], shifts.transpose(0, 1)


def unfused_attention(model: torch.nn.Module, device: torch.device) -> AbstractContextManager[object]:
    """The fused kernels have no forward derivative. On Apple's GPU, even torch's plain backend is such a kernel."""
    return _eager_attention(model) if device.type == "mps" else sdpa_kernel(SDPBackend.MATH)


@contextmanager
def _eager_attention(model: torch.nn.Module) -> Iterator[None]:
    """The former attention comes back afterwards, because the student may go on from this model and be exported."""
    networks = [part for part in model.modules() if isinstance(part, transformers.PreTrainedModel)]
    former = [network.config._attn_implementation for network in networks]
    try:
        for network in networks:
            network.set_attn_implementation("eager")
        yield
    finally:
        for network, implementation in zip(networks, former, strict=True):
            network.set_attn_implementation(implementation)
