"""`map` over a Ray cluster, in order.

This process reads the items and takes the results, so the workers need no access to its files. Ray Data runs a task
again if its worker dies, and a result is given only once and in its place.
"""

import logging
import os
import pickle
import re
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np

from stillroom.core.errors import StillroomError, first_line
from stillroom.core.extras import installed
from stillroom.core.progress import counted, notice

Item = TypeVar("Item")
Result = TypeVar("Result")

ADDRESS, CONNECT_SECONDS = "RAY_ADDRESS", 10
ITEMS_PER_WORKER, FEWEST_ITEMS = 2, 16  # In a window. Two windows are in memory at once.
_HOST_AND_PORT = re.compile(r"(?:ray://)?\[?(.+?)\]?:([0-9]+)")
_ready: dict[str, Callable[[Any], Any]] = {}  # In a worker: the last function that it made.


class Workers(Generic[Item, Result]):
    """Each worker calls `make` once, for the function to apply. It has one core, and a GPU if any may be used."""

    def __init__(self, make: Callable[[], Callable[[Item], Result]], gpus: bool = False) -> None:
        self._ray = connect()
        self._make, self._name = self._ray.put(make), uuid.uuid4().hex
        self._gpus = int(gpus and "GPU" in self._ray.cluster_resources())

    def map(self, items: Iterable[Item]) -> Iterator[Result]:
        """The next window starts before this one is waited for, so no worker idles at a window's end."""
        items = iter(items)
        running: Iterator[Result] = iter(())
        try:
            while window := [pickle.dumps(item) for item in islice(items, self._window())]:
                running, earlier = self._started(window), running
                yield from earlier
            yield from running
        except self._ray.exceptions.RayError as error:
            raise _failure(error) from error

    def _window(self) -> int:
        workers = self._ray.cluster_resources().get("GPU" if self._gpus else "CPU", 0)
        return max(FEWEST_ITEMS, ITEMS_PER_WORKER * int(workers))

    def _started(self, window: list[bytes]) -> Iterator[Result]:
        import pyarrow

        blocks = [pyarrow.table({"place": [place], "item": [item]}) for place, item in enumerate(window)]
        dataset = self._ray.data.from_arrow(blocks).map_batches(
            _apply,
            fn_kwargs={"make": [self._make], "name": self._name},
            batch_size=None,
            num_cpus=1,
            num_gpus=self._gpus,
            max_calls=0,  # A worker with a GPU would otherwise be replaced after each task.
        )
        rows = iter(dataset.iter_rows())
        return _in_order(chain([next(rows)], rows))  # Asking for a row is what starts a dataset.


def connect() -> Any:
    """Ray, joined to the cluster that the program has or that `RAY_ADDRESS` names, or else to a new one."""
    if not (address := os.environ.get(ADDRESS)):
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this keeps it to loopback.
    with installed():
        import ray
        import ray.data

    if not ray.is_initialized():
        options = {} if address else {"include_dashboard": False}
        try:
            if port := _HOST_AND_PORT.fullmatch(address or ""):  # Ray would try for ten minutes.
                socket.create_connection((port[1], int(port[2])), CONNECT_SECONDS).close()
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # A bad address, a silent one and another version each raise their own type.
            cause = first_line(error)
            raise StillroomError(
                f"Cannot reach Ray at {address or 'this machine'}: {cause}. Set {ADDRESS} to the head node's host:port,"
                " or unset it for a local cluster."
            ) from error
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        notice(f"Ray has {counted(int(ray.cluster_resources().get('CPU', 0)), 'core')}.")
    return ray


def _apply(batch: dict[str, np.ndarray], make: list[Any], name: str) -> dict[str, Any]:
    def result(item: bytes) -> Any:
        try:
            if name not in _ready:
                import ray

                _ready.clear()
                _ready[name] = ray.get(make[0])()
            return _ready[name](pickle.loads(item))
        except Exception as error:  # Ray would bury its message in a traceback.
            return error if isinstance(error, StillroomError) else _failure(error)

    return {"place": batch["place"], "result": [pickle.dumps(result(item)) for item in batch["item"]]}


def _failure(error: Exception) -> StillroomError:
    cause = re.sub(r"\x1b\[[0-9;]*m|\s+", " ", str(getattr(error, "cause", None) or error)).strip(" .")
    return StillroomError(
        f"A Ray task failed: {cause[:300] or type(error).__name__}. Check that every node has this version of stillroom"
        " and of Python, and memory for a copy of the model on each core."
    )


def _in_order(rows: Iterator[dict[str, Any]]) -> Iterator[Any]:
    waiting, due = {}, 0
    for row in rows:
        waiting[row["place"]] = row["result"]
        while due in waiting:
            result, due = pickle.loads(waiting.pop(due)), due + 1
            if isinstance(result, StillroomError):
                raise result
            yield result
