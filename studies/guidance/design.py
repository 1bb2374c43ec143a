"""The constraints, the sizes and the comparisons."""

from dataclasses import dataclass

from studies.comparisons import Comparison, Side
from studies.runner import Cell

PATTERNS = (
    r".*\bmusic\b.*",
    r".*\bstory\b.*\bfunny\b.*",
    r"This movie is .* again\.",
    r".* one of the worst .*",
    r"\w+ \w+ acting .*",
    r"[^eE]{60,}",
    r"[a-z]{2,12}@[a-z]{2,12}\.(com|org)",
    r'\{"title": "[A-Za-z ]{1,30}", "stars": [1-5]\}',
)
TASK, USUAL = "imdb", 2.5
PAIRED = (USUAL, 0.5)  # At the usual scale nearly every sample may match, which would hide a difference.
RIVALS = {"exact": "Autograd in float64", "nudged": "Itself, times 1.000001"}  # To learn why paired texts differ.
SWEEP = (0.0, 0.25, 0.5, 1.0, USUAL, 5.0, 10.0, 25.0)


@dataclass(frozen=True)
class Scale:
    preset: str = "cpu"
    training_steps: int | None = 3200
    steps: int = 64
    pilot: int = 4
    """Pairs for each constraint and scale. The pilot then sets the size of the main comparison."""
    swept: int = 3
    """Samples for each constraint, scale and seed."""
    seeds: tuple[int, int] = (5, 3)
    judge: str = "openai-community/gpt2"
    margin: float = 0.05


SCALES = {
    "cpu": Scale(),
    "paper": Scale("large", None, 256, 16, 16, judge="openai-community/gpt2-large"),
    "smoke": Scale("cpu", 2, 1, 1, 1, (2, 2), "distilbert/distilgpt2", 0.5),
}


def cells(scale: Scale) -> list[Cell]:
    paired = [Cell(TASK, f"paired-{strength}", seed) for strength in PAIRED for seed in range(scale.seeds[0])]
    others = [*(f"{rival}-{USUAL}" for rival in RIVALS), *(f"scale-{strength}" for strength in SWEEP)]
    return paired + [Cell(TASK, arm, seed) for arm in others for seed in range(scale.seeds[1])]


def comparisons(scale: Scale) -> list[Comparison]:
    """Those of the sweep. The main comparison is Tango's, of the two back ends at each of `PAIRED`."""

    def side(strength: float, measure: str) -> Side:
        return Side(TASK, f"scale-{strength}", measure)

    return [
        Comparison(measure, side(strength, measure), side(reference, measure))
        for measure, reference in (("held", USUAL), ("nats", 0.0))
        for strength in SWEEP
        if strength != reference
    ]
