"""An ONNX graph over token ids, in length-sorted batches."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from stillroom.core.batching import length_batches, padded

BATCH_TOKENS = 512  # A batch's activations then stay in one core's cache.
PADDING = 0.1

# A static graph does so little for each token that the calls would cost more than the padding.
STATIC_BATCH_TOKENS = 2048
STATIC_PADDING = 1.0
SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # Its kernel takes several times as long as the two that it replaces.
TOKEN_INPUTS = ("input_ids", "attention_mask")


class Runtime:
    """Runs a batch on each core, which beats sharing every small product between cores and waiting for the slowest."""

    def __init__(self, graph: Path, pad_id: int, int8: bool = False, static: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It keeps a plan for every shape seen, and so grows with the table.
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=SLOWER_FUSIONS
        )
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.further_inputs = [each.name for each in self.session.get_inputs() if each.name not in TOKEN_INPUTS]
        self.pad_id = pad_id
        self.static = static
        # Padding changes sums in their last bit. Rounding to 8 bits can magnify that, so such a graph is never padded.
        self.padding = STATIC_PADDING if static else 0.0 if int8 else PADDING

    def run(
        self, tokens: Sequence[Sequence[int]], given: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """`given` holds the further inputs. There and in the result, a value for each token is an array of arrays."""
        lengths = [len(row) for row in tokens]
        threads = usable_cores()
        most = STATIC_BATCH_TOKENS if self.static else min(BATCH_TOKENS, sum(lengths) // threads + 1)
        batches = length_batches(lengths, most, self.padding)[::-1]

        def one(rows: np.ndarray) -> list[np.ndarray]:
            ids, mask = padded([tokens[row] for row in rows.tolist()], self.pad_id)
            further = {name: _stacked(values[rows], mask) for name, values in (given or {}).items()}
            outputs = self.session.run(None, {"input_ids": ids, "attention_mask": mask, **further})
            return [_unpadded(output, mask) if output.ndim == 3 else output for output in outputs]

        if len(batches) == 1 or (self.static and sum(lengths) < STATIC_BATCH_TOKENS):
            results = list(map(one, batches))
        else:
            with ThreadPoolExecutor(threads) as pool:
                results = list(pool.map(one, batches))
        order = np.concatenate(batches).argsort()
        return {name: np.concatenate(parts)[order] for name, *parts in zip(self.outputs, *results, strict=True)}


def _stacked(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    states = np.zeros((*mask.shape, values[0].shape[1]), np.float32)
    states[mask > 0] = np.concatenate(list(values))
    return states


def _unpadded(states: np.ndarray, mask: np.ndarray) -> np.ndarray:
    rows = np.empty(len(states), object)
    for row, length in enumerate(mask.sum(1)):
        rows[row] = states[row, :length]
    return rows


def usable_cores() -> int:
    """The cores that this process may use; `OMP_NUM_THREADS` lowers the number, as it does for torch."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) or cores) if limit.isdigit() else cores
