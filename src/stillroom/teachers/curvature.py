"""A Gaussian posterior over the trained linear layers of a classifier: the Laplace approximation, Kronecker-factored.

A layer's curvature is taken as `G ⊗ A`: the second moments of the gradients at its outputs and of its inputs, with each
token as a sample (KFAC-expand). Memory and time grow with a layer's width, not with its square or with the classes.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq

from stillroom.modeling.memory import Splitter

FACTOR_RANK = 128
EXACT_CLASSES = 3  # Up to here a backward pass for each class is affordable.
LOG_PRIOR_RANGE = (-12.0, 20.0)


@dataclass(frozen=True)
class Factor:
    """A symmetric matrix as its leading eigenvectors, and one eigenvalue for all other directions."""

    vectors: torch.Tensor
    values: torch.Tensor
    """That shared eigenvalue, and then those of the vectors."""

    @property
    def multiplicities(self) -> torch.Tensor:
        size, rank = self.vectors.shape
        return torch.tensor([size - rank] + [1] * rank)


@dataclass(frozen=True)
class Block:
    """One layer's posterior, whose precision is `outputs ⊗ inputs + prior · I`."""

    outputs: Factor
    inputs: Factor
    prior: float

    def colour(self, noise: torch.Tensor) -> torch.Tensor:
        """Multiply matrices `[..., out, in]` by the root of the covariance, which makes standard normals into draws."""
        left = self.outputs.vectors
        right = self.inputs.vectors
        scales = (torch.outer(self.outputs.values, self.inputs.values) + self.prior).rsqrt()
        rest = scales[0, 0]
        by_left = scales[1:, :1]
        by_right = scales[:1, 1:]

        # Scale all as if outside both spans, then correct within each span, and then where the two meet.
        both = (scales[1:, 1:] - by_left - by_right + rest) * (left.T @ noise @ right)
        result = rest * noise + left @ ((by_left - rest) * (left.T @ noise) + both @ right.T)
        return result + ((by_right - rest) * (noise @ right)) @ right.T


def fit_posterior(
    model: torch.nn.Module, batches: Iterable[tuple[torch.Tensor, ...]], share: float, seed: int
) -> dict[str, Block]:
    """A block for each trained weight matrix, by name. `model(*batch)` gives logits, for `share` of the training rows.

    Each block has its own prior precision, as adapters and a head differ in size by orders of magnitude.
    """
    random = torch.Generator().manual_seed(seed)
    layers = {
        f"{name}.weight": layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer.weight.requires_grad
    }
    sketches = {
        name: [_Sketch(size, random, layer.weight.device) for size in layer.weight.shape]
        for name, layer in layers.items()
    }

    def sketched(
        batch: tuple[torch.Tensor, ...], signs: Callable[[int], torch.Tensor], part: slice
    ) -> dict[str, list[_Sketch]]:
        """Give copies of the sketches with these rows added, so that rows that run out of memory add nothing."""
        updated = {name: [copy.copy(sketch) for sketch in pair] for name, pair in sketches.items()}
        logits, calls = _recorded(model, layers, tuple(tensor[part] for tensor in batch))
        outputs = [output for _, _, output in calls]
        for probe in _probes(logits.detach().softmax(1), signs(logits.shape[1])[:, part]):
            gradients = torch.autograd.grad(logits, outputs, probe, retain_graph=True, materialize_grads=True)
            for (name, inputs, _), gradient in zip(calls, gradients, strict=True):
                counts = gradient.ne(0).any(-1)  # Padding does not, nor any token that cannot reach the logits.
                updated[name][0].add(gradient[counts])
                updated[name][1].add(inputs[counts])
        return updated

    splitter = Splitter()
    for batch in batches:
        rows, width = batch[0].shape[:2]
        signs = cache(partial(_signs, random, rows))  # They are drawn once a batch, however it is split.
        for updated in splitter.map(partial(sketched, batch, signs), rows, width):
            sketches.update(updated)

    posterior = {}
    for name, (outputs_sketch, inputs_sketch) in sketches.items():
        factors = outputs_sketch.factor(1 / share), inputs_sketch.factor(1 / max(inputs_sketch.count, 1))
        posterior[name] = Block(*factors, _likeliest_prior(*factors, layers[name].weight.square().sum().item()))
    return posterior


