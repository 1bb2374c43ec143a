"""Where a teacher's model answers: in this process, or on the workers of a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from stillroom.core.cluster import Workers
from stillroom.modeling.devices import Hardware, choose_hardware

Part = TypeVar("Part")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Placement:
    hardware: Hardware
    """This process's own."""
    worker_device: str | None = None
    """The device, such as "auto", on which each of Ray's workers runs the model. Without it, Ray is not used."""

    @classmethod
    def choose(cls, device: str, ray: bool) -> "Placement":
        # A worker sees only its own GPU, so a number after the name means nothing there.
        return cls(choose_hardware(device), device.partition(":")[0] if ray else None)

    @property
    def on_ray(self) -> bool:
        return self.worker_device is not None

    def mapper(
        self, load: Callable[[Hardware], Callable[[Part], Iterable[Result]]]
    ) -> Callable[[Iterable[Part]], Iterator[Iterable[Result]]]:
        """Give a `map` of the function that `load` makes. It is made once here, or once on each worker."""
        if (device := self.worker_device) is None:
            return partial(map, load(self.hardware))

        def on_a_worker() -> Callable[[Part], list[Result]]:
            answer = load(choose_hardware(device))
            return lambda part: list(answer(part))

        return Workers(on_a_worker, gpus=device != "cpu").map
