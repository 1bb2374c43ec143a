"""Garbled copies of training rows. A student learns disagreement only where it sees some, as it does on these."""

from collections.abc import Sequence

import numpy as np

from stillroom.data.rows import Rows, unseen_texts

DROPPED_SHARE = 0.3


def further_texts(development: Rows, held_out: Rows, training: np.ndarray, count: int, seed: int) -> list[str]:
    """Give up to `count` perturbations of the `training` rows. None equals a text of the table, held out or not."""
    if not count:
        return []
    return unseen_texts(perturbed(development.texts_at(training), count, seed), seed, development, held_out)


def perturbed(texts: Sequence[str], count: int, seed: int) -> list[str]:
    """In turn: a text with words dropped, the start of one with the end of another, and one with words swapped in."""
    random = np.random.default_rng(seed)
    made = []
    for index in range(count):
        text = texts[index % len(texts)]
        other = texts[int(random.integers(len(texts)))]
        glue = " " if len(text.split()) > 1 else ""  # Chinese has no spaces, and is cut between characters.
        words, others = (one.split() if glue else list(one) for one in (text, other))
        hit = random.random(len(words)) < DROPPED_SHARE
        hit[random.integers(len(words))] = True

        if index % 3 == 0:
            pieces = [word for word, dropped in zip(words, hit, strict=True) if not dropped]
        elif index % 3 == 1:
            pieces = words[: (len(words) + 1) // 2] + others[len(others) // 2 :]
        else:
            pieces = [
                others[random.integers(len(others))] if swap else word for word, swap in zip(words, hit, strict=True)
            ]
        made.append(glue.join(pieces))
    return made
