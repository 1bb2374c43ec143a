"""What a model's first, frozen blocks make of each row, kept so that training need not compute it again.

The unchanged model is the reference.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from stillroom.modeling.lora import blocks

ROOM_BYTES = 512 * 2**20
# In these architectures a block passes nothing to the next but its tokens' states.
ARCHITECTURES = ("bert", "roberta", "xlm-roberta", "modernbert")


class FrozenStates:
    def __init__(self, model: Any, frozen_blocks: int) -> None:
        """`model` is a base model, which is called with `input_ids` and an `attention_mask` padded on the right."""
        self.model = model
        self.blocks = blocks(model)[:frozen_blocks] if model.config.model_type in ARCHITECTURES else []
        self._states: dict[bytes, torch.Tensor] = {}
        self._bytes = 0

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Keep the states of the rows that the model reads, until the room is full."""
        batch: list[tuple[bytes, int]] = []

        def note_rows(model: Any, arguments: Any, inputs: dict[str, Any]) -> None:
            batch[:] = _rows(inputs)

        def keep(block: Any, arguments: Any, states: torch.Tensor) -> None:
            for (key, length), row in zip(batch, states, strict=True):
                if key not in self._states and self._bytes + row[:length].nbytes <= ROOM_BYTES:
                    self._states[key] = row[:length].detach().clone()
                    self._bytes += row[:length].nbytes

        with ExitStack() as hooks:
            if self.blocks and self.model.device.type == "cpu":  # A GPU has less memory to spare, and less need.
                hooks.enter_context(self.model.register_forward_pre_hook(note_rows, with_kwargs=True))
                hooks.enter_context(self.blocks[-1].register_forward_hook(keep))
            yield

    @contextmanager
    def reused(self) -> Iterator[None]:
        """Skip the frozen blocks for each batch whose rows are all kept."""

        def restore_blocks() -> None:
            for block in self.blocks:
                vars(block).pop("forward", None)

        def skip_blocks(model: Any, arguments: Any, inputs: dict[str, Any]) -> None:
            restore_blocks()
            keys = [key for key, _ in _rows(inputs)]
            if all(key in self._states for key in keys):
                states = pad_sequence([self._states[key] for key in keys], batch_first=True)
                states = torch.nn.functional.pad(states, (0, 0, 0, inputs["input_ids"].shape[1] - states.shape[1]))
                for block in self.blocks:
                    block.forward = lambda *_, **__: states

        with ExitStack() as hooks:
            if self._states:
                hooks.enter_context(self.model.register_forward_pre_hook(skip_blocks, with_kwargs=True))
                hooks.callback(restore_blocks)
            yield


def _rows(inputs: dict[str, Any]) -> list[tuple[bytes, int]]:
    """Give each row's tokens, without their padding, and their number."""
    lengths = inputs["attention_mask"].sum(1).tolist()
    return [(row[:length].tobytes(), length) for row, length in zip(inputs["input_ids"].numpy(), lengths, strict=True)]
