"""One model: trained under an arm's objective, and scored at each budget."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

import stillroom as sr
from stillroom.elastic.config import Objective
from stillroom.modeling.devices import Hardware
from stillroom.modeling.training import Schedule, train
from studies.budgets.design import ALONE, LONG, PLACED
from studies.budgets.tasks import PADDING, Split, splits, trivial
from studies.runner import Bench, Cell, Result


def run(bench: Bench, cell: Cell) -> Result:
    task, hardware = bench.scale.tasks[cell.task], bench.hardware
    parts = splits(bench.data, cell.task, task)
    rows = parts["train"]
    full = sr.ElasticConfig.preset(
        bench.scale.preset,
        length=task.length,
        vocabulary=1 + max(int(part.tokens.max()) for part in parts.values()),
        classes=None if rows.labels is None else 1 + int(rows.labels.max()),
        positions=cell.task in (PLACED, LONG),
    )
    alone = next((budget for budget, arm in ALONE.items() if arm == cell.arm), None)
    trained_as, as_many, _ = cell.arm.partition("-as-many")
    config, objective = (
        replace(full, channels=alone or full.channels),
        cast(Objective, "fixed" if alone else trained_as),
    )
    steps = max(
        1, round(task.steps * full.flops(full.channels) / step_cost(config, "distilled" if as_many else objective))
    )

    torch.manual_seed(cell.seed)
    model = sr.ElasticSSM(config).to(hardware.device)
    random = np.random.default_rng(cell.seed)
    epochs = -(-steps * task.batch_size // len(rows.tokens))
    order = np.concatenate([random.permutation(len(rows.tokens)) for _ in range(epochs)])

    def loss_at(step: int) -> torch.Tensor:
        batch = rows[order[step * task.batch_size :][: task.batch_size]]
        budget = None if alone else int(np.random.default_rng([cell.seed, step]).choice(config.budgets))
        labels = None if batch.labels is None else torch.as_tensor(batch.labels, device=hardware.device)
        tokens, mask = _inputs(batch, hardware)
        with hardware.autocast():
            return model.loss(tokens, labels, mask, objective=objective, budget=budget)

    schedule = Schedule(steps=steps, learning_rate=task.learning_rate, check_every=steps, patience=None)
    train(model, loss_at, lambda: 0.0, schedule, bench.scratch(cell) / "checkpoint.pt")

    result = {"steps": np.array(steps)}
    for name in ("validation",) if cell.task == LONG else ("validation", "test"):
        part = parts[name]
        truth = part.tokens[:, 1:] if part.labels is None else part.labels[:, None]
        said = {k: _predicted(model, part, k, hardware) for k in (config.budgets if config == full else [alone])}
        for budget, answers in said.items():
            result[f"{name}@{budget}"] = (answers == truth).mean(1, dtype=np.float32)
        result[f"{name} disagreement"] = np.mean([one != said[config.channels] for one in said.values()], (0, 2))
    return result | {"trivial": trivial(cell.task, rows, parts["test"])}


def step_cost(config: sr.ElasticConfig, objective: Objective) -> float:
    """The mean over the budgets that may be drawn. An anchored step that draws the full one runs it once."""
    full = config.flops(config.channels)
    if objective == "fixed":
        return full
    anchor = 0 if objective == "dropout" else full
    return float(np.mean([full if k == config.channels else config.flops(k) + anchor for k in config.budgets]))


@torch.no_grad()
def _predicted(model: sr.ElasticSSM, part: Split, budget: int, hardware: Hardware) -> np.ndarray:
    """`[rows, predictions]`: one class, or every next token."""
    size, said = max(1, 4 * hardware.batch_tokens // part.tokens.shape[1]), []
    for start in range(0, len(part.tokens), size):
        with hardware.autocast():
            answers = model(*_inputs(part[start : start + size], hardware), budget=budget).argmax(-1)
        said.append(answers[:, :-1] if part.labels is None else answers[:, None])
    return torch.cat(said).cpu().numpy()


def _inputs(rows: Split, hardware: Hardware) -> tuple[torch.Tensor, torch.Tensor | None]:
    tokens = torch.as_tensor(rows.tokens, device=hardware.device)
    return tokens, tokens != PADDING if (rows.tokens == PADDING).any() else None
