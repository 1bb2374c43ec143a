"""From a trained student to stages and routes: export, calibrate, measure novelty, and choose a cascade.

Everything is fitted on the exported graphs, so the certificate is about the thing that ships. Only development rows
are used.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillroom.core.progress import progress
from stillroom.core.tokens import AnyTokenizer, tokenize
from stillroom.data.rows import Rows
from stillroom.data.supervision import Supervision
from stillroom.data.task import Task
from stillroom.inference.cascade import choose_cascade
from stillroom.inference.policy import AUTO, FULL, GRAPH, NEVER, Outputs, Route, Stage
from stillroom.inference.runtime import Runtime
from stillroom.inference.stages import Stages, along
from stillroom.students.calibration import Calibrated, Calibrator
from stillroom.students.exits.policy import choose_exits
from stillroom.students.exits.stages import further_rows, write_encoder_stages
from stillroom.students.export.network import save_graph
from stillroom.students.learners.base import Learner
from stillroom.trust.goal import Goal

WARM_UP_ROWS = 8
STAGE_OVERHEAD = 0.01  # What any stage costs beside its blocks, as a share of the whole encoder.


@dataclass(frozen=True)
class Pass:
    """The outputs of a graph or a route on some rows, and what they cost."""

    outputs: Outputs
    rows_per_second: float
    megabytes: float


@dataclass(frozen=True, kw_only=True)
class StagedModel:
    """A model whose graphs are written, and whose routes have no thresholds for answering yet."""

    task: Task
    folder: Path
    tokenizer: AnyTokenizer
    pad_id: int
    stages: tuple[Stage, ...]
    routes: dict[str, Route]
    default_route: str
    float_graph: Path | None
    """If the stages have 8-bit weights, this is the whole model as it was before, with no calibration."""

    @property
    def int8(self) -> bool:
        return self.float_graph is not None

    @property
    def whole_route(self) -> str:
        return self.stages[-1].name

    def run(self, texts: Sequence[str]) -> dict[str, Pass]:
        """Give each route's pass over `texts`. Each stage runs once, on all of them."""
        stages = Stages(self.folder, self.stages, self.pad_id, self.int8)
        stages.run_all(tokenize(self.tokenizer, texts[:WARM_UP_ROWS])[0])
        start = time.perf_counter()
        tokens = tokenize(self.tokenizer, texts)[0]
        tokenizing = time.perf_counter() - start

        outputs, seconds = stages.run_all(tokens)

        def pass_of(route: Route) -> Pass:
            followed = along(self.task, route, outputs)
            spent = sum((followed["stop"] >= place).mean() * seconds[name] for place, name in enumerate(route.stages))
            return Pass(followed, float(len(texts) / (tokenizing + spent)), self._megabytes(route))

        return {name: pass_of(route) for name, route in self.routes.items()}

    def run_in_float(self, texts: Sequence[str]) -> Pass | None:
        """Give the pass of `float_graph`, if there is one."""
        if self.float_graph is None:
            return None
        runtime = Runtime(self.float_graph, self.pad_id)
        runtime.run(tokenize(self.tokenizer, texts[:WARM_UP_ROWS])[0])
        start = time.perf_counter()
        outputs = runtime.run(tokenize(self.tokenizer, texts)[0])
        return Pass(outputs, len(texts) / (time.perf_counter() - start), _megabytes(self.float_graph.parent, {GRAPH}))

    def _megabytes(self, route: Route) -> float:
        stages = [stage for stage in self.stages if stage.name in route.stages]
        reads_whole = self.stages[0].static and len(stages) > 1
        return _megabytes(self.folder, {stage.graph for stage in stages} | ({GRAPH} if reads_whole else set()))


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What the model made of the development rows."""

    rows: Rows
    """The tuning rows, and then the reference rows."""
    truth: np.ndarray
    """What counts as right for each of them, or `NO_LABEL` for a row that is not judged."""
    outputs: dict[str, Outputs]
    """Each route's probabilities and novelty."""
    temperature: float
    """That of the whole model."""
    trained_rows: Rows
    """A random sample of the training rows."""
    trained_outputs: Outputs
    """The whole model's probabilities and novelty on those."""
    further_texts: Sequence[str] = ()
    """The rows that neither a label nor the teacher answered, and that the whole model taught to its cheap stages."""


