"""A graph's temperature and novelty, fitted on its own outputs and written into it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from stillroom.data.split import audited_by_labels
from stillroom.data.supervision import Supervision
from stillroom.data.task import NO_LABEL
from stillroom.inference.policy import Outputs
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


class Calibrated(NamedTuple):
    temperature: float
    held_out: Outputs
    trained: Outputs


def judged_rows(supervision: Supervision) -> np.ndarray:
    """Give the places among the tuning rows of those that set a temperature: the labelled ones, if labels audit."""
    labelled = supervision.rows.labelled[supervision.roles.tuning]
    return np.flatnonzero(labelled | (not audited_by_labels(supervision.rows)))


class Calibrator:
    """It gives any graph of one student its temperature and its novelty."""

    def __init__(self, learner: Learner, supervision: Supervision, int8: bool) -> None:
        rows = supervision.rows
        roles = supervision.roles
        self.learner = learner
        self.supervision = supervision
        self.task = learner.task
        self.int8 = int8

        trained = np.sort(roles.training)[: max(NOVELTY_ROWS, NOVELTY_ROWS_PER_CLASS * len(rows.labels))]
        self.trained_rows = rows[trained]
        self.trained = learner.tokens(self.trained_rows.texts)
        self.trained_classes = self.task.leading(supervision.targets(trained).mean)

        self.held_out_rows = rows[np.r_[roles.tuning, roles.reference]]
        self.held_out = learner.tokens(self.held_out_rows.texts)
        self.judged = judged_rows(supervision)
        self.targets = supervision.targets(roles.tuning).mean[self.judged]

    def truth(self) -> np.ndarray:
        truth = self.task.labels.array([NO_LABEL] * len(self.held_out))
        truth[self.judged] = self.task.meant(self.targets)
        return truth

    def temperature(self, held_out_logits: np.ndarray) -> float:
        return fit_temperature(held_out_logits[self.judged], self.targets, self.task.link)

    def quantize(self, graph: onnx.ModelProto, work: Path) -> None:
        texts = self.supervision.rows.texts_at(self.supervision.roles.training[:SCALE_ROWS])
        quantize(graph, self.learner.tokens(texts), self.learner.student.pad_id, work / "ranges.onnx")

    def runtime(self, graph: onnx.ModelProto, path: Path, int8: bool = False, static: bool = False) -> Runtime:
        """Free it before `path` is written again, since Windows cannot replace a file that is mapped."""
        save_graph(graph, path)
        return Runtime(path, self.learner.student.pad_id, int8, static)

    def write(self, graph: onnx.ModelProto, path: Path) -> Calibrated:
        """Save the calibrated graph. Give its temperature and its outputs."""
        network = self.runtime(graph, path, self.int8)
        held_out = network.run(self.held_out)
        trained = network.run(self.trained)
        del network

        calibrated = self.calibrate(graph, held_out, trained)
        save_graph(graph, path)
        return calibrated

    def calibrate(self, graph: onnx.ModelProto, held_out: Outputs, trained: Outputs) -> Calibrated:
        """Change the graph, given its outputs on the held-out rows and on rows that begin with the trained ones."""
        trained = {name: values[: len(self.trained)] for name, values in trained.items()}
        novelty = fit_novelty(trained, self.trained_classes, held_out)
        temperature = self.temperature(held_out["logits"])
        add_trust(graph, len(self.task.labels), temperature, novelty, self.task.link)

        def calibrated(raw: Outputs) -> Outputs:
            probabilities = self.task.probabilities(raw["logits"], temperature)
            return {"probabilities": probabilities, "novelty": novelty.percentile(raw)}

        return Calibrated(temperature, calibrated(held_out), calibrated(trained))
