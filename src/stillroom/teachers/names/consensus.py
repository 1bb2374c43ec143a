"""One answer for every row, from similarities on all rows, readers' answers on some, and any true labels.

A row's label is drawn from a softmax over a weighted sum of scores, plus an offset for each label, so nothing assumes
equal shares. A reader then either knows the label, with a probability called its competence, or guesses from a
distribution of its own (MACE, Hovy et al., 2013). A true label is an answer of competence 1. The weights, offsets,
competences and guesses are those that make all these answers likeliest.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.metrics import cohen_kappa_score

from stillroom.data.task import NO_LABEL, OneLabel
from stillroom.teachers.names.readers import Reading
from stillroom.teachers.names.similarity import Similarity
from stillroom.teachers.names.structure import TINY, Structure

READ_RIDGE = 1.0
LABEL_WEIGHT = 5.0  # A true label counts for this many rows that only readers answered, since readers err alike.
COMPETENCE_PRIOR = (2.0, 1.0)  # As if each reader had known two answers, and guessed one.
MOST_COMPETENCE = 0.999
FEWEST_ANSWERS = 12
STANDARD_ERRORS = 3.0
FEW_LABELS = 4
MANY_LABELS = 20
BORNE_OUT_KAPPA = 0.8
SETTLING_ROUNDS = 3

# The standard deviations of the Gaussian priors. Guesses stay near to even, or else a reader that is right about a
# skewed table would be taken for one that guesses its commonest label.
WEIGHT_SPREAD = 3.0
OFFSET_SPREAD = 2.0
OFFSET_SPREAD_OF_MANY = 1.0
GUESS_SPREAD = 0.5


def consensus(
    similarity: Similarity, readings: Sequence[Reading], truth: np.ndarray, development: int, trusted: bool = False
) -> np.ndarray:
    """Give each row's probabilities. Only the first `development` rows are learned from.

    `truth` is `NO_LABEL` where there is no true label. A row's own one does not set its answer, so the answer is a
    second opinion on it. Readers that are `trusted` are taken to know every label.
    """
    structure = similarity.structure
    labels = similarity.sharpened.shape[1]
    fitted = partial(_Model, truth=truth, development=development, trusted=trusted)

    prior = similarity.sharpened.astype(float)
    judges = list(readings)
    if labels > MANY_LABELS and readings:
        # A reader that chose among a few of similarity's labels can say nothing of its worth, or of the shares.
        prior = similarity.sharpened_with(fitted(prior, [], readings).log_evidence).astype(float)
        judges = [reading for reading in readings if reading.offered.sum(1).max() > labels / 2]

    fewest = max(2 * labels, FEWEST_ANSWERS)
    known = np.flatnonzero(truth != NO_LABEL)
    sources = [(known, np.eye(labels)[truth[known]])] if len(known) >= fewest else []
    for reading in judges:
        rows = np.flatnonzero(reading.answered[:development])
        if len(rows) >= fewest and (trusted or _beats_chance(structure, prior, reading, rows)):
            sources.append((rows, reading.probabilities[rows]))
    extensions = [structure.extended(rows, answers, READ_RIDGE) for rows, answers in sources]

    if extensions:
        model = fitted(np.zeros(prior.shape), [prior, *extensions], judges)
        if labels > MANY_LABELS:
            return fitted(model.log_prior, [], readings).posterior()
        settled = _settled(structure, model.posterior(), truth)
        if len(known) or trusted or not _borne_out(prior[:development], settled[:development]):
            prior = settled
    return fitted(prior, [], readings).posterior()


def _beats_chance(structure: Structure, sharpened: np.ndarray, reading: Reading, rows: np.ndarray) -> bool:
    """Say whether a reader's answers follow from similarity's, or from its own on similar rows.

    One whose answers follow from neither has seen nothing that is in the table, and must not set the labels' shares.
    """
    offered = reading.offered[rows]
    leanings = reading.probabilities[rows] - offered / offered.sum(1, keepdims=True)
    leanings -= leanings.mean(0)
    for expected in (np.exp(sharpened[rows]), structure.extended(rows, leanings, READ_RIDGE)[rows]):
        products = (leanings * (expected - expected.mean(0))).sum(1)
        if products.sum() > STANDARD_ERRORS * np.sqrt(products @ products) + TINY:
            return True
    return False


def _borne_out(sharpened: np.ndarray, settled: np.ndarray) -> bool:
    """Say whether the readers' answers come so close to similarity's that those should stand.

    Between several related labels, readers go by the words of the names and split clusters that similarity keeps whole.
    """
    if sharpened.shape[1] <= FEW_LABELS:
        return False
    return cohen_kappa_score(OneLabel.decide(sharpened), OneLabel.decide(settled)) >= BORNE_OUT_KAPPA


def _settled(structure: Structure, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Let the table's clusters correct the readers, by expectation maximisation in which the shares are free.

    More than a few rounds would drift away from what the labels mean.
    """
    known = np.flatnonzero(truth != NO_LABEL)
    for _ in range(SETTLING_ROUNDS):
        probabilities[known] = np.eye(probabilities.shape[1])[truth[known]]
        shares = probabilities[: structure.fitted].mean(0)
        log_probs = log_softmax(structure.discriminant(probabilities) + np.log(shares + TINY), axis=1)
        probabilities = np.exp(log_probs)
    return log_probs


