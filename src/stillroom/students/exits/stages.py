"""From an encoder's graph to all its stages: the static one, a segment for each exit, the rest, and the whole.

The segments have 8-bit weights unless that changes too many decisions. They are calibrated, chosen and certified so.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice, progress
from stillroom.data.supervision import Supervision
from stillroom.data.targets import Targets
from stillroom.inference.policy import GRAPH, STATIC, WHOLE_MODEL, Outputs, Stage
from stillroom.inference.runtime import Runtime
from stillroom.modeling.trial import trying
from stillroom.students.calibration import Calibrated, Calibrator
from stillroom.students.exits.fitting import StageTargets, fit_exit, fit_precision, fit_static, static_share
from stillroom.students.export.exits import STATIC_LOGITS, Exit, Precision, add_exit, static_graph
from stillroom.students.export.network import save_graph
from stillroom.students.export.segments import Shapes, hand_on, part_of, rename, share_weights, state_name, view_name
from stillroom.students.learners.base import Layout, Learner

# The whole model reads each row that the cheap stages learn from. These limits keep that a small part of a run.
MOST_ROWS = 30_000
TOKENS_WITH_FURTHER_ROWS = 200_000
READ_AT_ONCE = 1024
MOST_LOST_TO_ROUNDING = 0.003  # Of accuracy. It is a part of what the cascade may lose.
OWN_OUTPUTS = ("logits", "general", "specific", "log_precision")

# The whole model's novelty reads these views. They are renamed, since each exit has views of its own.
FROZEN_VIEW = "frozen_view"
LATE_VIEW = "late_view"


@dataclass(frozen=True)
class _Reading:
    """What the whole model, with no calibration, made of the rows."""

    tokens: list[list[int]]
    taught: Outputs
    held_out: Outputs
    targets: Targets
    """Those of the first rows, which trained the whole model."""
    stage_targets: StageTargets

    def precision(self, logits: np.ndarray) -> Precision:
        return fit_precision(logits, self.targets) if "log_precision" in self.taught else None


def further_rows(learner: Learner, supervision: Supervision) -> list[str]:
    """Give the texts that have no role yet, as far as a short pass of the whole model reaches."""
    roles = supervision.roles
    unused = np.setdiff1d(np.arange(len(supervision.rows)), np.r_[roles.training, roles.tuning, roles.reference])
    sample = learner.tokens(supervision.rows.texts[:READ_AT_ONCE])
    affordable = int(TOKENS_WITH_FURTHER_ROWS / np.mean([len(row) for row in sample]))
    return supervision.rows.texts_at(unused[: max(affordable - len(roles.training), 0)])


def write_encoder_stages(
    graph: onnx.ModelProto,
    layout: Layout,
    calibrator: Calibrator,
    further_texts: Sequence[str],
    folder: Path,
    work: Path,
) -> dict[Stage, Calibrated]:
    """Train, calibrate and save every stage. Give them from the cheapest to the whole model."""
    whole = part_of(graph, [output.name for output in graph.graph.output if output.name in OWN_OUTPUTS], {})
    held_out = calibrator.runtime(whole, folder / GRAPH, calibrator.int8).run(calibrator.held_out)
    stages, segments, taught = _cheap_stages(graph, layout, calibrator, further_texts, held_out["logits"], folder, work)

    # Rounding hardly moves the training rows' views, so the whole model need not read those rows again.
    of_whole = calibrator.calibrate(whole, held_out, taught)
    save_graph(whole, folder / GRAPH)
    share_weights(list(segments.values()), whole, folder / GRAPH)
    for stage, segment in segments.items():
        save_graph(segment, folder / stage.graph)
    return stages | {WHOLE_MODEL: of_whole}


def _cheap_stages(
    graph: onnx.ModelProto,
    layout: Layout,
    calibrator: Calibrator,
    further_texts: Sequence[str],
    whole_logits: np.ndarray,
    folder: Path,
    work: Path,
) -> tuple[dict[Stage, Calibrated], dict[Stage, onnx.ModelProto], Outputs]:
    """Save the static stage. Give every cheap stage's calibration, the segments, and the outputs on the taught rows."""
    source, network, held_out, int8 = _source(graph, layout, calibrator, whole_logits, work)
    reading = _read(network, held_out, calibrator, further_texts)
    del network
    of_last = calibrator.calibrate(source, reading.held_out, reading.taught)
    rename(source, "general", FROZEN_VIEW)
    rename(source, "specific", LATE_VIEW)

    of_static, static_logits = _write_static(layout, reading, calibrator, folder)
    stages = {STATIC: of_static}
    segments = {}
    given: dict[str, Sequence[int | str]] = {}
    for block in layout.exits:
        made: dict[str, Sequence[int | str]] = {state_name(block): ["rows", "tokens", layout.width]}
        if layout.frozen_blocks <= block and FROZEN_VIEW not in given:
            made[FROZEN_VIEW] = ["rows", layout.width]
        stage = _segment_stage(block, int8)
        segments[stage] = part_of(source, [view_name(block), *made], given)
        stages[stage] = _add_exit(segments[stage], block, made, reading, static_logits, calibrator)
        given |= made

    if segments:
        last = _segment_stage(layout.depth, int8)
        segments[last] = part_of(source, [output.name for output in source.graph.output], given)
        stages[last] = of_last
    return stages, segments, reading.taught


