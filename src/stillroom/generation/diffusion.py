"""`train-diffusion`: from a table of texts to a model that `generate` can steer."""

import shutil
from pathlib import Path
from typing import Any

from stillroom.core.errors import StillroomError, writing
from stillroom.core.hashing import text_hashes
from stillroom.core.progress import counted, warn
from stillroom.core.run_folder import RunFolder
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.reading import Source, read_table, source_name
from stillroom.generation.continuous.training import ContinuousTraining
from stillroom.generation.masked_training import MaskedTraining
from stillroom.generation.settings import DiffusionSettings
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.training import train

FEWEST_TEXTS = 20
HELD_OUT_TEXTS = 128


@enough_memory("this training", "lower --batch-size")
def train_diffusion(table: Source, out: Path, settings: DiffusionSettings) -> dict[str, Any]:
    hardware = choose_hardware(settings.device)
    texts = _texts(table, settings)
    aside = min(HELD_OUT_TEXTS, len(texts) // 10)
    folder = _claimed(out)

    kind = MaskedTraining if settings.base else ContinuousTraining
    training = kind(texts[aside:], texts[:aside], settings, hardware)
    untrained_loss = training.held_out_loss()
    checkpoint = folder.work / f"{training.fingerprint[:16]}.pt"
    if not checkpoint.exists() and any(folder.work.glob("*.pt")):
        warn(f"The stopped run in {out} had other texts or settings, so this one starts afresh and will replace it.")
    history = train(training.network, training.loss_at, training.held_out_loss, training.schedule, checkpoint)

    training.save(folder.model)
    shutil.rmtree(folder.work, ignore_errors=True)
    return {
        "weights": sum(weight.numel() for weight in training.network.parameters()),
        "passages": len(training.rows),
        "steps": history.step,
        "loss": history.best[1],
        "untrained_loss": untrained_loss,
    }


def _texts(table: Source, settings: DiffusionSettings) -> list[str]:
    """Give the distinct texts, in a seeded order that does not depend on the file's."""
    frame = read_table(table, settings)
    name = source_name(table)
    texts = sorted(set(joined_texts(frame, choose_text_columns(frame, settings, name))) - {""})
    if len(texts) < FEWEST_TEXTS:
        raise StillroomError(f"{name} has {counted(len(texts), 'distinct text')}. Give at least {FEWEST_TEXTS}.")
    return [texts[index] for index in text_hashes(texts, settings.seed).argsort(stable=True)]


def _claimed(out: Path) -> RunFolder:
    folder = RunFolder(out)
    with writing(out):
        if folder.model.exists():
            raise StillroomError(f"{out} already holds a model. Give --out another folder, or delete {folder.model}.")
    folder.claim()
    return folder