class _Model:
    """The model of this module's docstring, fitted to the development rows that have a label or an answer."""

    def __init__(
        self,
        base: np.ndarray,
        scores: Sequence[np.ndarray],
        readings: Sequence[Reading],
        truth: np.ndarray,
        development: int,
        trusted: bool,
    ) -> None:
        """`base` is a score whose weight is fixed at 1."""
        self.labels = base.shape[1]
        # Against a fixed prior, readers alone would only put their own leanings back into the offsets.
        self.most_offset = np.inf if scores or (self.labels <= MANY_LABELS and (truth != NO_LABEL).any()) else 0.0
        self.least_competence = MOST_COMPETENCE if trusted else 1 - MOST_COMPETENCE
        self.sizes = [len(scores), self.labels, len(readings), len(readings) * self.labels]

        observed = np.any([truth != NO_LABEL, *(reading.answered for reading in readings)], axis=0)
        observed = np.flatnonzero(observed[:development])
        scaled = np.zeros((*base.shape, len(scores)))
        for place, each in enumerate(scores):
            centred = each - each.mean(1, keepdims=True)
            scaled[:, :, place] = centred / max(float(centred[observed].std()), TINY)

        weights, offsets, competences, guesses = self._fitted(
            torch.tensor(base[observed]),
            torch.tensor(scaled[observed]),
            [reading[observed] for reading in readings],
            truth[observed],
        )
        self.log_prior = log_softmax(base + scaled @ weights.numpy() + offsets.numpy(), axis=1)
        self.log_evidence = np.zeros(self.log_prior.shape)
        for reading, competence, guess in zip(readings, competences, guesses, strict=True):
            rows = reading.answered
            self.log_evidence[rows] += _log_likelihoods(reading[rows], competence, guess).numpy()

    def posterior(self) -> np.ndarray:
        return softmax(self.log_prior + self.log_evidence, axis=1)

    def _fitted(
        self, base: torch.Tensor, scores: torch.Tensor, readings: Sequence[Reading], truth: np.ndarray
    ) -> list[torch.Tensor]:
        labelled = truth != NO_LABEL
        allowed = np.ones((len(truth), self.labels), bool)
        allowed[labelled] = np.eye(self.labels, dtype=bool)[truth[labelled]]
        ruled_out = torch.tensor(np.where(allowed, 0, -np.inf))
        row_weights = torch.tensor(np.where(labelled & bool(readings), LABEL_WEIGHT, 1.0))
        answers = [(torch.tensor(np.flatnonzero(reading.answered)), reading[reading.answered]) for reading in readings]
        offset_spread = OFFSET_SPREAD if self.labels <= MANY_LABELS else OFFSET_SPREAD_OF_MANY

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = torch.tensor(flat, requires_grad=True)
            weights, offsets, competences, guesses = self._parts(parameters)
            joint = (base + scores @ weights + offsets).log_softmax(1) + ruled_out
            for (rows, reading), competence, guess in zip(answers, competences, guesses, strict=True):
                joint = joint.index_add(0, rows, _log_likelihoods(reading, competence, guess))

            known, guessed = COMPETENCE_PRIOR
            log_prior = (known * competences.log() + guessed * (1 - competences).log()).sum()
            for part, spread in ((weights, WEIGHT_SPREAD), (offsets, offset_spread), (guesses, GUESS_SPREAD)):
                log_prior = log_prior - (part / spread).square().sum() / 2
            value = -(joint.logsumexp(1) @ row_weights + log_prior) / max(len(truth), 1)
            value.backward()
            assert parameters.grad is not None
            return value.item(), parameters.grad.numpy()

        starts = np.repeat([0.5, 0, max(0.6, self.least_competence), 0], self.sizes)
        lowest = np.repeat([0, -self.most_offset, self.least_competence, -np.inf], self.sizes)
        highest = np.repeat([np.inf, self.most_offset, MOST_COMPETENCE, np.inf], self.sizes)
        with torch.enable_grad():
            found = minimize(loss, starts, jac=True, method="L-BFGS-B", bounds=np.c_[lowest, highest])
        return self._parts(torch.tensor(found.x))

    def _parts(self, parameters: torch.Tensor) -> list[torch.Tensor]:
        weights, offsets, competences, guesses = parameters.split(self.sizes)
        return [weights, offsets, competences, guesses.reshape(-1, self.labels)]


def _log_likelihoods(reading: Reading, competence: torch.Tensor, guess: torch.Tensor) -> torch.Tensor:
    """Give the log-probability of each answer under each true label. Where that was not offered, a reader guesses."""
    answers = torch.as_tensor(reading.probabilities)
    offered = torch.as_tensor(reading.offered)
    guessed = (guess.where(offered, -torch.inf).softmax(1) * answers).sum(1, keepdim=True)
    return (competence * answers + (1 - competence) * guessed).where(offered, guessed).clamp(min=TINY).log()
