"""What a user should know of a teacher that works from the labels' names, before trusting it."""

import textwrap
from itertools import combinations
from typing import Any

import numpy as np

from stillroom.core.progress import one_line
from stillroom.core.tables.names import listed
from stillroom.data.rows import Rows
from stillroom.data.task import NO_LABEL, Task
from stillroom.teachers.names.members import Member
from stillroom.teachers.names.panel import Panel
from stillroom.teachers.protocol import Findings

EXAMPLES = 3
LABELS_WITH_EXAMPLES = 12
DISPUTED_ROWS = 12
ALL_BUT_NEVER = 0.02  # Of an equal share.
CHANCE_KAPPA = 0.2  # Two members whose Cohen's kappa is under this agree little more than chance would have them.
FEWEST_COMPARED = 30
FEWEST_CONFUSED = 10
CONFUSED_SHARE = 0.2
FEWEST_SHOWN = 10  # Two labels with this many labelled rows each are told apart by those.
MOST_CONFUSABLE = 5


def findings_of(
    task: Task, rows: Rows, panel: Panel, members: list[Member], weights: np.ndarray, agreed: np.ndarray
) -> Findings:
    """`rows` are the development rows, which come first in the panel's texts. No held-out row is looked at."""
    agreed = agreed[: len(rows)]
    decisions = task.decide(agreed)
    shares = shares_of(task, agreed)
    enough_labels = int(rows.sampled.sum()) >= FEWEST_COMPARED
    doubts = _at_chance(task, rows, agreed) if enough_labels else _contradiction(task, members)
    return Findings(
        members=[
            _figures(task, rows, member, weight, decisions) for member, weight in zip(members, weights, strict=True)
        ],
        shares=shares,
        examples=examples_of(task, rows.texts, agreed),
        disputed=_disputed(task, rows, members, weights, decisions),
        confusable=_confusable(task, panel, members),
        objections=_never_given(shares) + doubts,
    )


def shares_of(task: Task, agreed: np.ndarray) -> dict[str, float]:
    counts = np.bincount(task.decide(agreed), minlength=len(task.labels))
    return dict(zip(task.labels.values, (counts / len(agreed)).tolist(), strict=True))


def examples_of(task: Task, texts: list[str], agreed: np.ndarray) -> dict[str, list[str]]:
    """Give the first rows of each label. The order is random, so they are typical rows and not the surest."""
    decisions = task.decide(agreed)
    return {
        value: [texts[row] for row in np.flatnonzero(decisions == label)[:EXAMPLES]]
        for label, value in enumerate(task.labels.values)
    }


def preview(title: str, shares: dict[str, float], examples: dict[str, list[str]]) -> str:
    """Of many labels, the commonest and the rarest get examples, since a wrong teacher shows there first."""
    order = sorted(shares, key=shares.__getitem__, reverse=True)
    half = LABELS_WITH_EXAMPLES // 2
    between = order[half:-half]

    lines = [title]
    for value in order:
        if value not in between:
            lines.append(f"{shares[value]:7.1%}  {value}")
            lines += [f"           {one_line(text)}" for text in examples[value]]
    if between:
        others = ", ".join(f"{value} {shares[value]:.1%}" for value in between)
        lines += textwrap.wrap(f"The other labels: {others}.", width=110, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)


def _figures(task: Task, rows: Rows, member: Member, weight: float, decisions: np.ndarray) -> dict[str, Any]:
    own = task.decide(member.probabilities[member.sample])
    truth = rows.truth[member.sample]
    known = truth != NO_LABEL
    return {
        "kind": member.kind,
        "models": member.models,
        "weight": float(weight),
        "rows": int(member.read.sum()),
        "agreement": float((own == decisions[member.sample]).mean()),
        "labelled_rows": int(known.sum()),
        "accuracy": float((own == truth)[known].mean()) if known.any() else None,
    }


def _disputed(
    task: Task, rows: Rows, members: list[Member], weights: np.ndarray, decisions: np.ndarray
) -> list[dict[str, Any]]:
    """List the rows on which the most weight, held with confidence, is against the consensus."""
    values = task.labels.values
    own = [task.decide(member.probabilities[: len(rows)]) for member in members]
    against = np.zeros(len(rows))
    for member, weight in zip(members, weights, strict=True):
        against += weight * member.read[: len(rows)] * task.regret(member.probabilities[: len(rows)], decisions)
    against *= np.sum([member.read[: len(rows)] for member in members], axis=0) > 1

    return [
        {
            "row": int(rows.positions[row]),
            "text": rows.texts[row],
            "answer": values[decisions[row]],
            "members": [values[each[row]] if m.read[row] else None for m, each in zip(members, own, strict=True)],
        }
        for row in np.argsort(-against, kind="stable")[:DISPUTED_ROWS]
        if against[row] > 0
    ]


