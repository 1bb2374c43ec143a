"""The arms, the sizes and the comparisons."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from studies.comparisons import Comparison, Side
from studies.runner import Cell

QUESTIONS = {
    "trec": "What kind of answer does this question ask for?",
    "sst2": None,
    "youtube_spam": "Is this comment spam?",
    "amazon_appliances": None,
}
CONTROLLED = ("trec", "sst2")
TEACHERS = ("laplace", "prompts")
NOISES, SHIFTS, PRECISIONS = (15, 30), (30, 60), (3, 10, 100)  # The first two are in percent.
MARGIN = 0.03
QUALITY = ("accuracy", "ece", "nll", "brier", "auroc", "wasserstein")
MAIN = {"main": "rank", "amount": "miss", "beyond": "rank beyond entropy"}  # Each family's measure.
OF_CONTROLS = (*QUALITY, "rank", "miss", "stopping")


@dataclass(frozen=True)
class Arm:
    teacher: str = "laplace"
    model: Literal["student", "teacher", "tempered"] = "student"
    targets: Literal["opinions", "permuted", "hard", "labels", "heaviest", "lightest"] = "opinions"
    start: Literal["random", "teacher", "other"] = "random"
    stop: Literal["labels", "teacher"] = "labels"
    head: str = "dirichlet"
    form: str = "matched"
    precision: float = 10.0
    noise: int = 0

    @property
    def has_spread(self) -> bool:
        """Whether its targets hold a disagreement, without which a student has no `epistemic`."""
        return self.targets in ("opinions", "permuted")


GRID = {
    f"{teacher}-{name}": replace(arm, teacher=teacher)
    for teacher in TEACHERS
    for name, arm in {
        "teacher": Arm(model="teacher"),
        "tempered": Arm(model="tempered"),
        "dirichlet": Arm(),
        "softmax": Arm(head="softmax"),
    }.items()
}
PERMUTED = {f"{teacher}-permuted": Arm(teacher, targets="permuted") for teacher in TEACHERS}
CONTROLS = {
    "labels-only": Arm(targets="labels"),
    "hard-labels": Arm(targets="hard"),
    "from-teacher": Arm(start="teacher"),
    "from-other-teacher": Arm(start="other"),
    "stop-on-teacher": Arm(stop="teacher"),
    "softplus": Arm(form="softplus"),
    **{f"precision-{value}": Arm(form="fixed", precision=value) for value in PRECISIONS},
    "heaviest-prompt": Arm("prompts", targets="heaviest"),
    "lightest-prompt": Arm("prompts", targets="lightest"),
}
NOISY = {
    f"noise-{noise}-{name}": Arm(model=model, noise=noise)
    for noise in NOISES
    for name, model in (("teacher", "teacher"), ("dirichlet", "student"))
}
ARMS = GRID | PERMUTED | CONTROLS | NOISY


@dataclass(frozen=True)
class Scale:
    student: str = "sentence-transformers/all-MiniLM-L6-v2"
    """Also the Laplace teacher's model."""
    prompted: str = "google/flan-t5-base"
    prompts: int = 4
    labelled: int = 400
    transfer: int = 800
    """The texts that a student learns from. The labelled ones are among them."""
    tuning: int = 120
    test: int = 500
    foreign: int = 150
    """Also the size of each shifted set."""
    tokens: int = 64
    epochs: float = 2
    teacher_epochs: float = 5
    teachers: int = 1
    """The seeds share this many Laplace teachers."""
    seeds: tuple[int, int] = (5, 3)
    """For the main comparison, and elsewhere."""


_MISTRAL = "mistralai/Mistral-7B-Instruct-v0.3"
SCALES = {
    "cpu": Scale(),
    "paper": Scale(_MISTRAL, _MISTRAL, 9, 10_000, 10_000, 200, 2000, 600, 256, 3, 3, 5),
    "smoke": Scale(Scale.student, "google/flan-t5-small", 2, 12, 16, 8, 12, 6, 12, 1, 1, 1, (2, 2)),
}


def cells(scale: Scale) -> list[Cell]:
    def seeds(task: str, name: str) -> int:
        arm, main = (
            ARMS[name],
            task in CONTROLLED and name.removeprefix(ARMS[name].teacher) in ("-dirichlet", "-permuted"),
        )
        if arm.model != "student":
            return scale.teachers if arm.teacher == "laplace" else 1
        return scale.seeds[0 if main else 1]

    return [
        Cell(task, name, seed)
        for task in QUESTIONS
        for name in (ARMS if task in CONTROLLED else GRID)
        for seed in range(seeds(task, name))
    ]


def comparisons(scale: Scale) -> list[Comparison]:
    named = []

    def add(family: str, task: str, arms: tuple[str, str], *measures: str, margin: float | None = None) -> None:
        first, second = Side(task, arms[0], measures[0]), Side(task, arms[1], measures[-1])
        named.append(Comparison(family, first, second, margin))

    for task, teacher, (family, measure) in product(CONTROLLED, TEACHERS, MAIN.items()):
        add(family, task, (f"{teacher}-dirichlet", f"{teacher}-permuted"), measure)

    for task, teacher in product(QUESTIONS, TEACHERS):
        heads = student, _ = f"{teacher}-dirichlet", f"{teacher}-softmax"
        add("as accurate", task, (student, f"{teacher}-teacher"), "accuracy", margin=MARGIN)
        add("better calibrated", task, (student, f"{teacher}-teacher"), "ece")
        add("than tempered", task, (student, f"{teacher}-tempered"), "ece")
        add("heads", task, heads, "accuracy", margin=MARGIN)
        add("rank over entropy", task, heads, "rank", "rank by entropy")
        add("auroc over entropy", task, heads, "auroc", "auroc by entropy")

    for measure, task, (name, arm) in product(OF_CONTROLS, CONTROLLED, (PERMUTED | CONTROLS).items()):
        if (measure, name) == ("stopping", "stop-on-teacher") or (measure == "miss" and not arm.has_spread):
            continue  # The one is a loss against other targets, and the other has nothing to measure.
        alike = f"{measure} by entropy" if measure in ("auroc", "wasserstein") and not arm.has_spread else measure
        add(f"controls: {measure}", task, (name, f"{arm.teacher}-dirichlet"), measure, alike)

    for task, model, kind in product(CONTROLLED, ("teacher", "dirichlet"), ("aleatoric", "epistemic")):
        clean = f"laplace-{model}"
        for noise in NOISES:
            add("noise", task, (f"noise-{noise}-{model}", clean), kind)
        for shift in SHIFTS:
            add("shift", task, (clean, clean), f"{kind}@{shift}", f"{kind}@0")
    return named
