"""The arms, the sizes and the comparisons."""

from dataclasses import dataclass
from itertools import pairwise, product

from stillroom.students.settings import ENCODER
from studies.comparisons import Comparison, Side
from studies.runner import Cell

TASKS = ("sst2", "trec", "banking77")
ARMS = ("labels", "distilled", "unlabelled")
BLOCKS = (3, 6, 9)
BUDGETS = (0, *BLOCKS)


@dataclass(frozen=True)
class Scale:
    student: str = ENCODER
    labelled: int = 1000
    unlabelled: int = 3000
    tuning: int = 200
    test: int = 1000
    epochs: float | None = None
    steps: int = 300
    """Every arm trains each stage for this many, on batches of one size."""
    seeds: int = 4


SCALES = {
    "cpu": Scale(),
    "paper": Scale(labelled=2000, unlabelled=20_000, test=5000, steps=900, seeds=10),
    "smoke": Scale(labelled=16, unlabelled=8, tuning=8, test=12, epochs=1, steps=2, seeds=2),
}


def cells(scale: Scale) -> list[Cell]:
    return [Cell(*each) for each in product(TASKS, ARMS, range(scale.seeds))]


def comparisons(scale: Scale) -> list[Comparison]:
    return [
        Comparison(f"{task}: {later} − {earlier}", Side(task, later, str(budget)), Side(task, earlier, str(budget)))
        for task, (earlier, later), budget in product(TASKS, pairwise(ARMS), BUDGETS)
    ]