def _never_given(shares: dict[str, float]) -> list[str]:
    rare = {f'"{value}"': share for value, share in shares.items() if share < ALL_BUT_NEVER / len(shares)}
    if not rare:
        return []
    how_often = "all but never" if any(rare.values()) else "never"
    which, them = ("label", "it") if len(rare) == 1 else ("labels", "them")
    return [
        f"The teacher {how_often} gave the {which} {listed(rare)}, so the model may never give {them} either. If the"
        f" table has such rows, describe {them} in a --labels file, or label a few."
    ]


def _contradiction(task: Task, members: list[Member]) -> list[str]:
    """One weak member is no contradiction. It is one when no two members bear each other out."""
    kappas = []
    for first, second in combinations(members, 2):
        rows = np.intersect1d(first.sample, second.sample)
        if len(rows) >= FEWEST_COMPARED:
            confusion = _confusion(task, first.probabilities[rows], second.probabilities[rows])
            kappas.append(_kappa(confusion, max(first.luck, second.luck)))
    if not kappas or max(kappas) >= CHANCE_KAPPA:
        return []
    return [
        "The teacher's members contradict each other: no two of them agree much more than chance would have them. Its"
        " answers may be wrong, so read the example rows in the report, and label some rows before you rely on it."
    ]


def _at_chance(task: Task, rows: Rows, agreed: np.ndarray) -> list[str]:
    known = np.flatnonzero(rows.sampled)
    confusion = _confusion(task, agreed[known], np.eye(len(task.labels))[rows.truth[known]])
    if _kappa(confusion, 0.0) >= CHANCE_KAPPA:
        return []
    return [
        f"The teacher is right on {np.trace(confusion) / len(known):.0%} of {len(known):,} labelled rows, which is"
        " little better than chance. Describe the labels in a --labels file, or label more rows and use --teacher"
        " laplace."
    ]


def _kappa(confusion: np.ndarray, luck: float) -> float:
    """Cohen's kappa. Chance is at least `luck`, since a member that guesses from a shortlist often agrees with it."""
    chance = max(confusion.sum(0) @ confusion.sum(1) / confusion.sum() ** 2, luck)
    return float((np.trace(confusion) / confusion.sum() - chance) / (1 - chance)) if chance < 1 else 1.0


def _confusable(task: Task, panel: Panel, members: list[Member]) -> list[tuple[str, str]]:
    """Give the pairs of labels between which no two judges agree, although they often hesitate between the two.

    The judges are the readers, and each encoder before sharpening, since sharpening splits even two equal names.
    """
    judges = [(scores, np.arange(panel.development)) for scores in panel.similarity.plain]
    judges += [(member.probabilities, member.sample) for member in members if member.kind != "similarity"]

    best = np.full((len(task.labels),) * 2, -np.inf)
    confused = np.zeros(best.shape)
    for (first, first_rows), (second, second_rows) in combinations(judges, 2):
        rows = np.intersect1d(first_rows, second_rows)
        counts = _confusion(task, first[rows], second[rows])
        both_a, both_b = np.diag(counts)[:, None], np.diag(counts)[None]
        crossed = counts + counts.T
        total = both_a + both_b + crossed
        spread = (both_a + counts) * (counts + both_b) + (both_a + counts.T) * (counts.T + both_b)
        kappa = 2 * (both_a * both_b - counts * counts.T) / spread.clip(min=1)

        best = np.where(total >= FEWEST_COMPARED, np.maximum(best, kappa), best)
        often = (crossed >= np.maximum(FEWEST_CONFUSED, CONFUSED_SHARE * total)) & (total >= FEWEST_COMPARED)
        confused = np.maximum(confused, often * crossed / max(len(rows), 1))

    shown = np.bincount(panel.truth[panel.truth != NO_LABEL], minlength=len(task.labels)) >= FEWEST_SHOWN
    pairs = np.argwhere(np.triu((confused > 0) & (best < CHANCE_KAPPA) & ~np.outer(shown, shown), 1))
    worst = sorted(pairs, key=lambda pair: -confused[tuple(pair)])[:MOST_CONFUSABLE]
    return [(task.labels.values[first], task.labels.values[second]) for first, second in worst]


def _confusion(task: Task, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    counts = np.zeros((len(task.labels),) * 2)
    np.add.at(counts, (task.decide(first), task.decide(second)), 1)
    return counts
