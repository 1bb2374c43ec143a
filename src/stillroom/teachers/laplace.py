"""Laplace-LoRA (arXiv 2308.13111): members are draws of a fine-tuned model's weights, run through its linearisation.

A draw's logits are `f + J δ`. One Jacobian-vector product gives `J δ` for all classes at once, and `f − J δ` is a
second member for nothing.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from scipy.special import log_softmax
from torch.nn.attention import SDPBackend, sdpa_kernel

from stillroom.core.batching import length_batches, padded
from stillroom.core.cluster import Workers
from stillroom.core.hashing import fingerprint
from stillroom.core.metrics import Scored
from stillroom.core.progress import progress
from stillroom.data.opinions import Opinions
from stillroom.llm import cache
from stillroom.modeling.acceleration import accelerate, accelerated
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.teachers.curvature import Block, fit_posterior

DRAWS = 8
CURVATURE_ROWS = 3000
WIDTHS = 2 ** -np.arange(0, 12.1, 0.5)
TOLERATED_LOSS = 1.05
PART = 32  # Batches for one worker.

Tokens = Sequence[Sequence[int]]
Part = list[tuple[np.ndarray, np.ndarray]]  # Each batch's token ids and mask.
Answered = tuple[np.ndarray, float]  # A batch's logits and their shifts, and the seconds that a row took.


class LaplaceTeacher:
    """`model(input_ids, attention_mask)` gives logits, and was trained on the rows `training`, in a random order.

    It runs in float32 on any hardware. Its answers fit only these weights, so they are kept in a file of the run's own.
    With `on_ray`, Ray's workers give them: it builds a copy of the model, and names the device for that.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        hardware: Hardware,
        tokenize: Callable[[Sequence[str]], Tokens],
        pad_id: int,
        training: Sequence[str],
        seed: int,
        answers: Path,
        on_ray: tuple[Callable[[], torch.nn.Module], str] | None = None,
    ) -> None:
        self.model, self.hardware, self.tokenize, self.pad_id = model.eval(), hardware, tokenize, pad_id
        self.training, self.seed, self.answers, self.on_ray = training, seed, answers, on_ray
        trained = [weight.detach().cpu().numpy() for weight in model.parameters() if weight.requires_grad]
        self.identity = fingerprint(seed, *trained)
        self.width = 1.0

    @cached_property
    def draws(self) -> dict[str, torch.Tensor]:
        sample = self.tokenize(self.training[:CURVATURE_ROWS])
        posterior = fit_posterior(self.model, self._measured(sample), len(sample) / len(self.training), self.seed)
        return draw(self.model, posterior, self.seed)

    def narrow(self, texts: Sequence[str], truth: np.ndarray) -> None:
        """Keep the draws as wide as held-out labels allow: their likelihood may fall only a little below its best.

        A model that fits its labels has almost no curvature, so the approximation leaves most directions at the prior.
        Unscaled, its draws are so wide that their mean loses much of the model's accuracy.
        """
        centre, shifts, _ = self._linearised(texts)
        means = (_members(centre, width * shifts).mean() for width in WIDTHS)
        losses = np.array([Scored.of(mean, truth).nll.mean() for mean in means])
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
        batches = length_batches([len(row) for row in tokens], self.hardware.batch_tokens // 4)
        parts = [batches[start : start + PART] for start in range(0, len(batches), PART)]
        work = ([padded([tokens[row] for row in rows], self.pad_id) for rows in part] for part in parts)

        with accelerated(self.model, torch.float32):
            answered = chain.from_iterable(self._push(work))
            with progress("Asking the teacher", sum(map(len, tokens))) as advance:
                for rows, (answers, each) in zip(batches, answered, strict=True):
                    cache.remember([keys[row] for row in rows], answers, each, self.answers)
                    advance(sum(len(tokens[row]) for row in rows))

    @cached_property
    def _push(self) -> Callable[[Iterable[Part]], Iterator[list[Answered]]]:
        draws = self.draws
        if self.on_ray is None:
            return partial(map, partial(_pushed, self.model, draws, self.hardware.device))
        replica, device = self.on_ray

        def on_a_worker() -> Callable[[Part], list[Answered]]:
            place = choose_hardware(device).device
            accelerate(model := replica().to(place), torch.float32)
            return partial(_pushed, model, draws, place)

        return Workers(on_a_worker, gpus=device != "cpu").map

    def _measured(self, tokens: Tokens) -> Iterator[tuple[torch.Tensor, ...]]:
        with progress("Measuring the curvature", sum(map(len, tokens))) as advance:
            for rows in length_batches([len(row) for row in tokens], self.hardware.batch_tokens):
                ids, mask = padded([tokens[row] for row in rows], self.pad_id)
                yield tuple(torch.as_tensor(part, device=self.hardware.device) for part in (ids, mask))
                advance(mask.sum())


def _pushed(model: torch.nn.Module, draws: dict[str, torch.Tensor], device: torch.device, part: Part) -> list[Answered]:
    steps, answered = {name: step.to(device) for name, step in draws.items()}, []
    for arrays in part:
        start = time.perf_counter()
        logits, shifts = linearised(model, steps, tuple(torch.as_tensor(one, device=device) for one in arrays))
        answers = torch.cat([logits[:, None], shifts], 1).cpu().numpy()
        answered.append((answers, (time.perf_counter() - start) / len(answers)))
    return answered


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

    with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no forward derivative.
        logits, shifts = torch.func.vmap(push)(steps)
    return logits[0], shifts.transpose(0, 1)
