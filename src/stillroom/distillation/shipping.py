"""From a trained student to a model folder: export, calibrate, measure novelty, certify.

Everything is fitted on the exported graph, so the certificate is about the thing that ships.
"""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stillroom.core.progress import counted, notice, progress
from stillroom.distillation.finishing import Finished, Finisher, Outputs, Pass, data_megabytes
from stillroom.distillation.lesson import Lesson
from stillroom.inference.cascade import choose_cascade
from stillroom.inference.folder import AUTO, GRAPH, TOKENIZER, Manifest, Offer, graph_file
from stillroom.students.export.elastic import export_budgets
from stillroom.students.export.network import export_network
from stillroom.students.export.quantization import quantize
from stillroom.students.learners.base import Learner
from stillroom.students.learners.elastic import ElasticLearner
from stillroom.trust.certification import Evidence, alike, certify
from stillroom.trust.conformal import candidate_threshold
from stillroom.trust.rule import Certificate

SCALE_ROWS = 128


@dataclass(frozen=True)
class Shipped:
    manifest: Manifest
    temperature: float
    truth: np.ndarray
    """What counts as right on the certifying rows: their labels, or else the teacher's answers."""
    final: Pass
    passes: dict[str, Pass]
    """Those of an elastic model's offers."""
    before_int8: Pass | None
    level: float
    """The confidence at which each offer was tested."""
    evidence: Evidence
    """From the tuning and the certifying rows together, for advice on what to do next."""
    tuning_probabilities: np.ndarray
    representative: bool
    """False when the certifying rows are plainly no random sample of the table."""


@dataclass(frozen=True)
class _Way:
    """To run the model."""

    graph: Finished
    budgets: tuple[int, ...] = ()
    rerun_below: float = 0.0


def ship(learner: Learner, lesson: Lesson, folder: Path) -> Shipped:
    rows, settings, roles, finisher = learner.rows, learner.settings, lesson.roles, Finisher(learner, lesson)
    if isinstance(learner, ElasticLearner):
        ways, budget, before_int8 = _every_budget(learner, finisher, folder), str(learner.budgets[-1]), None
    else:
        finished, before_int8 = _one_graph(learner, lesson, finisher, folder)
        ways, budget = {"": _Way(finished)}, ""

    truth = rows.truth[roles.certifying] if roles.against_labels else lesson.on(roles.certifying).mean().argmax(1)
    level = 1 - (1 - settings.confidence) / len(ways)  # By Bonferroni's bound, the certificates then hold jointly.

    def evidence(graph: Finished) -> tuple[Evidence, Evidence]:
        tuning = _evidence(graph.tuning, finisher.judged, finisher.targets.argmax(1))
        return tuning, _evidence(graph.final.outputs, np.arange(len(truth)), truth)

    def offer(way: _Way) -> Offer:
        tuning, certifying = evidence(way.graph)
        rule, certified = certify(tuning, certifying, settings.max_error, level)
        answered, errors = certifying.tally(rule)
        return Offer(
            budgets=way.budgets,
            rerun_below=way.rerun_below,
            rule=rule,
            certificate=Certificate(
                certified=certified,
                against="labels" if roles.against_labels else "teacher",
                max_error=float(settings.max_error),
                confidence=float(settings.confidence),
                rows=len(certifying),
                answered=answered,
                errors=errors,
            ),
            candidate_threshold=candidate_threshold(
                way.graph.final.outputs["probabilities"], truth, settings.max_error
            ),
        )

    offers, usual = {name: offer(way) for name, way in ways.items()}, ways[budget].graph
    tuning, certifying = evidence(usual)
    manifest = Manifest(
        labels=rows.labels,
        text_columns=tuple(rows.cells.columns),
        rule=offers[budget].rule,
        certificate=offers[budget].certificate,
        candidate_threshold=offers[budget].candidate_threshold,
        novelty_rows=len(tuning),
        pad_id=finisher.pad_id,
        int8=settings.int8,
        student=_public_name(settings.student),
        teacher=_public_name(lesson.name),
        versions={name: version(name) for name in ("stillroom", "torch", "transformers", "onnxruntime")},
        offers=offers if budget else {},
        budget=budget or None,
    )
    learner.save(folder)
    (folder / TOKENIZER).write_text(learner.tokenizer.to_str(), encoding="utf-8")
    manifest.save(folder)

    others, tuned = ~rows.labelled[np.r_[roles.tuning, roles.reference]], usual.tuning["probabilities"]
    said = usual.final.outputs["probabilities"].argmax(1)
    return Shipped(
        manifest=manifest,
        temperature=usual.temperature,
        truth=truth,
        final=usual.final,
        passes={name: ways[name].graph.final for name in manifest.offers},
        before_int8=before_int8,
        level=level,
        evidence=tuning + certifying,
        tuning_probabilities=tuned[: len(roles.tuning)],
        representative=alike(certifying, said, tuning[others], tuned[others].argmax(1)),
    )


def _one_graph(learner: Learner, lesson: Lesson, finisher: Finisher, folder: Path) -> tuple[Finished, Pass | None]:
    notice("Writing the student as ONNX.")
    graph, before_int8 = export_network(learner.student), None
    if learner.settings.int8:
        with TemporaryDirectory(dir=folder) as scratch:
            before_int8 = finisher.timed(graph, Path(scratch, GRAPH), int8=False)
            sample = learner.tokens_at(lesson.roles.training[:SCALE_ROWS])
            quantize(graph, sample, finisher.pad_id, Path(scratch, "ranges.onnx"))
    notice("Calibrating and certifying it.")
    return finisher.finish(graph, folder / GRAPH), before_int8


def _every_budget(learner: ElasticLearner, finisher: Finisher, folder: Path) -> dict[str, _Way]:
    budgets, largest, graphs = learner.budgets, learner.budgets[-1], {}
    notice(f"Writing the student as ONNX, and calibrating and certifying it, at {counted(len(budgets), 'budget')}.")
    costs = {budget: learner.config.flops(budget) for budget in budgets}
    with progress("Calibrating", sum(costs.values())) as advance:
        for budget, graph in zip(budgets, export_budgets(learner.student, budgets, folder), strict=True):
            graphs[budget] = finisher.finish(graph, folder / graph_file(budget, largest))
            advance(costs[budget])

    ways = {str(budget): _Way(graph, (budget,)) for budget, graph in graphs.items()}
    if len(budgets) == 1:
        return ways
    first, below = choose_cascade({budget: graph.tuning["probabilities"] for budget, graph in graphs.items()}, costs)
    if first == largest:
        return ways | {AUTO: ways[str(largest)]}
    cascade = graphs[first].then(graphs[largest], below, data_megabytes(folder))
    return ways | {AUTO: _Way(cascade, (first, largest), below)}


def _evidence(outputs: Outputs, known: np.ndarray, truth: np.ndarray) -> Evidence:
    probabilities, wrong = outputs["probabilities"], np.full(len(outputs["novelty"]), np.nan)
    wrong[known] = probabilities[known].argmax(1) != truth
    return Evidence(probabilities.max(1), outputs["novelty"], wrong)


def _public_name(model: str) -> str:
    """A Hub id as it is, and a local folder without the path to it, because the model folder gets shared."""
    return Path(model).resolve().name if Path(model).is_dir() or Path(model).is_absolute() else model
