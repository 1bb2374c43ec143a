"""The figures of a model under its abstention rule: overall, for each class, and for any other grouping."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stillroom.core.distributions import binomial_at_least
from stillroom.core.metrics import Scored, figures, intervals, share_interval
from stillroom.data.languages import main_languages

Figures = dict[str, Any]

# A label or group is weak if half of its answers are wrong, or if its error is clearly over twice the limit.
MOSTLY = 0.5
FEWEST_ERRORS = 2
WEAK_MULTIPLE = 2
SIGNIFICANCE = 0.05
FEWEST_UNANSWERED = 3


def overall(scored: Scored, answered: np.ndarray | None = None) -> Figures:
    result: Figures = {"rows": len(scored)} | figures(scored)
    ranges: Figures = intervals(scored)
    if answered is not None:
        count = int(answered.sum())
        errors = float(scored.loss[answered].sum())
        result |= {"coverage": count / len(scored), "accepted_error": _share(errors, count)}
        ranges |= {"coverage": share_interval(count, len(scored)), "accepted_error": share_interval(errors, count)}
    return result | {"intervals": ranges}


def per_class(scored: Scored, answered: np.ndarray, labels: Sequence[str]) -> dict[str, Figures]:
    """Precision and recall are among the rows answered, since those are the ones that anybody acts on."""

    support = scored.tallies(len(labels))[0].tolist()
    taken, said, right = (counts.tolist() for counts in scored[answered].tallies(len(labels)))
    return {
        label: {
            "support": support[i],
            "answered": taken[i],
            "errors": taken[i] - right[i],
            "given": said[i],
            "wrongly_given": said[i] - right[i],
            "coverage": _share(taken[i], support[i]),
            "precision": _share(right[i], said[i]),
            "recall": _share(right[i], taken[i]),
        }
        for i, label in enumerate(labels)
    }


def per_group(
    scored: Scored, answered: np.ndarray, groups: np.ndarray, names: Sequence[str], labels: Sequence[str]
) -> dict[str, Figures]:
    result = {}
    for index, name in sorted(enumerate(names), key=lambda pair: pair[1]):
        part = scored[groups == index]
        if not len(part):  # All its rows were seen in training.
            continue
        taken = answered[groups == index]
        count = int(taken.sum())
        errors = float(part.loss[taken].sum())
        classes = per_class(part, taken, labels)
        result[name] = {
            "support": len(part),
            "answered": count,
            "errors": round(errors),
            "accuracy": float(1 - part.loss.mean()),
            "coverage": count / len(part),
            "accepted_error": _share(errors, count),
            "precision": _mean(classes, "precision"),
            "recall": _mean(classes, "recall"),
            "per_class": classes,
        }
    return result


def per_language(
    scored: Scored, answered: np.ndarray, languages: Sequence[str], labels: Sequence[str]
) -> dict[str, Figures]:
    """Give the figures of each main language, if there are several. Any other row is under "other"."""
    main = main_languages(languages)
    if len(main) < 2:
        return {}
    groups = np.array([main.index(code) if code in main else len(main) for code in languages])
    return per_group(scored, answered, groups, [*main, "other"], labels)


def weak_languages(languages: dict[str, Figures], max_error: float) -> list[str]:
    """A language is weak only beside the others, or all would be named whenever the model is."""
    answered = sum(each["answered"] for each in languages.values())
    return weak_spots(languages, max(max_error, sum(each["errors"] for each in languages.values()) / max(answered, 1)))


def weak_spots(tallies: dict[str, Figures], max_error: float) -> list[str]:
    """A phrase for each class or group that the overall figure hides, worst first.

    A class is weak if its rows get other labels, and also if other rows get its label.
    """

    def weak(errors: int, rows: int) -> bool:
        mostly_wrong = errors == rows > 0 or (errors >= FEWEST_ERRORS and errors >= MOSTLY * rows)
        beyond_luck = binomial_at_least(errors, rows, max_error) < SIGNIFICANCE / len(tallies)
        return mostly_wrong or (beyond_luck and errors > WEAK_MULTIPLE * max_error * rows)

    found = []
    for name, tally in tallies.items():
        support = tally["support"]
        answered = tally["answered"]
        errors = tally["errors"]
        given = tally.get("given", 0)
        wrongly = tally.get("wrongly_given", 0)
        if weak(errors, answered):
            phrase = f'"{name}" ({errors} of its {answered} answered rows are wrong)'
            found.append((-errors / answered, -errors, phrase))
        elif wrongly >= FEWEST_ERRORS and weak(wrongly, given):
            phrase = f'"{name}" ({wrongly} of the {given} rows that get it have another label)'
            found.append((-wrongly / given, -wrongly, phrase))
        elif support >= FEWEST_UNANSWERED and not answered and any(other["answered"] for other in tallies.values()):
            found.append((0, -support, f'"{name}" (none of its {support} rows is answered)'))
    return [phrase for *_, phrase in sorted(found)]


def _share(count: float, total: int) -> float | None:
    return count / total if total else None


def _mean(classes: dict[str, Figures], name: str) -> float | None:
    known = [tally[name] for tally in classes.values() if tally[name] is not None]
    return float(np.mean(known)) if known else None
