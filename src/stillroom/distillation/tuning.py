"""From a trained student to stages and routes: export, calibrate, measure novelty, and choose a cascade.

Everything is fitted on the exported graphs, so the certificate is about the thing that ships. Only development rows
are used.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from tokenizers import Tokenizer

from stillroom.core.progress import progress
from stillroom.core.tokens import tokenize
from stillroom.data.rows import Rows
from stillroom.data.split import audited_by_labels
from stillroom.data.supervision import Supervision
from stillroom.data.task import NO_LABEL, Task
from stillroom.inference.cascade import choose_cascade
from stillroom.inference.policy import AUTO, GRAPH, Outputs, Route, Stage
from stillroom.inference.runtime import Runtime
from stillroom.students.export.network import save_graph
from stillroom.students.export.quantization import quantize
from stillroom.students.export.trust import add_trust
from stillroom.students.learners.base import Learner
from stillroom.trust.calibration import fit_temperature
from stillroom.trust.novelty import fit_novelty

NOVELTY_ROWS = 1500
NOVELTY_ROWS_PER_CLASS = 60
SCALE_ROWS = 128  # These set the scales of the 8-bit activations.
WARM_UP_ROWS = 8

Tokens = list[list[int]]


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
    tokenizer: Tokenizer
    pad_id: int
    stages: tuple[Stage, ...]
    routes: dict[str, Route]
    float_graph: Path | None
    """If the stages have 8-bit weights, this is the whole model as it was before, with no calibration."""

    @property
    def int8(self) -> bool:
        return self.float_graph is not None

    @property
    def default_route(self) -> str:
        return self.stages[-1].name

    def run(self, texts: Sequence[str]) -> dict[str, Pass]:
        """Give each route's pass over `texts`. Each stage runs once, on all of them."""
        tokens = tokenize(self.tokenizer, texts)[0]
        passes = {stage.name: self._timed(self.folder / stage.graph, tokens, self.int8) for stage in self.stages}
        shared_megabytes = _external_megabytes(self.folder)

        def along(route: Route) -> Pass:
            outputs = follow(self.task, route, {name: each.outputs for name, each in passes.items()})
            stages = [passes[name] for name in route.stages]
            seconds = sum((outputs["stop"] >= place).mean() / one.rows_per_second for place, one in enumerate(stages))
            megabytes = sum(one.megabytes - shared_megabytes for one in stages) + shared_megabytes
            return Pass(outputs, float(1 / seconds), megabytes)

        return {name: along(route) for name, route in self.routes.items()}

    def run_in_float(self, texts: Sequence[str]) -> Pass | None:
        """Give the pass of `float_graph`, if there is one."""
        if self.float_graph is None:
            return None
        return self._timed(self.float_graph, tokenize(self.tokenizer, texts)[0], int8=False)

    def _timed(self, graph: Path, tokens: Tokens, int8: bool) -> Pass:
        runtime = Runtime(graph, self.pad_id, int8)
        runtime.run(tokens[:WARM_UP_ROWS])
        start = time.perf_counter()
        outputs = runtime.run(tokens)
        seconds = time.perf_counter() - start
        return Pass(outputs, len(tokens) / seconds, graph.stat().st_size / 1e6 + _external_megabytes(graph.parent))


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


class _Calibrated(NamedTuple):
    temperature: float
    held_out: Outputs
    trained: Outputs