def _recorded(
    model: torch.nn.Module, layers: dict[str, torch.nn.Linear], batch: tuple[torch.Tensor, ...]
) -> tuple[torch.Tensor, list[tuple[str, torch.Tensor, torch.Tensor]]]:
    """Give the logits and, for each call of one of the `layers`, its name, its input and its output."""
    calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

    def record(name: str, layer: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        calls.append((name, inputs[0].detach(), output))

    hooks = [layer.register_forward_hook(partial(record, name)) for name, layer in layers.items()]
    try:
        return model(*batch), calls
    finally:
        for hook in hooks:
            hook.remove()


def _signs(random: torch.Generator, rows: int, classes: int) -> torch.Tensor:
    return 2.0 * torch.randint(2, (1, rows, classes), generator=random) - 1


def _probes(probabilities: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
    """Vectors whose outer products add up to the likelihood's Hessian `diag(p) − p pᵀ`: exactly, or on average.

    Random signs, unlike a sampled label, let every row count, however sure the model is of it.
    """
    classes = probabilities.shape[1]
    scaled = probabilities.sqrt() * (torch.eye(classes)[:, None] if classes <= EXACT_CLASSES else signs).to(
        probabilities
    )
    return scaled - probabilities * scaled.sum(2, keepdim=True)


class _Sketch:
    """`Σ x xᵀ` times a fixed thin matrix, from which Nyström's method recovers its leading part in one pass."""

    def __init__(self, size: int, random: torch.Generator, device: torch.device) -> None:
        self.basis = torch.linalg.qr(torch.randn(size, min(size, FACTOR_RANK), generator=random)).Q.to(device)
        self.product = torch.zeros_like(self.basis)
        self.trace = self.basis.new_zeros(())
        self.count = 0

    def add(self, vectors: torch.Tensor) -> None:
        """No tensor changes in place, so a shallow copy of a sketch is independent of it."""
        self.product = self.product.addmm(vectors.T, vectors @ self.basis)
        self.trace = self.trace + vectors.square().sum()
        self.count += len(vectors)

    def factor(self, scale: float) -> Factor:
        basis = self.basis.cpu().double()
        product = scale * self.product.cpu().double()
        size, rank = basis.shape
        inner = basis.T @ product
        values, vectors = torch.linalg.eigh((inner + inner.T) / 2)
        if size == rank:
            return Factor(basis @ vectors, torch.cat([torch.zeros(1), values.clamp(min=0)]))

        roots = torch.where(values > 1e-6 * values[-1].abs(), values.rsqrt(), 0)
        vectors, singular, _ = torch.linalg.svd(product @ vectors * roots, full_matrices=False)
        # What the sketch missed of the trace is spread over the other directions.
        missed = (scale * self.trace.item() - singular.square().sum()).clamp(min=0) / (size - rank)
        return Factor(vectors, torch.cat([missed[None], singular.square()]))


def _likeliest_prior(outputs: Factor, inputs: Factor, squared_norm: float) -> float:
    """The marginal likelihood peaks where `prior · ‖θ‖²` equals the number of directions that the data decide."""
    values = torch.outer(outputs.values, inputs.values).numpy()
    counts = torch.outer(outputs.multiplicities, inputs.multiplicities).numpy()

    def slope(log_prior: float) -> float:
        return float((counts * values / (values + np.exp(log_prior))).sum() - np.exp(log_prior) * squared_norm)

    low, high = LOG_PRIOR_RANGE
    if slope(low) <= 0 or slope(high) >= 0:  # The layer reaches no logit, or never moved from zero.
        return float(np.exp(high))
    return float(np.exp(brentq(slope, low, high)))
