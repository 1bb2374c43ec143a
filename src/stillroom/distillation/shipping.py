"""From a trained student to a model folder: export, calibrate, measure novelty, certify.

Everything is fitted on the exported graph, so the certificate is about the thing that ships.
"""

import shutil
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
from scipy.special import softmax

from stillroom.core.progress import notice
from stillroom.distillation.export.network import export_network, save_graph, save_weights
from stillroom.distillation.export.quantization import quantize
from stillroom.distillation.export.trust import add_trust
from stillroom.distillation.learning import Learner, Trained
from stillroom.distillation.lesson import Lesson, targets_for
from stillroom.distillation.roles import Roles
from stillroom.inference.abstention import Certificate
from stillroom.inference.calibration import fit_temperature
from stillroom.inference.certification import Evidence, alike, certify
from stillroom.inference.conformal import candidate_threshold
from stillroom.inference.folder import GRAPH, TOKENIZER, Manifest
from stillroom.inference.novelty import fit_novelty
from stillroom.inference.runtime import Runtime

NOVELTY_ROWS, NOVELTY_ROWS_PER_CLASS = 1500, 60
SCALE_ROWS = 128


@dataclass(frozen=True)
class Pass:
    """A graph's outputs on the certifying rows, and what they cost."""

    outputs: dict[str, np.ndarray]
    rows_per_second: float
    megabytes: float


@dataclass(frozen=True)
class Shipped:
    manifest: Manifest
    temperature: float
    truth: np.ndarray
    """What counts as right on the certifying rows: their labels, or else the teacher's answers."""
    final: Pass
    before_int8: Pass | None
    evidence: Evidence
    """From the tuning and the certifying rows together, for advice on what to do next."""
    tuning_probabilities: np.ndarray
    representative: bool
    """False when the certifying rows are plainly no random sample of the table."""


def calibration_rows(roles: Roles, labelled: np.ndarray) -> np.ndarray:
    """Which of the tuning rows set a temperature: the labelled ones, where the figures are against labels."""
    return labelled[roles.tuning] | (not roles.against_labels)


def ship(trained: Trained, learner: Learner, lesson: Lesson, folder: Path) -> Shipped:
    rows, settings, classes = learner.rows, learner.settings, len(learner.rows.labels)
    roles, pad_id, scratch = lesson.roles, trained.student.pad_id, folder / "scratch"
    scratch.mkdir()

    def run(graph: onnx.ModelProto, path: Path, int8: bool) -> Runtime:
        save_graph(graph, path)
        return Runtime(path, pad_id, int8)

    notice("Writing the student as ONNX.")
    graph = export_network(trained.student)
    certifying, before_int8 = learner.tokens_at(roles.certifying), None
    if settings.int8:
        before_int8 = _timed(run(graph, scratch / "float.onnx", int8=False), certifying, scratch / "float.onnx")
        quantize(graph, learner.tokens_at(roles.training[:SCALE_ROWS]), pad_id, scratch / "ranges.onnx")

    notice("Calibrating and certifying it.")
    network = run(graph, scratch / "network.onnx", settings.int8)
    sample = np.sort(roles.training)[: max(NOVELTY_ROWS, NOVELTY_ROWS_PER_CLASS * classes)]
    held_out = network.run(learner.tokens_at(np.r_[roles.tuning, roles.reference]))
    novelty = fit_novelty(
        network.run(learner.tokens_at(sample)), targets_for(sample, rows, lesson).mean.argmax(1), held_out
    )

    judged = calibration_rows(roles, rows.labelled)
    targets = targets_for(roles.tuning, rows, lesson).mean
    temperature = fit_temperature(held_out["logits"][: len(targets)][judged], targets[judged])
    probabilities = softmax(held_out["logits"] / temperature, axis=1)
    wrong = np.full(len(probabilities), np.nan)
    wrong[np.flatnonzero(judged)] = (probabilities[: len(targets)].argmax(1) != targets.argmax(1))[judged]
    tuning = Evidence(probabilities.max(1), novelty.percentile(held_out), wrong)

    add_trust(graph, classes, temperature, novelty)
    final = _timed(run(graph, folder / GRAPH, settings.int8), certifying, folder / GRAPH)
    shipped = final.outputs["probabilities"]
    truth = rows.truth[roles.certifying] if roles.against_labels else lesson.on(roles.certifying).mean().argmax(1)
    evidence = Evidence(shipped.max(1), final.outputs["novelty"], (shipped.argmax(1) != truth).astype(float))

    rule, certified = certify(tuning, evidence, settings.max_error, settings.confidence)
    answered, errors = evidence.tally(rule)
    manifest = Manifest(
        labels=rows.labels,
        text_columns=tuple(rows.cells.columns),
        rule=rule,
        certificate=Certificate(
            certified=certified,
            against="labels" if roles.against_labels else "teacher",
            max_error=float(settings.max_error),
            confidence=float(settings.confidence),
            rows=len(evidence),
            answered=answered,
            errors=errors,
        ),
        candidate_threshold=candidate_threshold(shipped, truth, settings.max_error),
        novelty_rows=len(tuning),
        pad_id=pad_id,
        int8=settings.int8,
        student=_public_name(settings.student),
        teacher=_public_name(lesson.name),
        versions={name: version(name) for name in ("stillroom", "torch", "transformers", "onnxruntime")},
    )

    del network  # Windows cannot delete a file that is mapped.
    shutil.rmtree(scratch)
    save_weights(trained.student, folder)
    learner.model.tokenizer.save_pretrained(folder)
    (folder / TOKENIZER).write_text(learner.tokenizer.to_str(), encoding="utf-8")
    manifest.save(folder)

    others = ~rows.labelled[np.r_[roles.tuning, roles.reference]]
    representative = alike(evidence, shipped.argmax(1), tuning[others], probabilities[others].argmax(1))
    tuned = probabilities[: len(targets)]
    return Shipped(manifest, temperature, truth, final, before_int8, tuning + evidence, tuned, representative)


def _timed(runtime: Runtime, tokens: list[list[int]], graph: Path) -> Pass:
    runtime.run(tokens[:8])
    start = time.perf_counter()
    outputs = runtime.run(tokens)
    seconds = time.perf_counter() - start
    size = sum(file.stat().st_size for file in graph.parent.glob(f"{graph.name}*"))
    return Pass(outputs, len(tokens) / seconds, size / 1e6)


def _public_name(model: str) -> str:
    """A Hub id as it is, and a local folder without the path to it, because the model folder gets shared."""
    return Path(model).resolve().name if Path(model).is_dir() or Path(model).is_absolute() else model
