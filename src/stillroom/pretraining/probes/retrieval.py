"""Retrieval puzzles fitted to a length, and scored both by what a model writes and by the answer's likelihood.

Writing alone can mislead: a model that begins with a preamble may run out of tokens although it knows the answer.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from stillroom.core.errors import StillroomError
from stillroom.core.progress import progress
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.probes.choices import continued, prompted
from stillroom.pretraining.probes.measures import Measure
from stillroom.pretraining.probes.puzzles import PUZZLES, Puzzle
from stillroom.pretraining.probes.reader import Reader

PREAMBLE = 24  # Tokens that a model may write besides the answer's.


@dataclass(frozen=True)
class Retrieval:
    puzzles: dict[str, list[Puzzle]]

    @classmethod
    def generated(cls, models: Sequence[Pretrained], length: int, samples: int, seed: int) -> "Retrieval":
        """Each is the largest that every model can read, with room for its answer."""

        def fitted(name: str, sample: int) -> Puzzle:
            def made(size: int) -> Puzzle:
                return PUZZLES[name](Random(f"{seed} {name} {sample}"), size)

            def tokens(size: int) -> int:
                puzzle = made(size)
                return max(len(prompted(model, puzzle.prompt + puzzle.ending)) for model in models) + PREAMBLE

            if tokens(0) > length:
                raise StillroomError(
                    f'The retrieval task "{name}" needs about {tokens(0):,} tokens, and the length is {length:,}. Give'
                    " a greater length, or set the samples to 0."
                )
            return made(bisect_right(range(length), length, lo=1, key=tokens) - 1)

        return cls({name: [fitted(name, sample) for sample in range(samples)] for name in PUZZLES})

    def measure(self, reader: Reader) -> list[Measure]:
        measures = []
        with progress("Retrieving", len(self.puzzles)) as advance:
            for name, puzzles in self.puzzles.items():
                items = [str(number + 1) for number in range(len(puzzles))]
                pieces = [continued(reader.source, puzzle.prompt, puzzle.ending) for puzzle in puzzles]
                prompts = [piece.tokens[: piece.given + 1].tolist() for piece in pieces]
                budget = max(len(piece) - piece.given for piece in pieces) + PREAMBLE
                texts = reader.continuations(prompts, min(budget, reader.source.context - max(map(len, prompts))))
                measures += [
                    Measure.share(name, "recall", items, list(map(recall, puzzles, texts))),
                    Measure.bits(name, items, reader.nats(pieces, None), [puzzle.ending for puzzle in puzzles]),
                ]
                advance(1)
        return measures


def recall(puzzle: Puzzle, text: str) -> float:
    """The share of the answers that stand in the text as whole words. A decoy before the last one cancels one."""
    words = re.findall(r"\w+", text.casefold())
    places = [words.index(answer.casefold()) for answer in puzzle.answers if answer.casefold() in words]
    decoys = sum(decoy.casefold() in words[: max(places, default=0)] for decoy in puzzle.decoys)
    return max(0, len(places) - decoys) / len(puzzle.answers)
