"""One exported graph, calibrated on tuning rows, given its novelty, and run on the certifying rows."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from scipy.special import softmax

from stillroom.data.split import Roles
from stillroom.distillation.lesson import Lesson, targets_for
from stillroom.inference.cascade import rerun
from stillroom.inference.folder import GRAPH
from stillroom.inference.runtime import Runtime
from stillroom.students.export.network import save_graph
from stillroom.students.export.trust import add_trust
from stillroom.students.learners.base import Learner
from stillroom.trust.calibration import fit_temperature
from stillroom.trust.novelty import fit_novelty

NOVELTY_ROWS, NOVELTY_ROWS_PER_CLASS = 1500, 60
Outputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Pass:
    """A graph's outputs on the certifying rows, and what they cost."""

    outputs: Outputs
    rows_per_second: float
    megabytes: float


@dataclass(frozen=True)
class Finished:
    temperature: float
    tuning: Outputs
    """The probabilities and the novelty of the tuning rows, and then of the reference rows."""
    final: Pass

    def then(self, larger: "Finished", below: float, shared_megabytes: float) -> "Finished":
        """What a cascade of the two gives."""

        def merged(first: Outputs, second: Outputs) -> Outputs:
            again = rerun(first["probabilities"], below)
            return {name: np.where(again, second[name].T, first[name].T).T for name in first} | {"rerun": again}

        outputs = merged(self.final.outputs, larger.final.outputs)
        seconds = 1 / self.final.rows_per_second + outputs["rerun"].mean() / larger.final.rows_per_second
        final = Pass(outputs, 1 / seconds, self.final.megabytes + larger.final.megabytes - shared_megabytes)
        return Finished(self.temperature, merged(self.tuning, larger.tuning), final)


def calibration_rows(roles: Roles, labelled: np.ndarray) -> np.ndarray:
    """Which of the tuning rows set a temperature: the labelled ones, where the figures are against labels."""
    return labelled[roles.tuning] | (not roles.against_labels)


class Finisher:
    def __init__(self, learner: Learner, lesson: Lesson) -> None:
        rows, roles = learner.rows, lesson.roles
        sample = np.sort(roles.training)[: max(NOVELTY_ROWS, NOVELTY_ROWS_PER_CLASS * len(rows.labels))]
        self.pad_id, self.int8 = learner.student.pad_id, learner.settings.int8
        self.sample, self.classes = learner.tokens_at(sample), targets_for(sample, rows, lesson).mean.argmax(1)
        self.held_out = learner.tokens_at(np.r_[roles.tuning, roles.reference])
        self.certifying = learner.tokens_at(roles.certifying)
        self.judged = np.flatnonzero(calibration_rows(roles, rows.labelled))
        self.targets = targets_for(roles.tuning, rows, lesson).mean[self.judged]

    def finish(self, graph: onnx.ModelProto, path: Path) -> Finished:
        save_graph(graph, path)
        network = Runtime(path, self.pad_id, self.int8)
        held_out = network.run(self.held_out)
        novelty = fit_novelty(network.run(self.sample), self.classes, held_out)
        del network  # Windows cannot replace a file that is mapped.

        temperature = fit_temperature(held_out["logits"][self.judged], self.targets)
        probabilities = softmax(held_out["logits"] / temperature, axis=1)
        add_trust(graph, self.targets.shape[1], temperature, novelty)
        tuning = {"probabilities": probabilities, "novelty": novelty.percentile(held_out)}
        return Finished(temperature, tuning, self.timed(graph, path, self.int8))

    def timed(self, graph: onnx.ModelProto, path: Path, int8: bool) -> Pass:
        save_graph(graph, path)
        runtime = Runtime(path, self.pad_id, int8)
        runtime.run(self.certifying[:8])
        start = time.perf_counter()
        outputs = runtime.run(self.certifying)
        seconds = time.perf_counter() - start
        return Pass(outputs, len(self.certifying) / seconds, path.stat().st_size / 1e6 + data_megabytes(path.parent))


def data_megabytes(folder: Path) -> float:
    """Of the weights that graphs keep outside their own files."""
    return sum(file.stat().st_size for file in folder.glob(f"{GRAPH}.data")) / 1e6