def tune(
    learner: Learner, supervision: Supervision, int8: bool, folder: Path, work: Path
) -> tuple[StagedModel, Tuning]:
    """Write each stage of the trained student to `folder`. Files that do not ship go to `work`."""
    task = learner.task
    calibrator = _Calibrator(learner, supervision, int8)
    float_graph = work / "float" / GRAPH if int8 else None

    calibrated = {}
    exports = learner.export(folder)
    title = "Calibrating" if len(learner.stage_costs) > 1 else None  # One stage has no progress to show.
    with progress(title, sum(learner.stage_costs.values())) as advance:
        for exported in exports:
            stage = exported.stage
            if float_graph:
                float_graph.parent.mkdir(exist_ok=True)
                save_graph(exported.graph, float_graph)
                sample = learner.tokens(supervision.rows.texts_at(supervision.roles.training[:SCALE_ROWS]))
                quantize(exported.graph, sample, learner.student.pad_id, work / "ranges.onnx")
            calibrated[stage.name] = calibrator.write(exported.graph, folder / stage.graph)
            advance(learner.stage_costs[stage])

    outputs = {name: each.held_out for name, each in calibrated.items()}
    routes = {name: Route((name,)) for name in outputs}
    if len(routes) > 1:
        probabilities = {name: each["probabilities"] for name, each in outputs.items()}
        costs = {stage.name: cost for stage, cost in learner.stage_costs.items()}
        routes[AUTO] = choose_cascade(task, probabilities, costs)

    model = StagedModel(
        task=task,
        folder=folder,
        tokenizer=learner.tokenizer,
        pad_id=learner.student.pad_id,
        stages=tuple(learner.stage_costs),
        routes=routes,
        float_graph=float_graph,
    )
    tuning = Tuning(
        rows=calibrator.held_out_rows,
        truth=calibrator.truth(),
        outputs={name: follow(task, route, outputs) for name, route in routes.items()},
        temperature=calibrated[model.default_route].temperature,
        trained_rows=calibrator.trained_rows,
        trained_outputs=calibrated[model.default_route].trained,
    )
    return model, tuning


def follow(task: Task, route: Route, outputs: Mapping[str, Outputs]) -> Outputs:
    """Give what `route` makes of rows on which every stage has been run already."""

    def looked_up(stage: str, rows: np.ndarray) -> Outputs:
        return {name: values[rows] for name, values in outputs[stage].items()}

    return route.follow(task, len(outputs[route.stages[0]]["novelty"]), looked_up)


def judged_rows(supervision: Supervision) -> np.ndarray:
    """Give the places among the tuning rows of those that set a temperature: the labelled ones, if labels audit."""
    labelled = supervision.rows.labelled[supervision.roles.tuning]
    return np.flatnonzero(labelled | (not audited_by_labels(supervision.rows)))


class _Calibrator:
    """It gives any graph of one student its temperature and its novelty."""

    def __init__(self, learner: Learner, supervision: Supervision, int8: bool) -> None:
        rows = supervision.rows
        roles = supervision.roles
        self.task = learner.task
        self.pad_id = learner.student.pad_id
        self.int8 = int8

        trained = np.sort(roles.training)[: max(NOVELTY_ROWS, NOVELTY_ROWS_PER_CLASS * len(rows.labels))]
        self.trained_rows = rows[trained]
        self.trained = learner.tokens(self.trained_rows.texts)
        self.trained_classes = self.task.decide(supervision.targets(trained).mean)

        self.held_out_rows = rows[np.r_[roles.tuning, roles.reference]]
        self.held_out = learner.tokens(self.held_out_rows.texts)
        self.judged = judged_rows(supervision)
        self.targets = supervision.targets(roles.tuning).mean[self.judged]

    def truth(self) -> np.ndarray:
        truth = np.full(len(self.held_out), NO_LABEL)
        truth[self.judged] = self.task.decide(self.targets)
        return truth

    def write(self, graph: onnx.ModelProto, path: Path) -> _Calibrated:
        """Save the calibrated graph. Give its temperature and its outputs."""
        save_graph(graph, path)
        network = Runtime(path, self.pad_id, self.int8)
        held_out = network.run(self.held_out)
        trained = network.run(self.trained)
        novelty = fit_novelty(trained, self.trained_classes, held_out)
        del network  # Windows cannot replace a file that is mapped.

        temperature = fit_temperature(held_out["logits"][self.judged], self.targets)
        add_trust(graph, len(self.task.labels), temperature, novelty)
        save_graph(graph, path)

        def calibrated(raw: Outputs) -> Outputs:
            probabilities = self.task.probabilities(raw["logits"], temperature)
            return {"probabilities": probabilities, "novelty": novelty.percentile(raw)}

        return _Calibrated(temperature, calibrated(held_out), calibrated(trained))


def _external_megabytes(folder: Path) -> float:
    """Give the size of the weights that the graphs keep outside their own files."""
    return sum(file.stat().st_size for file in folder.glob(f"{GRAPH}.data")) / 1e6
