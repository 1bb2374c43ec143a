"""The members of a mixed teacher at work: who reads which rows, and what comes of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import warn
from stillroom.data.task import NO_LABEL, OneLabel
from stillroom.teachers.names.consensus import consensus
from stillroom.teachers.names.entailment import shortlist_size
from stillroom.teachers.names.meanings import Meaning
from stillroom.teachers.names.readers import Reader, Reading
from stillroom.teachers.names.similarity import Similarity

SAMPLE_SHARE = 0.7  # Of a reader's rows, this share is chosen without regard to what the rows say.
LABELLED_SHARE = 0.5  # At most this share of that sample is labelled rows that are taken out of turn.
BLIND_BELOW = 0.02

# Shares of a teacher's whole budget. A model that the user named is probably the better one, and gets more.
USUAL_SHARES = {"entailment": 0.05, "prompts": 0.085}
NAMED_SHARE = 1 / 3
ROW_RANGE = (60, 20_000)


@dataclass(frozen=True)
class Seat:
    reader: Reader
    rows: int
    """How many texts it reads, of all kinds."""
    optional: bool
    """A member that the user did not name is left out if it fails."""
    trusted: bool = False
    """Whether its answers stand as they are, in place of being weighed."""

    @classmethod
    def of(
        cls,
        reader: Reader,
        like: Sequence[str],
        rows: int | None,
        named: bool,
        trusted: bool = False,
        alone: bool = False,
    ) -> "Seat":
        """Give `rows` to the reader, or else what its share of a teacher's budget pays for.

        One that reads `alone` has no other reader to share the budget with.
        """
        share = NAMED_SHARE if named or trusted or alone else USUAL_SHARES[reader.kind]
        rows = rows or int(np.clip(share * reader.affordable_rows(like), *ROW_RANGE))
        return cls(reader, rows, optional=not (named or trusted), trusted=trusted)


class Panel:
    def __init__(
        self, similarity: Similarity, meanings: Sequence[Meaning], texts: Sequence[str], truth: np.ndarray
    ) -> None:
        """`truth` is that of the development rows, which come first in `texts`. No other text teaches the panel."""
        self.similarity = similarity
        self.texts = texts
        self.truth = np.r_[truth, np.full(len(texts) - len(truth), NO_LABEL)]
        self.development = len(truth)
        self.residual = np.array([meaning.residual for meaning in meanings])
        self.shortlists = similarity.shortlists(meanings, shortlist_size(len(meanings)))
        self.readings: dict[Reader, Reading] = {}
        self.samples: dict[Reader, np.ndarray] = {}
        self.failures: dict[Reader, str] = {}
        self.unanswered: Counter[Reader] = Counter()
        self.seconds = 0.0

    def read_samples(self, seats: Sequence[Seat]) -> np.ndarray:
        """Let each reader answer a random sample, which shows the labels' shares and its own competence."""
        for seat in seats:
            everything = seat.rows >= len(self.texts)
            count = self.development if everything else round(SAMPLE_SHARE * seat.rows)
            self.samples[seat.reader] = sample_rows(self.truth[: self.development], count)
            self._read(seat, np.arange(len(self.texts)) if everything else self.samples[seat.reader])
        return self._consensus(seats)

    def read_unsure_rows(self, seats: Sequence[Seat], so_far: np.ndarray) -> np.ndarray:
        """Spend the rest on the rows whose answers are least sure.

        The development rows set a threshold that holds for all rows, so a held-out row is treated like any other.
        """
        confidence = OneLabel.confidence(so_far)
        for seat in seats:
            if seat.reader not in self.readings or seat.rows >= len(self.texts):
                continue
            sample = self.samples[seat.reader]
            unread = np.setdiff1d(np.arange(len(self.texts)), sample)
            own = np.sort(confidence[unread[unread < self.development]])
            count = round((seat.rows - len(sample)) * len(own) / len(unread))
            if count:
                self._read(seat, unread[confidence[unread] <= own[count - 1]])
        return self._consensus(seats)

    def _read(self, seat: Seat, rows: np.ndarray) -> None:
        reader = seat.reader
        try:
            answers, seconds = reader.read([self.texts[row] for row in rows], self.shortlists[rows])
        except StillroomError as error:
            if not seat.optional:
                raise
            self.failures[reader] = leave_out(reader.name, error)
            self.readings.pop(reader, None)
            return
        self.readings.setdefault(reader, Reading.of_nothing(*self.shortlists.shape))[rows] = answers
        self.unanswered[reader] += int((~answers.answered).sum())
        self.seconds += seconds

    def _consensus(self, seats: Sequence[Seat]) -> np.ndarray:
        readings = [reading.without(self._blind_spots(reader)) for reader, reading in self.readings.items()]
        return consensus(self.similarity, readings, self.truth, self.development, any(seat.trusted for seat in seats))

    def _blind_spots(self, reader: Reader) -> np.ndarray:
        """Mark the residual labels that a reader all but never gives. That is no sign that they are rare."""
        sample = self.readings[reader][self.samples[reader]]
        given = np.bincount(OneLabel.decide(sample.probabilities[sample.answered]), minlength=len(self.residual))
        return self.residual & (given < BLIND_BELOW * given.sum())


def sample_rows(truth: np.ndarray, count: int) -> np.ndarray:
    """Give `count` development rows: labelled ones to weigh the reader by, and then the first in the seeded order."""
    labelled = np.flatnonzero(truth != NO_LABEL)[: int(LABELLED_SHARE * count)]
    others = np.setdiff1d(np.arange(len(truth)), labelled)[: count - len(labelled)]
    return np.sort(np.r_[labelled, others])


def leave_out(name: str, error: StillroomError) -> str:
    """Warn that a member failed, and give the sentence for the report."""
    sentence = f"The teacher went without {name}. {error}"
    warn(sentence)
    return sentence
