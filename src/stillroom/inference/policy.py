"""Stages, and the policy that takes a row through them to an answer or sets it aside."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from stillroom.data.task import Task
from stillroom.trust.certificate import Certificate
from stillroom.trust.rule import Rule

GRAPH = "model.onnx"
FULL = "full"
AUTO = "auto"
MAIN_POLICIES = (AUTO, FULL)
DEFAULT_WEIGHT = 0.7
SECOND_WEIGHT = 0.2
MOST_COVERAGE_LOST = 0.1

Outputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Stage:
    """One graph that scores a text at one cost. Its calibration and its novelty are inside the graph.

    Beside the tokens, it may read outputs of the stages before it in a route, by their names.
    """

    name: str
    graph: str
    """The name of its file. The whole model's is always `model.onnx`."""
    budget: int | None = None
    """An elastic model's channels, or an encoder's blocks up to the stage's end. It is None for a whole encoder."""
    static: bool = False
    """Whether it is an encoder's first stage, which runs no block."""
    int8: bool = False
    """Whether its weights have 8 bits, even if those of the whole model do not."""

    @classmethod
    def at(cls, budget: int, largest: int) -> "Stage":
        return cls(str(budget), GRAPH if budget == largest else f"model.k{budget}.onnx", budget)


WHOLE_MODEL = Stage(FULL, GRAPH)
STATIC = Stage("0", "model.k0.onnx", 0, static=True)
NEVER = Rule(min_confidence=2.0)  # No row leaves by this exit.


@dataclass(frozen=True)
class Route:
    stages: tuple[str, ...]
    """The names of the stages that a row may pass through, in order."""
    exits: tuple[Rule, ...] = ()
    """A row stops at the first stage whose rule here would answer it. The last stage has none, and takes the rest."""

    def __post_init__(self) -> None:
        if len(self.exits) != len(self.stages) - 1:
            raise ValueError("Every stage of a route but the last needs an exit.")

    def follow(self, task: Task, rows: int, run: Callable[[str, np.ndarray], Outputs]) -> Outputs:
        """Give each row the outputs of the stage where it stops, and under `stop` that stage's place in the route.

        `run(stage, which)` gives a stage's outputs for the rows at the indices `which`. Certifying and predicting both
        go through this method, so the certificate is about what ships.
        """
        waiting = np.arange(rows)
        outputs = run(self.stages[0], waiting) | {"stop": np.zeros(rows, int)}
        for place, rule in enumerate(self.exits, start=1):
            leaves = rule.answers(task.confidence(outputs["probabilities"][waiting]), outputs["novelty"][waiting])
            waiting = waiting[~leaves]
            if not len(waiting):
                break
            outputs["stop"][waiting] = place
            for name, values in run(self.stages[place], waiting).items():
                outputs[name][waiting] = values
        return outputs


@dataclass(frozen=True, kw_only=True)
class Policy:
    """One way to run a model. The route and the rule are certified together."""

    route: Route
    rule: Rule
    """It decides whether a row is answered or set aside, from the outputs of the stage where the row stopped."""
    candidate_threshold: float
    certificate: Certificate


def risk_weights(policies: Collection[str], default: str) -> dict[str, float]:
    """Give each policy's share of a look's risk. Most users of an encoder never run another than the default."""
    if not all(name in policies for name in MAIN_POLICIES):
        return dict.fromkeys(policies, 1 / len(policies))
    main = dict.fromkeys(MAIN_POLICIES, SECOND_WEIGHT) | {default: DEFAULT_WEIGHT}
    rest = (1 - sum(main.values())) / max(len(policies) - len(main), 1)
    return {name: main.get(name, rest) for name in policies}


def default_after(default: str, certificates: Mapping[str, Certificate]) -> str:
    """A cascade gives way to the whole model if only that is certified, or if that answers far more rows.

    A look's certificates hold together, so the default may be chosen once they are known.
    """
    if default != AUTO or FULL not in certificates or not certificates[FULL].certified:
        return default
    cascade, whole = certificates[AUTO], certificates[FULL]
    return AUTO if cascade.certified and cascade.coverage >= whole.coverage - MOST_COVERAGE_LOST else FULL
