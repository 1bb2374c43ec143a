"""torch's ONNX exporter, made to trace each architecture only once for all the quick tests.

A trace takes about ten seconds, even of a tiny model, and does not depend on the values of the weights. So it is kept
before its constants are folded, and each later export gives it the module's own weights and then optimises it.
"""

import onnx
import onnx_ir
import torch

from stillroom.core.hashing import fingerprint

EXPORT = torch.onnx.export
PLAIN = (bool, int, float, str)
UNTRACED = ("_name_or_path", "initializer_range", "architectures", "dtype", "transformers_version")


def architecture(module):
    """Give all that a trace of `module` depends on."""
    parts = []
    for name, part in module.named_modules():
        settings = {
            key: value for key, value in vars(part).items() if isinstance(value, PLAIN) and key != "name_or_path"
        }
        config = getattr(part, "config", None)
        config = config.to_dict() | dict.fromkeys(UNTRACED) if hasattr(config, "to_dict") else config
        parts.append((name, type(part).__qualname__, settings, config))
    return parts, {name: (weight.shape, weight.dtype) for name, weight in weights(module).items()}


def weights(module):
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    return {name: weight.detach().clone() for name, weight in named}


def exporter(shared):
    """Give a stand-in for `torch.onnx.export` that keeps its traces by means of the fixture `shared`."""

    def export(module, inputs, **options):
        def trace(folder):
            onnx.save(EXPORT(module, inputs, optimize=False, **options).model_proto, folder / "trace.onnx")

        key = fingerprint(architecture(module), [one.shape for one in inputs], options)
        model = onnx_ir.from_proto(onnx.load(shared(f"trace-{key[:16]}", trace) / "trace.onnx"))
        program = torch.onnx.ONNXProgram(model, None)
        program.apply_weights({name: one for name, one in weights(module).items() if name in model.graph.initializers})
        program.optimize()
        return program

    return export
