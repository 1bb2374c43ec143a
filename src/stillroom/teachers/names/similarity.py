"""Each row's likeness to each label's name, sharpened by the table's own structure. It takes one embedding pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import log_softmax, softmax

from stillroom.data.task import OneLabel
from stillroom.teachers.names.meanings import Meaning
from stillroom.teachers.names.structure import TINY, Structure, unit

FITTED_ROWS = 15_000  # The neighbour search is quadratic in these rows, and linear in the rest.
NAME_SHARPNESS = 3.0
PROTOTYPE_ROUNDS = 3
PROTOTYPE_SHARPNESS = 6.0
SUREST_SHARE = 0.4
NEIGHBOUR_SHARE = 0.7
DISCRIMINANT_SHARE = 0.15
SINKHORN_STEPS = 10
SINKHORN_DAMPING = 0.9  # At 1 the labels would get exactly the shares that are aimed at.
SHARE_SHARPNESS = 4.0
NAME_PULL = 0.55  # On a table of equal shares, the logarithms of the shares that the names get spread about this much.
MOST_SHARE_POWER = 1.5
FLOOR = 1e-6


class Encoder(Protocol):
    name: str

    def embed(self, texts: Sequence[str]) -> np.ndarray: ...

    def flops_per_row(self, like: Sequence[str]) -> float: ...

    def download_bytes(self) -> int | None: ...

    def commit(self) -> str | None: ...


@dataclass(frozen=True)
class Similarity:
    structure: Structure
    plain: list[np.ndarray]
    """Each encoder's standardised similarities to the names, `[rows, labels]`."""
    shares: np.ndarray
    """The labels' shares that sharpening aims at."""
    sharpened: np.ndarray
    """Log-probabilities. They rank a row's labels well, but see only a little of how unequal the labels' shares are."""

    @classmethod
    def of(
        cls, encoders: Sequence[Encoder], meanings: Sequence[Meaning], texts: Sequence[str], development: int
    ) -> "Similarity":
        """Only the first `development` of the `texts` are learned from."""
        structure = Structure([encoder.embed(texts) for encoder in encoders], min(development, FITTED_ROWS))
        plain = [
            _standardised(view @ anchors(encoder, meanings, centre).T, structure.fitted)
            for encoder, view, centre in zip(encoders, structure.views, structure.centres, strict=True)
        ]
        named = np.array([bool(meaning.phrase) for meaning in meanings])
        shares = _apparent_shares(_standardised(np.sum(plain, axis=0), structure.fitted)[: structure.fitted], named)
        return cls(structure, plain, shares, _sharpened(structure, plain, shares, np.float32(0)))

    def sharpened_with(self, log_evidence: np.ndarray) -> np.ndarray:
        """Sharpen again, with what readers said of some rows."""
        return _sharpened(self.structure, self.plain, self.shares, log_evidence.astype(np.float32))

    def shortlists(self, meanings: Sequence[Meaning], size: int) -> np.ndarray:
        """Mark each row's `size` likeliest labels, and the residual ones, which no text resembles."""
        residual = np.array([meaning.residual for meaning in meanings])
        places = OneLabel.ranked(np.where(residual, -np.inf, self.sharpened)).argsort(1)
        return (places < size) | residual


def anchors(encoder: Encoder, meanings: Sequence[Meaning], table_centre: np.ndarray) -> np.ndarray:
    """Give a unit vector for each label, or zero for a label that nothing resembles.

    What all the names share, such as being short, is taken out. A lone name can only be set against the table.
    """
    named = [position for position, meaning in enumerate(meanings) if meaning.phrase]
    vectors = unit(encoder.embed([meanings[position].phrase for position in named]))
    found = np.zeros((len(meanings), vectors.shape[1]), np.float32)
    found[named] = unit(vectors - (vectors.mean(0) if len(named) > 1 else table_centre))
    return found


def _standardised(scores: np.ndarray, fitted: int) -> np.ndarray:
    scores = scores - scores.mean(1, keepdims=True)
    return scores / max(float(scores[:fitted].std()), TINY)


def _sharpened(
    structure: Structure, plain: list[np.ndarray], shares: np.ndarray, log_evidence: np.ndarray | np.floating
) -> np.ndarray:
    """Move each label from its name to the mean of its surest rows, and let neighbouring rows agree."""
    fitted = structure.fitted
    names = _standardised(np.sum(plain, axis=0), fitted)

    probabilities = structure.neighbour_mean(_towards(shares, NAME_SHARPNESS * names + log_evidence, fitted))
    for _ in range(PROTOTYPE_ROUNDS):
        prototypes = _prototypes(structure.features[:fitted], probabilities[:fitted])
        likeness = _standardised(structure.features @ prototypes.T, fitted)
        own = _towards(shares, PROTOTYPE_SHARPNESS * likeness + names + log_evidence, fitted)
        probabilities = (1 - NEIGHBOUR_SHARE) * own + NEIGHBOUR_SHARE * structure.neighbour_mean(own)

    discriminant = log_softmax(structure.discriminant(probabilities), axis=1)
    return log_softmax(DISCRIMINANT_SHARE * discriminant + np.log(probabilities + FLOOR), axis=1)


def _prototypes(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    decisions = OneLabel.decide(probabilities)
    prototypes = []
    for label, column in enumerate(probabilities.T):
        count = max(1, round(SUREST_SHARE * np.count_nonzero(decisions == label)))
        prototypes.append(features[np.argpartition(-column, count - 1)[:count]].mean(0))
    return unit(np.array(prototypes))


def _apparent_shares(names: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Give the shares that the names get, as far as they are more unequal than the names' own pull would make them.

    No text resembles a label that is not `named`, which is no sign that it is rare. So it gets a typical share.
    """
    log_shares = np.log(softmax(SHARE_SHARPNESS * names, axis=1).mean(0) + FLOOR)
    log_shares[~named] = log_shares[named].mean()
    beyond_pull = 1 - NAME_PULL**2 / max(float(log_shares[named].var()), TINY)
    return softmax(np.clip(2 * beyond_pull, 0, MOST_SHARE_POWER) * log_shares).astype(np.float32)


def _towards(shares: np.ndarray, logits: np.ndarray, fitted: int) -> np.ndarray:
    """Damped Sinkhorn iterations. They keep a name that resembles every text from taking all the rows."""
    weights = softmax(logits, axis=1) + np.float32(TINY)
    own = weights[:fitted]
    scales = np.ones(logits.shape[1], weights.dtype)
    for _ in range(SINKHORN_STEPS):
        scales = ((1 / (own @ scales)) @ own / (fitted * shares)) ** -SINKHORN_DAMPING
    weights = weights * scales
    return weights / weights.sum(1, keepdims=True)
