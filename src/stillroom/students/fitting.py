"""Training a student on tokenised rows, and running it over them."""

import math
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from stillroom.data.targets import Targets
from stillroom.modeling.acceleration import accelerated
from stillroom.modeling.batches import Inputs, Tokens, model_inputs, shuffled_batches, sorted_batches
from stillroom.modeling.devices import Hardware
from stillroom.modeling.memory import Splitter, enough_memory
from stillroom.modeling.training import History, Schedule, train
from stillroom.students.networks import Outputs, Student
from stillroom.students.settings import TrainingSettings
from stillroom.trust.calibration import fit_temperature

USUAL_EPOCHS = 2
FEWEST_STEPS = 120  # A small table is passed over more often, to reach this many.
MOST_EPOCHS = 12
LEARNING_RATE = 1e-3
CHECKS = 5
SUBJECT = "the model, even on one text at a time"
LESS_MEMORY = "lower --training.max-tokens, choose a smaller model"


def schedule_for(rows: int, settings: TrainingSettings) -> Schedule:
    per_epoch = math.ceil(rows / settings.batch_size)
    usual = max(USUAL_EPOCHS * per_epoch, min(FEWEST_STEPS, MOST_EPOCHS * per_epoch))
    steps = math.ceil(settings.epochs * per_epoch) if settings.epochs else usual
    rate = settings.learning_rate or LEARNING_RATE
    return Schedule(steps=steps, learning_rate=rate, check_every=math.ceil(steps / CHECKS))


@enough_memory(SUBJECT, LESS_MEMORY)
def fit_student(
    student: Student,
    hardware: Hardware,
    training: tuple[Tokens, Targets],
    held_out: tuple[Tokens, Targets],
    settings: TrainingSettings,
    seed: int,
    checkpoint: Path,
) -> History:
    """Dropout stays off: it costs a CPU much time, and a step must depend on its number alone to be resumed."""
    tokens, targets = training
    lengths = np.array([len(row) for row in tokens])
    per_epoch = math.ceil(len(tokens) / settings.batch_size)
    splitter = Splitter(student.tokens_at_once)

    @lru_cache(1)
    def batches(epoch: int) -> list[np.ndarray]:
        return shuffled_batches(lengths, settings.batch_size, np.random.default_rng([seed, epoch]))

    def loss_at(step: int) -> torch.Tensor:
        rows = batches(step // per_epoch)[step % per_epoch]
        inputs = model_inputs([tokens[row] for row in rows], student.pad_id, hardware.device)
        loss = backpropagate(student, hardware, inputs, targets[rows], step, splitter)
        return loss.requires_grad_()  # The gradients are in place, so the loop's own backward pass adds nothing.

    def held_out_loss() -> float:
        # Overconfidence alone is no reason to stop, because calibration will remove it.
        outputs = _run(student, hardware, held_out[0])
        temperature = fit_temperature(outputs.logits.numpy(), held_out[1].mean, targets.link)
        return student.head.loss(outputs.logits / temperature, None, held_out[1]).item()

    with accelerated(student, hardware.dtype):
        return train(student.eval(), loss_at, held_out_loss, schedule_for(len(tokens), settings), checkpoint)


def backpropagate(
    student: Student, hardware: Hardware, inputs: Inputs, targets: Targets, step: int, splitter: Splitter
) -> torch.Tensor:
    """Set the weights' gradients to those of one batch, in micro-batches if memory is short. Give the batch's loss."""
    ids, mask = inputs
    weights = [weight for weight in student.parameters() if weight.requires_grad]

    def micro_batch(part: slice) -> tuple[torch.Tensor, list[torch.Tensor | None]]:
        for weight in weights:
            weight.grad = None  # A backward pass that ran out of memory may have left some.
        rows = np.arange(len(ids))[part]
        with hardware.autocast():
            loss = student.loss(ids[part], mask[part], targets[rows], step, targets) * (len(rows) / len(ids))
        loss.backward()
        return loss.detach(), [weight.grad for weight in weights]

    losses = []
    totals: dict[int, torch.Tensor] = {}
    for loss, gradients in splitter.map(micro_batch, len(ids), ids.shape[1]):
        losses.append(loss)
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                totals[index] = totals[index].add_(gradient) if index in totals else gradient

    for index, weight in enumerate(weights):
        weight.grad = totals.get(index)
    return torch.stack(losses).sum()


@enough_memory(SUBJECT, LESS_MEMORY)
def run_student(
    student: Student, hardware: Hardware, tokens: Tokens, title: str | None = "Reading the rows"
) -> Outputs:
    with accelerated(student, hardware.dtype):
        return _run(student.eval(), hardware, tokens, title)


@torch.no_grad()
def _run(student: Student, hardware: Hardware, tokens: Tokens, title: str | None = None) -> Outputs:
    def outputs(inputs: Inputs, part: slice) -> Outputs:
        with hardware.autocast():
            return student(*(tensor[part] for tensor in inputs))

    splitter = Splitter(student.tokens_at_once)
    order = []
    parts: list[Outputs] = []
    for rows, inputs in sorted_batches(tokens, student.pad_id, hardware, title):
        parts += splitter.map(partial(outputs, inputs), len(rows), inputs[0].shape[1])
        order.append(rows)
    restored = np.concatenate(order).argsort()
    return Outputs(*(torch.cat(part).cpu()[restored] for part in zip(*parts, strict=True) if part[0] is not None))
