"""The arms, the sizes and the comparisons."""

from dataclasses import dataclass, replace
from itertools import pairwise

from stillroom.elastic.config import BUDGETS, Preset
from studies.comparisons import Comparison, Side
from studies.runner import Cell

CHAIN = ("truncated", "dropout", "anchored", "distilled")
ALONE = {2: "only-2", 8: "only-8", 32: "truncated"}  # The model that is trained at each of these budgets alone.
MAIN, PLACED = "mnist", "mnist-placed"
# A follow-up, for the default: training as long as the product's, and dropout with only as many steps as distilled.
LONG, FOLLOW_UP = "mnist-long", ("distilled", "dropout", "dropout-as-many")
MARGIN = 0.02


@dataclass(frozen=True)
class Task:
    length: int
    steps: int
    """At the full budget alone. Every other arm gets the steps that cost as much."""
    learning_rate: float
    batch_size: int = 16
    seeds: int = 3
    judged: int = 2000
    """Test rows. A quarter as many training rows are held out, for validation."""
    tokenizer: str | None = None


@dataclass(frozen=True)
class Scale:
    preset: Preset
    tasks: dict[str, Task]


_CPU = {
    MAIN: Task(196, 600, 0.015, seeds=5),
    "promoters": Task(251, 300, 0.015, judged=1200),
    "imdb": Task(192, 400, 0.008, judged=1000, tokenizer="sentence-transformers/all-MiniLM-L6-v2"),
    "listops": Task(64, 800, 0.008),
    "bytes": Task(256, 400, 0.015, batch_size=8, judged=200),
    PLACED: Task(196, 400, 0.015, judged=1600),
    LONG: Task(196, 3000, 0.015, judged=4000),
}
_PAPER = {
    MAIN: Task(784, 40_000, 1e-3, 32, 5, 5000),
    "promoters": Task(251, 20_000, 1e-3, 32, 3, 3471),
    "imdb": Task(4096, 40_000, 1e-3, 16, 3, 10_000),
    "listops": Task(2048, 60_000, 1e-3, 32, 3, 2000),
    "bytes": Task(4096, 20_000, 1e-3, 8, 3, 400),
    PLACED: Task(784, 40_000, 1e-3, 32, 3, 5000),
    LONG: Task(784, 300_000, 1e-3, 32, 3, 5000),
}
SCALES = {
    "cpu": Scale("tiny", _CPU),
    "paper": Scale("paper", _PAPER),
    "smoke": Scale("tiny", {name: replace(task, steps=2, seeds=2, judged=8) for name, task in _CPU.items()}),
}


def cells(scale: Scale) -> list[Cell]:
    def arms(task: str, seed: int) -> tuple[str, ...]:
        if task == LONG:
            return FOLLOW_UP
        return (*CHAIN, ALONE[2], ALONE[8]) if task != PLACED and seed < Task.seeds else CHAIN

    return [
        Cell(name, arm, seed)
        for name, task in scale.tasks.items()
        for seed in range(task.seeds)
        for arm in arms(name, seed)
    ]


def comparisons(scale: Scale) -> list[Comparison]:
    def side(task: str, arm: str, budget: int) -> Side:
        return Side(task, arm, f"test@{budget}")

    named = []
    for task in (task for task in scale.tasks if task != LONG):
        for earlier, later in pairwise(CHAIN):
            family = f"{task}: {later} − {earlier}"
            named += [Comparison(family, side(task, later, k), side(task, earlier, k)) for k in BUDGETS]

        # The claims of no difference: that the budget does not matter, and that one model is as good as several.
        distilled = {k: side(task, "distilled", k) for k in BUDGETS}
        named += [Comparison(f"{task}: flat", distilled[k], distilled[32], MARGIN) for k in BUDGETS[:-1]]
        if task != PLACED:
            named += [Comparison(f"{task}: alone", distilled[k], side(task, ALONE[k], k), MARGIN) for k in ALONE]
    return named