def tune(
    learner: Learner, supervision: Supervision, goal: Goal, int8: bool, folder: Path, work: Path
) -> tuple[StagedModel, Tuning]:
    """Write each stage of the trained student to `folder`. Files that do not ship go to `work`."""
    calibrator = Calibrator(learner, supervision, int8)
    float_graph = work / "float" / GRAPH if int8 else None
    further_texts: list[str] = []

    calibrated: dict[Stage, Calibrated] = {}
    title = "Calibrating" if len(learner.stage_costs) > 1 else None  # One stage has no progress to show.
    exports = learner.export(folder)
    with progress(title, sum(learner.stage_costs.values())) as advance:
        for exported in exports:
            if float_graph:
                float_graph.parent.mkdir(exist_ok=True)
                save_graph(exported.graph, float_graph)
                calibrator.quantize(exported.graph, work)
            if exported.layout:
                further_texts = further_rows(learner, supervision)
                calibrated |= write_encoder_stages(
                    exported.graph, exported.layout, calibrator, further_texts, folder, work
                )
            else:
                calibrated[exported.stage] = calibrator.write(exported.graph, folder / exported.stage.graph)
            advance(learner.stage_costs[exported.stage])

    stages = tuple(calibrated)
    outputs = {stage.name: each.held_out for stage, each in calibrated.items()}
    task = learner.task.fitted(outputs[stages[-1].name]["probabilities"][calibrator.judged], calibrator.targets)
    routes = _encoder_routes(task, stages, outputs) if stages[0].static else _separate_routes(learner, outputs)

    # A cascade sets more rows aside than the whole model. Under a goal of agreement, each of those costs an LLM's call.
    # The static stage sums a whole text, so it misses one deciding sentence in a text longer than those it has seen.
    cascades = stages[0].static and not goal.is_agreement and not learner.recipe.whole_text
    default_route = AUTO if cascades else stages[-1].name
    model = StagedModel(
        task=task,
        folder=folder,
        tokenizer=learner.tokenizer,
        pad_id=learner.student.pad_id,
        stages=stages,
        routes=routes,
        default_route=default_route,
        float_graph=float_graph,
    )
    tuning = Tuning(
        rows=calibrator.held_out_rows,
        truth=calibrator.truth(),
        outputs={name: along(task, route, outputs) for name, route in routes.items()},
        temperature=calibrated[stages[-1]].temperature,
        trained_rows=calibrator.trained_rows,
        trained_outputs=calibrated[stages[-1]].trained,
        further_texts=further_texts,
    )
    return model, tuning


def _separate_routes(learner: Learner, outputs: dict[str, Outputs]) -> dict[str, Route]:
    """Each of these stages starts from the tokens."""
    routes = {name: Route((name,)) for name in outputs}
    if len(routes) > 1:
        probabilities = {name: each["probabilities"] for name, each in outputs.items()}
        costs = {stage.name: cost for stage, cost in learner.stage_costs.items()}
        routes[AUTO] = choose_cascade(learner.task, probabilities, costs)
    return routes


def _encoder_routes(task: Task, stages: Sequence[Stage], outputs: dict[str, Outputs]) -> dict[str, Route]:
    """Each stage but the whole model goes on from the one before it. An encoder with no segments ends with that."""
    chain = stages[:-1] if len(stages) > 2 else stages
    names = tuple(stage.name for stage in chain)
    routes = {name: Route(names[: place + 1], (NEVER,) * place) for place, name in enumerate(names[:-1])}

    blocks = np.array([1 if stage.budget is None else stage.budget for stage in chain])
    costs = dict(zip(names, np.diff(blocks, prepend=0) / blocks[-1] + STAGE_OVERHEAD, strict=True))
    cascade = choose_exits(task, {name: outputs[name] for name in names}, outputs[FULL]["probabilities"], costs)
    return routes | {FULL: Route((FULL,)), AUTO: cascade}


def _megabytes(folder: Path, graphs: set[str]) -> float:
    """Give the size of some graphs, with the weights that they keep outside their own files."""
    files = [*(folder / graph for graph in graphs), *folder.glob(f"{GRAPH}.data")]
    return sum(file.stat().st_size for file in files) / 1e6
