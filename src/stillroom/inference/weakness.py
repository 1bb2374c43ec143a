"""The label on which a model does worst, with examples of its mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillroom.core.metrics import Scored, ScoredSets, share_interval
from stillroom.core.progress import counted
from stillroom.inference.assessment import Figures, per_class

MOST_EXAMPLES = 5


class Mistake(NamedTuple):
    text: str
    truth: str
    prediction: str
    answered: bool


@dataclass(frozen=True)
class Weakness:
    label: str
    sentence: str
    mistakes: list[Mistake]


def weakest_label(
    scored: Scored, answered: np.ndarray, texts: Sequence[str | None], labels: Sequence[str]
) -> Weakness | None:
    """Judge by the answered rows or, where none of those is wrong, by all. A text that is None is no example."""
    if not scored.wrong.any():
        return None
    by_answers = bool(scored.wrong[answered].any())
    classes = per_class(scored, answered if by_answers else np.ones(len(scored), bool), labels)
    label = max(classes, key=lambda name: _severity(classes[name]))

    position = labels.index(label)
    rows = np.flatnonzero(scored.confused(position))
    rows = rows[np.lexsort((-scored.confidence[rows], ~answered[rows]))]
    mistakes = [
        Mistake(
            text,
            scored.shown(scored.truth[row], labels),
            scored.shown(scored.prediction[row], labels),
            bool(answered[row]),
        )
        for row in rows.tolist()
        if (text := texts[row]) is not None
    ]
    return Weakness(
        label, _sentence(label, classes[label], by_answers, isinstance(scored, ScoredSets)), mistakes[:MOST_EXAMPLES]
    )


def _severity(tally: Figures) -> float:
    """Give the least that the worse of a label's two error rates may be, so that one unlucky row does not decide."""
    pairs = ((tally["errors"], tally["answered"]), (tally["wrongly_given"], tally["given"]))
    return max(share_interval(errors, rows)[0] if errors else -1 for errors, rows in pairs)


def _sentence(label: str, tally: Figures, by_answers: bool, several: bool) -> str:
    missed, undue = ("did not get it", "should not have") if several else ("got another label", "had another")
    faults = []
    if tally["errors"]:
        faults.append(f"{tally['errors']:,} of its {counted(tally['answered'], 'row')} {missed}")
    if tally["wrongly_given"]:
        faults.append(f"{tally['wrongly_given']:,} of the {counted(tally['given'], 'row')} that got it {undue}")
    scope = "Among the answered rows" if by_answers else "Counting the rows that were set aside too"
    return f'The weakest label is "{label}". {scope}, {", and ".join(faults)}.'
