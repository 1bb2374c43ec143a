"""`train-diffusion`: from a table of texts to a continuous model.

The loss is the cross-entropy of the clean tokens, at every noise level (arXiv 2211.15089). PLAID's own, the variational
bound, reaches the logits only through a 16-wide mean, which is little to learn from in an hour on a CPU.
"""

import math
import shutil
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from stillroom.core.errors import StillroomError, writing
from stillroom.core.hashing import fingerprint, text_hashes
from stillroom.core.progress import counted, notice, warn
from stillroom.core.run_folder import CHECKPOINTS, MODEL, RunFolder
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.reading import Source, read_table, source_name
from stillroom.generation.continuous import corpus, folder
from stillroom.generation.continuous.network import SCHEDULE_KNOTS, Denoiser, Shape, signal_and_noise
from stillroom.generation.settings import DiffusionSettings
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.training import Schedule, train

FEWEST_TEXTS, HELD_OUT_ROWS, CHECKS = 20, 128, 8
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


@enough_memory("this training", "lower --batch-size")
def train_diffusion(table: Source, out: Path, settings: DiffusionSettings) -> dict[str, Any]:
    preset, hardware = _preset(settings), choose_hardware(settings.device)
    texts = _texts(table, settings)
    _claim(out)

    tokenizer = corpus.learn_tokenizer(texts, preset.shape.vocabulary)
    shape, aside = replace(preset.shape, vocabulary=tokenizer.get_vocab_size()), min(HELD_OUT_ROWS, len(texts) // 10)
    held_out, rows = (corpus.token_rows(part, tokenizer, shape.length) for part in (texts[:aside], texts[aside:]))
    held_out = held_out[np.random.default_rng(0).permutation(len(held_out))[:HELD_OUT_ROWS]]
    network = _untrained(shape, rows, settings.seed).to(hardware.device)
    weights, passes = (
        sum(weight.numel() for weight in network.parameters()),
        preset.steps * preset.batch_size / len(rows),
    )
    notice(f"Training {weights:,} weights on {counted(len(rows), 'passage')}, {passes:.1f} times over.")

    @lru_cache(2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([settings.seed, epoch]).permutation(len(rows))

    def loss_at(step: int) -> torch.Tensor:
        turns = (divmod(turn, len(rows)) for turn in range(step * preset.batch_size, (step + 1) * preset.batch_size))
        batch, luck = rows[[order(epoch)[at] for epoch, at in turns]], np.random.default_rng([settings.seed, step, 1])
        clarity = luck.permutation(len(batch)) + luck.random()  # Spread evenly, which steadies the gradient.
        return denoising_loss(network, hardware, batch, clarity / len(batch), luck, len(batch) // 2)

    def held_out_loss(clarity: float | None = None) -> float:
        levels = np.linspace(0, 1, len(held_out)) if clarity is None else np.full(len(held_out), clarity)
        luck, parts = (
            np.random.default_rng(0),
            np.array_split(range(len(held_out)), -(-len(held_out) // preset.batch_size)),
        )
        with torch.no_grad():
            losses = [
                denoising_loss(network, hardware, held_out[part], levels[part], luck, len(part)) for part in parts
            ]
        return torch.stack(losses).mean().item()

    untrained = held_out_loss()
    schedule = Schedule(
        steps=preset.steps, learning_rate=preset.learning_rate, check_every=math.ceil(preset.steps / CHECKS)
    )
    checkpoint = out / CHECKPOINTS / f"{fingerprint(preset, settings.seed, rows, held_out)[:16]}.pt"
    if not checkpoint.exists() and any(checkpoint.parent.glob("*.pt")):
        warn(f"The stopped run in {out} had other texts or settings, so this one starts afresh and will replace it.")
    history = train(network, loss_at, held_out_loss, schedule, checkpoint)

    network.schedule = fitted_schedule([held_out_loss(level) for level in np.linspace(0, 1, MEASURED_LEVELS)])
    folder.save(network.cpu(), tokenizer, out / MODEL)
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return {
        "weights": weights,
        "passages": len(rows),
        "steps": history.step,
        "loss": history.best[1],
        "untrained_loss": untrained,
    }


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


def _texts(table: Source, settings: DiffusionSettings) -> list[str]:
    """The distinct texts, in a seeded order that does not depend on the file's."""
    frame, name = read_table(table, settings), source_name(table)
    texts = sorted(set(joined_texts(frame, choose_text_columns(frame, settings, name))) - {""})
    if len(texts) < FEWEST_TEXTS:
        raise StillroomError(f"{name} has {counted(len(texts), 'distinct text')}. Give at least {FEWEST_TEXTS}.")
    return [texts[index] for index in text_hashes(texts, settings.seed).argsort(stable=True)]


def _claim(out: Path) -> None:
    with writing(out):
        if (out / MODEL).exists():
            raise StillroomError(f"{out} already holds a model. Give --out another folder, or delete {out / MODEL}.")
    RunFolder(out).claim()


def _untrained(shape: Shape, rows: np.ndarray, seed: int) -> Denoiser:
    """It starts as the best denoiser that ignores context."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        network = Denoiser(shape)
        counts = torch.as_tensor(np.bincount(rows.ravel(), minlength=shape.vocabulary) + 0.5)
        network.readout.bias.copy_((counts / counts.sum()).log())
    return network
