"""An encoder that reads a long text in windows, in time linear in its length. `export/windows.py` writes it as ONNX.

A text is cut into the fewest windows of equal length that fit, and each is framed as a text of its own. A label's logit
is a mean over the windows that leans towards those which speak for the label most (auto-pool, arXiv 1804.10070). How
far it leans is learned: not at all suits a review's tone, and fully suits one sentence that decides.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from stillroom.students.heads import QUICKER
from stillroom.students.networks import EncoderStudent, Outputs

MOST_TOKENS = 32_768  # Of one text. It bounds the memory that one row takes.
TOKENS_AT_ONCE = 8192
FIRST_SHARPNESS = 1.0


@dataclass(frozen=True)
class Framing:
    before: int
    """The number of tokens that the tokenizer puts before a text."""
    size: int
    """The most tokens of the text in one window."""
    after: int
    centred: bool
    """Whether only the differences between a window's logits mean anything, as under a softmax."""


class WindowedStudent(EncoderStudent):
    tokens_at_once = TOKENS_AT_ONCE

    def __init__(self, backbone: Any, framing: Framing, **options: Any) -> None:
        super().__init__(backbone, **options)
        self.framing = framing
        self.leaning = torch.nn.Parameter(torch.zeros(self.classes.out_features))

    @property
    def sharpness(self) -> torch.Tensor:
        return FIRST_SHARPNESS + QUICKER * self.leaning

    def traceable(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Outputs:
        """Read rows that are windows already."""
        return super().forward(input_ids, attention_mask)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Outputs:
        rows = [ids[:length] for ids, length in zip(input_ids, attention_mask.sum(1).tolist(), strict=True)]
        windows = [self._windows(row) for row in rows]
        flat = [window for each in windows for window in each]
        ids = torch.nn.utils.rnn.pad_sequence(flat, batch_first=True, padding_value=self.pad_id)
        mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(window) for window in flat], batch_first=True)
        read = self.traceable(ids, mask)

        counts = [len(each) for each in windows]
        with torch.autocast(input_ids.device.type, enabled=False):
            logits = torch.stack([self._pooled(each) for each in read.logits.split(counts)])
            means = (
                torch.stack([each.mean(0) for each in part.split(counts)]) for part in read[1:] if part is not None
            )
            return Outputs(logits, *means)

    def _windows(self, row: torch.Tensor) -> list[torch.Tensor]:
        before, after = self.framing.before, self.framing.after
        own = len(row) - before - after
        count = max(-(-own // self.framing.size), 1)
        edges = [before + own * place // count for place in range(count + 1)]
        return [torch.cat([row[:before], row[start:end], row[before + own :]]) for start, end in pairwise(edges)]

    def _pooled(self, logits: torch.Tensor) -> torch.Tensor:
        logits = logits - logits.mean(1, keepdim=True) if self.framing.centred else logits
        return ((self.sharpness * logits).softmax(0) * logits).sum(0)
