"""An ONNX graph over token ids, in length-sorted batches."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from stillroom.core.batching import length_batches, padded

BATCH_TOKENS = 512  # A batch's activations then stay in one core's cache.
PADDING = 0.1


class Runtime:
    """Runs a batch on each core, which beats sharing every small product between cores and waiting for the slowest."""

    def __init__(self, graph: Path, pad_id: int, int8: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It keeps a plan for every shape seen, and so grows with the table.
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.pad_id = pad_id
        # Padding changes sums in their last bit. Rounding to 8 bits can magnify that, so such a graph is never padded.
        self.padding = 0.0 if int8 else PADDING

    def run(self, tokens: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
        lengths = [len(row) for row in tokens]
        threads = usable_cores()
        batches = length_batches(lengths, min(BATCH_TOKENS, sum(lengths) // threads + 1), self.padding)[::-1]

        def one(rows: np.ndarray) -> list[np.ndarray]:
            ids, mask = padded([tokens[row] for row in rows], self.pad_id)
            return self.session.run(None, {"input_ids": ids, "attention_mask": mask})

        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(one, batches))
        order = np.concatenate(batches).argsort()
        return {name: np.concatenate(parts)[order] for name, *parts in zip(self.outputs, *results, strict=True)}


def usable_cores() -> int:
    """The cores that this process may use; `OMP_NUM_THREADS` lowers the number, as it does for torch."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) or cores) if limit.isdigit() else cores
