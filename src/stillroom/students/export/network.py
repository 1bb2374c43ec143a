"""The student's network as an ONNX graph of standard operators, and as safetensors."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file

from stillroom.core.errors import StillroomError, first_line
from stillroom.students.export.segments import hide_output, state_name, view_name
from stillroom.students.export.windows import in_windows
from stillroom.students.networks import EncoderStudent, Outputs, Student
from stillroom.students.windows import WindowedStudent

OPSET = 23  # The first with a standard attention operator, which runs as one fused kernel.
LARGEST_SINGLE_FILE = 1_900_000_000  # Protocol buffers stop at 2 GB.


class _Graph(torch.nn.Module):
    def __init__(self, student: Student, exits: Sequence[int]) -> None:
        super().__init__()
        self.student = student
        self.exits = exits

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.exits and isinstance(self.student, EncoderStudent):
            outputs, states, views = self.student.with_exits(input_ids, attention_mask, self.exits)
        else:
            outputs, states, views = self.student.traceable(input_ids, attention_mask), [], []
        return (*(output for output in outputs if output is not None), *states, *views)


def export_network(student: Student, name: str = "The student", exits: Sequence[int] = ()) -> onnx.ModelProto:
    """The graph's outputs are the student's own, with no calibration yet. The adapters must have been merged.

    For each of the blocks `exits` it also gives the mean state, and the tokens' states have a name inside it.
    """
    mask = torch.ones(3, 7, dtype=torch.int64)
    mask[0, 5:] = 0
    own = Outputs._fields[: None if student.head.is_dirichlet else -1]
    outputs = [*own, *map(state_name, exits), *map(view_name, exits)]
    inputs = {"input_ids": 5 * mask, "attention_mask": mask}
    graph = traced(_Graph(student, exits), inputs, outputs, {0: "rows", 1: "tokens"}, name)
    for block in exits:
        hide_output(graph, state_name(block))
    if isinstance(student, WindowedStudent):
        in_windows(graph, student)
    return graph


def traced(
    module: torch.nn.Module,
    inputs: dict[str, torch.Tensor],
    outputs: Sequence[str],
    free_axes: dict[int, str],
    name: str = "The student",
) -> onnx.ModelProto:
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)

    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=(free_axes,) * len(inputs),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise StillroomError(f"{name} cannot be written as ONNX: {cause}. Choose another --student.") from error

    assert program is not None
    graph = program.model_proto
    # The exporter's notes hold stack traces, with the paths of the machine that trained the model.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input, *graph.graph.output):
        part.ClearField("metadata_props")
    return graph


def save_graph(graph: onnx.ModelProto, path: Path) -> None:
    if sum(len(weight.raw_data) for weight in graph.graph.initializer) < LARGEST_SINGLE_FILE:
        onnx.save(graph, path)
        return
    emptied = onnx.ModelProto()  # Saving external data takes the weights out of the graph that it is given.
    emptied.CopyFrom(graph)
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)
    onnx.save(emptied, path, save_as_external_data=True, location=f"{path.name}.data")


def save_weights(student: Student, folder: Path) -> None:
    """The backbone as its own class saves it, and the heads beside it."""
    student.backbone.save_pretrained(folder)
    heads = {name: weight for name, weight in student.state_dict().items() if not name.startswith("backbone.")}
    save_file(heads, folder / "heads.safetensors")
