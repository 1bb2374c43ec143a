"""Tasks × arms × seeds. Each cell's per-item results are one file, so a stopped study goes on where it was."""

import fcntl
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stillroom.core.files import atomic_file
from stillroom.modeling.devices import Hardware, choose_hardware

Result = dict[str, np.ndarray]


class Cell(NamedTuple):
    task: str
    arm: str
    seed: int


@dataclass(frozen=True)
class Bench:
    """Where a study runs, and at what size."""

    data: Path
    folder: Path
    scale: Any
    device: str = "auto"

    @cached_property
    def hardware(self) -> Hardware:
        return choose_hardware(self.device)

    def file(self, cell: Cell) -> Path:
        return self.folder / "cells" / f"{cell.task}.{cell.arm}.{cell.seed}.npz"

    def scratch(self, cell: Cell) -> Path:
        return self.folder / "scratch" / self.file(cell).stem

    def shared(self, name: str, make: Callable[[], Result]) -> Result:
        """What several cells need. One process makes it, and the others wait."""
        path = self.folder / "shared" / f"{name}.npz"
        with locked(path, wait=True):
            if not path.exists():
                save(path, make())
        return load(path)


def run_cells(bench: Bench, cells: Sequence[Cell], run: Callable[[Bench, Cell], Result]) -> None:
    """Processes may share a study: each passes over the cells that another holds, and at last waits for them."""
    for wait in (False, True):
        for number, cell in enumerate(cells, 1):
            path = bench.file(cell)
            with locked(path, wait) as held:
                if held and not path.exists():
                    start = time.process_time()
                    result = run(bench, cell)
                    seconds = time.process_time() - start
                    save(path, result | {"core_seconds": np.array(seconds)})
                    print(f"Cell {number} of {len(cells)}: {path.stem}, {seconds:.0f} s", file=sys.stderr, flush=True)


@contextmanager
def locked(path: Path, wait: bool) -> Iterator[bool]:
    """The system frees the lock of a process that dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


def save(path: Path, result: Result) -> None:
    with atomic_file(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **result)


def load(path: Path) -> Result:
    with np.load(path) as arrays:
        return dict(arrays)
