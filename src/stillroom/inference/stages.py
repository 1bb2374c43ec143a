"""A model's graphs, loaded, and the hidden states that one stage hands on to the next."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from stillroom.data.task import Task
from stillroom.inference.policy import Outputs, Route, Stage
from stillroom.inference.runtime import Runtime

RESULTS = ("probabilities", "aleatoric", "epistemic", "novelty")  # Any other output is meant for a later stage.
CHUNK_TOKENS = 100_000  # This bounds the hidden states that wait between two stages.

Tokens = Sequence[Sequence[int]]


class Stages:
    def __init__(self, folder: Path, stages: Sequence[Stage], pad_id: int, int8: bool) -> None:
        self.runtimes = {
            stage.name: Runtime(folder / stage.graph, pad_id, int8 or stage.int8, stage.static) for stage in stages
        }

    def follow(self, task: Task, route: Route, tokens: Tokens) -> Outputs:
        """Take the rows along a route. Those that go on are batched afresh for each stage."""
        parts = [route.follow(task, len(chunk), _Pass(self.runtimes, chunk).run) for chunk in _chunks(tokens)]
        return _joined(parts)

    def run_all(self, tokens: Tokens) -> tuple[dict[str, Outputs], dict[str, float]]:
        """Give every stage's outputs on every row, and the seconds that each stage took."""
        parts: dict[str, list[Outputs]] = {name: [] for name in self.runtimes}
        seconds = dict.fromkeys(self.runtimes, 0.0)
        for chunk in _chunks(tokens):
            current = _Pass(self.runtimes, chunk)
            for name in self.runtimes:
                start = time.perf_counter()
                parts[name].append(current.run(name, np.arange(len(chunk))))
                seconds[name] += time.perf_counter() - start
        return {name: _joined(each) for name, each in parts.items()}, seconds


def along(task: Task, route: Route, outputs: Mapping[str, Outputs]) -> Outputs:
    """Give what `route` makes of rows on which every stage has been run already."""

    def looked_up(stage: str, rows: np.ndarray) -> Outputs:
        return {name: values[rows] for name, values in outputs[stage].items()}

    return route.follow(task, len(outputs[route.stages[0]]["novelty"]), looked_up)


class _Pass:
    """Some rows on their way through the stages."""

    def __init__(self, runtimes: Mapping[str, Runtime], tokens: Tokens) -> None:
        self.runtimes = runtimes
        self.tokens = tokens
        self.handed_on: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def run(self, stage: str, rows: np.ndarray) -> Outputs:
        """`rows` rise, and are among those that the stage before was given."""
        runtime = self.runtimes[stage]
        given = {}
        for name in runtime.further_inputs:
            earlier_rows, values = self.handed_on[name]
            given[name] = values[np.searchsorted(earlier_rows, rows)]
            if values.dtype == object:  # The tokens' states are read once, and take much memory.
                del self.handed_on[name]

        tokens = self.tokens if len(rows) == len(self.tokens) else [self.tokens[row] for row in rows]
        outputs = runtime.run(tokens, given)
        self.handed_on |= {name: (rows, values) for name, values in outputs.items() if name not in RESULTS}
        return {name: values for name, values in outputs.items() if name in RESULTS}


def _chunks(tokens: Tokens) -> Iterator[Tokens]:
    numbers = np.cumsum([len(row) for row in tokens]) // CHUNK_TOKENS
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return (tokens[start:end] for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True))


def _joined(parts: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