def _segment_stage(block: int, int8: bool) -> Stage:
    return Stage(str(block), f"model.k{block}.onnx", block, int8=int8)


def _source(
    graph: onnx.ModelProto, layout: Layout, calibrator: Calibrator, whole_logits: np.ndarray, work: Path
) -> tuple[onnx.ModelProto, Runtime, Outputs, bool]:
    """Give the graph to cut, loaded too, with its outputs on the held-out rows and whether it has 8 bits."""
    task = calibrator.task
    if layout.exits and not calibrator.int8:
        with suppress(StillroomError), trying("The student cannot be given 8-bit weights", ""):
            small = copy.deepcopy(graph)
            calibrator.quantize(small, work)
            network = calibrator.runtime(small, work / "8 bits.onnx", int8=True)
            held_out = network.run(calibrator.held_out)
            temperature = calibrator.temperature(whole_logits)
            rounded = task.decide(task.probabilities(held_out["logits"], temperature))
            regret = task.regret(task.probabilities(whole_logits, temperature), rounded)
            if regret.mean() <= MOST_LOST_TO_ROUNDING:
                return small, network, held_out, True

    network = calibrator.runtime(graph, work / "source.onnx", calibrator.int8)
    return graph, network, network.run(calibrator.held_out), calibrator.int8


def _read(network: Runtime, held_out: Outputs, calibrator: Calibrator, further_texts: Sequence[str]) -> _Reading:
    supervision = calibrator.supervision
    training = np.sort(supervision.roles.training)[: max(MOST_ROWS, len(calibrator.trained))]
    texts = [*supervision.rows.texts_at(training), *further_texts]
    tokens = calibrator.learner.tokens(texts)
    notice(f"Teaching its cheap stages on {counted(len(texts), 'row')}.")
    taught = _in_parts(network, tokens)

    targets = supervision.targets(training)
    mean = np.vstack([targets.mean, calibrator.task.probabilities(taught["logits"][len(training) :])])
    stage_targets = StageTargets(mean, taught["logits"], calibrator.learner.recipe.seed, link=targets.link)
    return _Reading(tokens, taught, held_out, targets, stage_targets)


def _in_parts(network: Runtime, tokens: list[list[int]]) -> Outputs:
    """The rows are taken in the order of their lengths, so that every part makes full batches."""
    order = np.argsort([len(row) for row in tokens], kind="stable")
    parts = []
    with progress("Reading the rows", sum(map(len, tokens))) as advance:
        for start in range(0, len(tokens), READ_AT_ONCE):
            batch = [tokens[row] for row in order[start : start + READ_AT_ONCE]]
            parts.append(network.run(batch))
            advance(sum(map(len, batch)))
    return {name: np.concatenate([part[name] for part in parts])[order.argsort()] for name in parts[0]}


def _write_static(
    layout: Layout, reading: _Reading, calibrator: Calibrator, folder: Path
) -> tuple[Calibrated, tuple[np.ndarray, np.ndarray]]:
    """Also give its logits, on the held-out rows and on the taught ones."""
    static = fit_static(layout.word_table, reading.tokens, reading.stage_targets)
    path = folder / STATIC.graph
    network = calibrator.runtime(static_graph(static, None), path, static=True)
    held_out = network.run(calibrator.held_out)
    taught = network.run(reading.tokens)
    del network

    graph = static_graph(static, reading.precision(taught["logits"]))
    calibrated = calibrator.calibrate(graph, held_out, taught)
    hand_on(graph, {STATIC_LOGITS: ["rows", len(calibrator.task.labels)]})
    save_graph(graph, path)
    return calibrated, (held_out["logits"], taught["logits"])


def _add_exit(
    segment: onnx.ModelProto,
    block: int,
    handed_on: Shapes,
    reading: _Reading,
    static_logits: tuple[np.ndarray, np.ndarray],
    calibrator: Calibrator,
) -> Calibrated:
    """The exit is calibrated on the whole graph's own states, so no block is run again."""
    view = view_name(block)
    readout = fit_exit(reading.taught[view], reading.stage_targets)
    judged = calibrator.judged
    own = readout(torch.from_numpy(reading.held_out[view][judged])).numpy()
    share = static_share(own, static_logits[0][judged], calibrator.targets, calibrator.task.link)

    def outputs(views: np.ndarray, static: np.ndarray) -> Outputs:
        features = torch.from_numpy(views)
        logits = (1 - share) * readout(features).numpy() + share * static
        return {"logits": logits, "general": views, "specific": readout.hidden_layer(features).numpy()}

    held_out = outputs(reading.held_out[view], static_logits[0])
    taught = outputs(reading.taught[view], static_logits[1])
    add_exit(segment, view, Exit(readout, share, reading.precision(taught["logits"])))
    calibrated = calibrator.calibrate(segment, held_out, taught)
    hand_on(segment, handed_on)
    return calibrated
