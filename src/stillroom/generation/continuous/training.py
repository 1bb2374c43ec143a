"""Training a continuous model from nothing.

The loss is the cross-entropy of the clean tokens, at every noise level (arXiv 2211.15089). PLAID's own, the variational
bound, reaches the logits only through a 16-wide mean, which is little to learn from in an hour on a CPU.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice
from stillroom.generation.continuous import corpus, folder
from stillroom.generation.continuous.network import SCHEDULE_KNOTS, Denoiser, Shape, signal_and_noise
from stillroom.generation.settings import DiffusionSettings
from stillroom.modeling.devices import Hardware
from stillroom.modeling.training import Schedule

HELD_OUT_ROWS = 128
CHECKS = 8
# The range of α/σ, in which training draws evenly.
FAINTEST, CLEAREST = 0.05, 7.5
MEASURED_LEVELS = 16


@dataclass(frozen=True)
class Preset:
    shape: Shape
    steps: int
    batch_size: int
    learning_rate: float


PRESETS = {
    "cpu": Preset(Shape(vocabulary=4096, width=128, blocks=4, heads=4, length=64), 8000, 16, 3e-3),
    "small": Preset(Shape(vocabulary=32768, width=384, blocks=16, heads=6, length=256), 100_000, 64, 1e-3),
    "large": Preset(Shape(vocabulary=32768, width=2048, blocks=24, heads=32, length=256), 1_000_000, 32, 2e-4),
}


class ContinuousTraining:
    def __init__(self, texts: list[str], held_out: list[str], settings: DiffusionSettings, hardware: Hardware) -> None:
        preset = _preset(settings)
        self.hardware = hardware
        self.seed = settings.seed
        self.batch_size = preset.batch_size
        self.schedule = Schedule(
            steps=preset.steps, learning_rate=preset.learning_rate, check_every=math.ceil(preset.steps / CHECKS)
        )

        self.tokenizer = corpus.learn_tokenizer(held_out + texts, preset.shape.vocabulary)
        shape = replace(preset.shape, vocabulary=self.tokenizer.get_vocab_size())
        self.rows = corpus.token_rows(texts, self.tokenizer, shape.length)
        unseen = corpus.token_rows(held_out, self.tokenizer, shape.length)
        self.held_out = unseen[np.random.default_rng(0).permutation(len(unseen))[:HELD_OUT_ROWS]]
        self.fingerprint = fingerprint(preset, self.seed, self.rows, self.held_out)
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([self.seed, epoch]).permutation(len(self.rows)))

        self.network = _untrained(shape, self.rows, self.seed).to(hardware.device)
        passes = preset.steps * preset.batch_size / len(self.rows)
        notice(f"Training from nothing on {counted(len(self.rows), 'passage')}, {passes:.1f} times over.")

    def loss_at(self, step: int) -> torch.Tensor:
        size = self.batch_size
        turns = (divmod(turn, len(self.rows)) for turn in range(step * size, (step + 1) * size))
        batch = self.rows[[self._order(epoch)[at] for epoch, at in turns]]
        luck = np.random.default_rng([self.seed, step, 1])
        clarity = luck.permutation(size) + luck.random()  # Spread evenly, which steadies the gradient.
        return denoising_loss(self.network, self.hardware, batch, clarity / size, luck, size // 2)

    @torch.no_grad()
    def held_out_loss(self, clarity: float | None = None) -> float:
        """Give the loss at one clarity, or else over all of them."""
        rows = self.held_out
        levels = np.linspace(0, 1, len(rows)) if clarity is None else np.full(len(rows), clarity)
        luck = np.random.default_rng(0)
        parts = np.array_split(range(len(rows)), math.ceil(len(rows) / self.batch_size))
        losses = [
            denoising_loss(self.network, self.hardware, rows[part], levels[part], luck, len(part)) for part in parts
        ]
        return torch.stack(losses).mean().item()

    def save(self, path: Path) -> None:
        levels = np.linspace(0, 1, MEASURED_LEVELS)
        self.network.schedule = fitted_schedule([self.held_out_loss(level) for level in levels])
        folder.save(self.network.cpu(), self.tokenizer, path)


def denoising_loss(
    network: Denoiser,
    hardware: Hardware,
    rows: np.ndarray,
    clarity: np.ndarray,
    luck: np.random.Generator,
    advised: int,
) -> torch.Tensor:
    """Nats a token. The first `advised` rows are shown the network's own first estimate, as all are when sampling."""
    tokens = torch.as_tensor(rows, device=hardware.device).long()
    gamma = _gamma(clarity).to(hardware.device)
    alpha, sigma = signal_and_noise(gamma[:, None, None])
    noise = torch.as_tensor(luck.standard_normal((*rows.shape, network.shape.embedding), np.float32))
    latent = alpha * torch.nn.functional.embedding(tokens, network.embeddings()) + sigma * noise.to(hardware.device)

    estimate = torch.zeros_like(latent)
    with torch.no_grad(), hardware.autocast():
        estimate[:advised] = network.estimate(network(latent[:advised], gamma[:advised], estimate[:advised]))
    with hardware.autocast():
        logits = network(latent, gamma, estimate)
    return cross_entropy(logits.flatten(0, 1), tokens.flatten())


def fitted_schedule(losses: list[float]) -> torch.Tensor:
    """Spend most of the sampling steps where the loss falls, which is where tokens are decided."""
    clarity, left = np.linspace(0, 1, len(losses)), np.minimum.accumulate(losses)
    done = 0.7 * (left[0] - left) / max(left[0] - left[-1], 1e-9) + 0.3 * clarity
    return _gamma(np.interp(np.linspace(done[-1], 0, SCHEDULE_KNOTS), done, clarity))


def _gamma(clarity: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(-2 * np.log(FAINTEST + (CLEAREST - FAINTEST) * clarity), dtype=torch.float32)


def _preset(settings: DiffusionSettings) -> Preset:
    preset = PRESETS[settings.preset]
    given = {name: value for name in ("steps", "batch_size", "learning_rate") if (value := getattr(settings, name))}
    return replace(preset, shape=replace(preset.shape, length=settings.length or preset.shape.length), **given)


def _untrained(shape: Shape, rows: np.ndarray, seed: int) -> Denoiser:
    """It starts as the best denoiser that ignores context."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        network = Denoiser(shape)
        counts = torch.as_tensor(np.bincount(rows.ravel(), minlength=shape.vocabulary) + 0.5)
        network.readout.bias.copy_((counts / counts.sum()).log())
    return network
