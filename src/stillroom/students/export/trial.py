"""The export of a pretrained student, tried before it is trained.

Tracing takes time in proportion to the depth, so a copy with only the first few blocks is tried. A success is
remembered for the architecture and the versions of the libraries, and later runs try nothing.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stillroom.core import hub
from stillroom.core.errors import StillroomError, writing
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import notice
from stillroom.inference.runtime import Runtime
from stillroom.llm import cache
from stillroom.modeling.batches import Tokens, model_inputs
from stillroom.modeling.lora import blocks, merge_adapters
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.trial import trying
from stillroom.students.export.network import export_network, save_graph
from stillroom.students.export.quantization import quantize
from stillroom.students.networks import AdaptedStudent

FEWEST_BLOCKS = 2
TOLERANCE = 1e-2  # Of an output's norm. Rounding gives about 1e-6, and a graph that is tied to one shape about 1.
LIBRARIES = ("stillroom", "torch", "transformers", "peft", "onnx", "onnxscript", "onnxruntime")
SUCCESSES = "exports.sqlite"
REMEDY = "Choose another --student."

Around = Callable[[Any], AdaptedStudent]

_passed: set[str] = set()  # This serves where the cache cannot be written.


def try_export(
    model: Pretrained, around: Around, batches: Sequence[Tokens], int8: bool = False, windowed: bool = False
) -> None:
    """Refuse `model` unless the student that `around` makes of it gives the same outputs in ONNX as in torch.

    With `int8`, its 8-bit form must run too.
    """
    key = _key(model, (int8, windowed))
    if key in _passed or _remembered(key):
        return

    notice(f"Trying the export of {model.name}, which later runs will skip.")
    with torch.random.fork_rng(devices=[]):
        if not _passes_when_shallow(model, around, batches, int8):
            _export_and_compare(model.name, model.load(), around, batches, int8)

    _passed.add(key)
    with suppress(StillroomError):
        cache.remember([key], np.ones((1, 1)), 0.0, cache.cache_file().with_name(SUCCESSES))


def _key(model: Pretrained, form: object) -> str:
    config = {name: value for name, value in model.config.to_dict().items() if name != "_name_or_path"}
    own_code = hub.revision(model.pinned_name) if model.trust_remote_code else None
    return fingerprint(config, own_code, model.kind, model.embedder, form, [version(name) for name in LIBRARIES])


def _remembered(key: str) -> bool:
    """A run that asks no language model needs no cache, so a cache that cannot be used only costs it this trial."""
    with suppress(StillroomError):
        return cache.recall([key], cache.cache_file().with_name(SUCCESSES))[0] is not None
    return False


def _passes_when_shallow(model: Pretrained, around: Around, batches: Sequence[Tokens], int8: bool) -> bool:
    """A failure here refuses nothing, because the removal of the blocks may have caused it."""
    backbone = model.load()
    with suppress(StillroomError), trying(f"{model.name} cannot be shortened", REMEDY):
        if _drop_repeated_blocks(backbone):
            _export_and_compare(model.name, backbone, around, batches, int8)
            return True
    return False


def _drop_repeated_blocks(backbone: Any) -> bool:
    """Keep the first blocks, up to one of every kind. Say whether any was dropped."""
    config = backbone.config.get_text_config()
    stack = blocks(backbone.base_model)
    attentions = getattr(config, "layer_types", None) or [None] * len(stack)
    kinds = [
        (attention, [type(part) for part in block.modules()])
        for attention, block in zip(attentions, stack, strict=False)
    ]
    depth = max([FEWEST_BLOCKS, *(kinds.index(kind) + 1 for kind in kinds)])
    if depth >= len(stack):
        return False

    for part in list(backbone.modules()):
        if isinstance(part, torch.nn.ModuleList) and list(part) == stack:
            del part[depth:]
    config.num_hidden_layers = depth
    return True


def _export_and_compare(name: str, backbone: Any, around: Around, batches: Sequence[Tokens], int8: bool) -> None:
    with trying(f"{name} cannot be run as a student", REMEDY), torch.no_grad():
        student = around(backbone).eval()
        merge_adapters(student.backbone.base_model)
        inputs = [model_inputs(batch, student.pad_id, torch.device("cpu")) for batch in batches]
        expected = [student(*batch)._asdict() for batch in inputs]

    with tempfile.TemporaryDirectory() as folder, trying(f"{name} cannot be written as ONNX", REMEDY):
        graph = export_network(student, name)
        path = Path(folder, "trial.onnx")
        with writing(path):
            save_graph(graph, path)
        runtime = Runtime(path, student.pad_id)
        results = [
            runtime.session.run(None, {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})
            for ids, mask in inputs
        ]
        if int8:
            with trying(f"{name} cannot be given 8-bit weights", "Drop --int8."):
                quantize(graph, batches[-1], student.pad_id, Path(folder, "ranges.onnx"))
                save_graph(graph, Path(folder, "int8.onnx"))
                Runtime(Path(folder, "int8.onnx"), student.pad_id, int8=True).run(batches[-1])

    for (ids, _), wanted, result in zip(inputs, expected, results, strict=True):
        for output, values in zip(runtime.outputs, result, strict=True):
            if not _agree(values, wanted[output].numpy()):
                raise StillroomError(
                    f"{name} cannot be written as ONNX: on texts of {ids.shape[1]} tokens, the graph computes other"
                    f" values than the model does. {REMEDY}"
                )


def _agree(values: np.ndarray, expected: np.ndarray) -> bool:
    if values.shape != expected.shape:
        return False
    return bool(np.linalg.norm(values - expected) <= TOLERANCE * np.linalg.norm(expected))
