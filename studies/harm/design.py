"""The arms, the sizes and the comparisons."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

from stillroom.pretraining.probes.puzzles import PUZZLES
from stillroom.pretraining.settings import Averaging, Packing
from studies.comparisons import Comparison, Side
from studies.runner import Cell

MAIN, OTHER_MODEL, OTHER_CORPUS = TASKS = "posts", "other-model", "other-corpus"
UNTOUCHED = "untouched"
GENERAL, ARC = "general bits_per_byte", "arc acc_norm"
HEADLINE = (GENERAL, "short bits_per_byte", "long bits_per_byte", ARC, "retrieval recall", "retrieval bits_per_byte")
RETRIEVAL = tuple(f"{name} {metric}" for name in PUZZLES for metric in ("recall", "bits_per_byte"))
MARGINS = {GENERAL: 0.01, ARC: 0.03}


@dataclass(frozen=True)
class Arm:
    texts: Literal["short", "long", "chopped"] = "short"
    """Chopped are the long texts, cut to the lengths of the short ones."""
    packing: Packing = "concatenate"
    averaging: Averaging = "token"
    small_steps: bool = False
    as_many_steps: bool = False
    """As arm B, and so fewer tokens."""


ORIGINAL = {"A": Arm("long"), "B": Arm(), "C": Arm(packing="none", averaging="document", small_steps=True)}
# Each differs from B in one thing. C is isolated, by-document and small-steps together.
VARIED = {
    "content": Arm("chopped"),
    "isolated": Arm(packing="best-fit"),
    "by-document": Arm(averaging="document"),
    "small-steps": Arm(small_steps=True),
    "small-steps-as-many": Arm(small_steps=True, as_many_steps=True),
}
ARMS = ORIGINAL | VARIED


@dataclass(frozen=True)
class Scale:
    models: tuple[str, str] = ("HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m")
    """For the main task, and for the other two."""
    tokens: int = 6144
    steps: tuple[int, int] = (1024, 64)
    """Tokens in a large step and in a small one."""
    learning_rate: float | None = None
    length: int = 256
    texts: int = 20
    """Of each kind, for bits per byte."""
    questions: int = 100
    puzzles: int = 2
    """Of each retrieval task. Only the main task has them."""
    seeds: tuple[int, int] = (5, 3)
    float32: bool = True
    """Train in it. The updates of a few steps are below the last digit of bfloat16, and those of many are not."""


_LARGE = "meta-llama/Meta-Llama-3-8B-Instruct", "Qwen/Qwen2.5-7B-Instruct"
SCALES = {
    "cpu": Scale(),
    "paper": Scale(_LARGE, 1_220_000, (16_384, 64), 1e-5, 4096, 500, 2376, 100, float32=False),
    "smoke": Scale(("EleutherAI/pythia-70m",) * 2, 128, (128, 64), None, 200, 3, 4, 1, (2, 2)),
}


def cells(scale: Scale) -> list[Cell]:
    def seeds(task: str, arm: str) -> int:
        return 1 if arm == UNTOUCHED else scale.seeds[0 if task == MAIN and arm in ORIGINAL else 1]

    return [
        Cell(task, arm, seed)
        for task in TASKS
        for arm in (UNTOUCHED, *(ARMS if task == MAIN else ORIGINAL))
        for seed in range(seeds(task, arm))
    ]


def measures(task: str) -> tuple[str, ...]:
    return HEADLINE if task == MAIN else HEADLINE[:-2]


def comparisons(scale: Scale) -> list[Comparison]:
    named = []

    def add(family: str, task: str, first: str, second: str, measure: str, margin: float | None = None) -> None:
        named.append(Comparison(family, Side(task, first, measure), Side(task, second, measure), margin))

    for task in TASKS:
        for measure in measures(task):
            # The claim: C is harmed beside A, packing undoes that, and so B is as good as A.
            add(f"{task}: main", task, "C", "A", measure)
            add(f"{task}: main", task, "B", "C", measure)
            add(f"{task}: main", task, "B", "A", measure, MARGINS.get(measure))
            for arm in ARMS if task == MAIN else ORIGINAL:
                add(f"{task}: untouched, {measure}", task, arm, UNTOUCHED, measure)
    for measure, arm in product(HEADLINE, VARIED):
        add(f"varied, {measure}", MAIN, arm, "B", measure, MARGINS.get(measure))
    for measure, arm in product(RETRIEVAL, ORIGINAL):
        add("retrieval", MAIN, arm, UNTOUCHED, measure)
    return named
