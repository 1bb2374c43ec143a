"""Which tokens each step trains on, and what each weighs. Nothing here depends on devices or micro-batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stillroom.pretraining.batches import Piece
from stillroom.pretraining.corpus import Corpus, Spans
from stillroom.pretraining.settings import Averaging, PretrainSettings

USUAL_STEPS = 200
FEWEST_TOKENS = 1 << 10
MOST_TOKENS = 1 << 18


@dataclass(frozen=True)
class Part:
    """The corpus or the replay, divided."""

    name: str
    corpus: Corpus
    training: Spans
    held_out: Spans


class DataSchedule:
    """One shuffled stream of spans, cut into steps wherever it passes a multiple of `tokens_per_step`.

    No span is cut, so a step's own count varies a little. The divisor of its loss does not.
    """

    def __init__(self, parts: Sequence[Part], settings: PretrainSettings) -> None:
        share = settings.replay_share if len(parts) > 1 else 0.0
        total = settings.tokens or (settings.epochs or 1) * parts[0].training.tokens / (1 - share)
        drawn = [
            _drawn(part.training, max(1, round(total * fraction)), [settings.seed, number])
            for number, (part, fraction) in enumerate(zip(parts, (1 - share, share), strict=False))
        ]
        progress = np.concatenate([(spans.targets.cumsum() - spans.targets / 2) / spans.tokens for spans in drawn])
        order = np.argsort(progress, kind="stable")

        self.parts = parts
        self.tokens_from = [spans.tokens for spans in drawn]
        self.sources = np.repeat(np.arange(len(drawn), dtype=np.int8), list(map(len, drawn)))[order]
        self.spans = Spans(*np.hstack([[spans.starts, spans.lengths, spans.targets] for spans in drawn])[:, order])

        usual = np.clip(2 ** round(math.log2(self.spans.tokens / USUAL_STEPS)), FEWEST_TOKENS, MOST_TOKENS)
        self.tokens_per_step = settings.tokens_per_step or int(usual)
        steps = (self.spans.targets.cumsum() - self.spans.targets) // self.tokens_per_step
        self.bounds = np.r_[0, np.flatnonzero(np.diff(steps)) + 1, len(steps)]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def lengths(self, step: int) -> np.ndarray:
        return self.spans.lengths[self.bounds[step] : self.bounds[step + 1]]

    def targets(self, step: int) -> np.ndarray:
        return self.spans.targets[self.bounds[step] : self.bounds[step + 1]]

    def weights(self, step: int, averaging: Averaging) -> np.ndarray:
        """Of each trained token, in each of the step's spans."""
        targets = self.targets(step)
        return np.full(len(targets), 1 / self.tokens_per_step) if averaging == "token" else 1 / (targets * len(targets))

    def pieces(self, step: int, averaging: Averaging) -> list[Piece]:
        indices = range(self.bounds[step], self.bounds[step + 1])
        pieces = (self.parts[self.sources[at]].corpus.read(self.spans[at : at + 1])[0] for at in indices)
        return [
            replace(piece, weight=weight) for piece, weight in zip(pieces, self.weights(step, averaging), strict=True)
        ]


def _drawn(spans: Spans, tokens: int, seed: list[int]) -> Spans:
    """Shuffled passes over the spans, up to the one that reaches `tokens`."""
    passes = range(-(-tokens // spans.tokens))
    order = np.concatenate([np.random.default_rng([*seed, epoch]).permutation(len(spans)) for epoch in passes])
    return spans[order[: np.searchsorted(spans.targets[order].cumsum(), tokens) + 1]]
