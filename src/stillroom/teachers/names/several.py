"""The teacher that works from the labels' names where a row may have several, and so judges each label by itself.

A row's score for a label is its similarity to the label's name, plus what an entailment model says of it. With no true
labels, the highest scores of the table count as yes. With some, a regression on those turns scores into probabilities.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.several_labels import EVEN
from stillroom.data.supervision import Answers
from stillroom.teachers.names.entailment import EntailmentReader
from stillroom.teachers.names.findings import EXAMPLES, preview
from stillroom.teachers.names.panel import leave_out
from stillroom.teachers.names.similarity import FITTED_ROWS, anchors
from stillroom.teachers.names.structure import TINY, Structure
from stillroom.teachers.names.teacher import NamesTeacher
from stillroom.teachers.protocol import Findings, Teaching

SHORTLIST = 6
NAME_RIDGE = 1.0
ENTAILMENT_WEIGHT = 0.3  # Of a log-odds, in standard deviations of the similarity.
UNLISTED_LOG_ODDS = -6.0
READ_RIDGE = 1.0
USUAL_LABELS_A_ROW = 1.5
LARGEST_SHARE = 0.4  # Of all the pairs of a row and a label, at most this share is presumed to hold.
SHARPNESS = 3.0
FEWEST_LABELLED = 20
LABELS_RIDGE = 0.5


class SeveralNamesTeacher(NamesTeacher):
    """Its one seat, if it has any, is an entailment model's."""

    def answer(self, development: Rows, held_out: Rows) -> tuple[Teaching, Opinions]:
        further = self._further_texts(development, held_out)
        texts = [*development.texts, *held_out.texts, *further]
        own, audited = len(development), len(development) + len(held_out)
        left_out = list(self.left_out)
        models = {encoder.name: encoder.commit() for encoder in self.encoders}

        notice(f"Comparing {counted(len(texts), 'text')} with the labels' names.")
        start = time.perf_counter()
        structure = Structure([encoder.embed(texts) for encoder in self.encoders], min(own, FITTED_ROWS))
        scores = self._similarities(structure)
        seconds = time.perf_counter() - start
        labels_a_row = USUAL_LABELS_A_ROW
        for seat in self.seats:
            assert isinstance(seat.reader, EntailmentReader)
            rows = len(texts) if seat.rows >= len(texts) else min(seat.rows, own)
            try:
                with closing(seat.reader):
                    log_odds, spent = seat.reader.entailments(texts[:rows], _shortlists(scores[:rows]))
            except StillroomError as error:
                if not seat.optional:
                    raise
                left_out.append(leave_out(seat.reader.name, error))
                continue
            scores = scores + ENTAILMENT_WEIGHT * _everywhere(structure, log_odds.clip(min=UNLISTED_LOG_ODDS), own)
            # An entailment model says yes too often, so its count only moves the usual one halfway.
            labels_a_row = float(np.sqrt(labels_a_row * max((log_odds[:own] > 0).sum(1).mean(), TINY)))
            models[seat.reader.name] = seat.reader.commit()
            seconds += spent

        probabilities = self._probabilities(structure, scores, development, labels_a_row)
        findings = _findings(development, probabilities[:own], {"kind": self.kind, "models": models})
        notice(preview("The teacher's answers:", findings.shares, findings.examples))
        opinions = Opinions.of_shares(probabilities, np.ones(len(texts), bool))
        teaching = Teaching(
            kind=self.kind,
            name=self.kind,
            answers=Answers(np.arange(own), opinions[:own], further, opinions[audited:] if further else None),
            seconds_per_row=seconds / len(texts),
            warning=" ".join(left_out) or None,
            findings=findings,
        )
        return teaching, opinions[own:audited]

    def _similarities(self, structure: Structure) -> np.ndarray:
        """Give each row's ridge coefficients on the names, so that a label gains nothing from a name like its own."""
        parts = zip(self.encoders, structure.centres, strict=True)
        names = np.hstack([anchors(encoder, self.meanings, centre) for encoder, centre in parts])
        names /= np.sqrt(len(self.encoders))
        scores = structure.features @ names.T @ np.linalg.inv(names @ names.T + NAME_RIDGE * np.eye(len(names)))
        return scores / max(float(scores[: structure.fitted].std()), TINY)

    def _probabilities(self, structure: Structure, scores: np.ndarray, rows: Rows, labels_a_row: float) -> np.ndarray:
        labelled = np.flatnonzero(rows.labelled)
        true = rows.labels.indicators(rows.truth[labelled])
        if len(labelled) >= FEWEST_LABELLED and 0 < true.mean() < 1:
            return _fitted_to_labels(structure, scores, labelled, true)

        share = min(labels_a_row / scores.shape[1], LARGEST_SHARE)
        probabilities = expit(SHARPNESS * (scores - np.quantile(scores[: len(rows)], 1 - share)))
        residual = np.array([meaning.residual for meaning in self.meanings])
        if not residual.all():
            probabilities[:, residual] = 1 - probabilities[:, ~residual].max(1, keepdims=True)
        return probabilities


def _shortlists(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1, kind="stable").argsort(1) < SHORTLIST


def _everywhere(structure: Structure, read: np.ndarray, development: int) -> np.ndarray:
    """Give the first rows what was `read` of them, and each other row what similar development rows got."""
    known = read[:development]
    expected = known.mean(0) + structure.extended(np.arange(len(known)), known, READ_RIDGE)
    expected[: len(read)] = read
    return expected


def _fitted_to_labels(structure: Structure, scores: np.ndarray, labelled: np.ndarray, true: np.ndarray) -> np.ndarray:
    """One regression serves all the labels. It weighs the score against what the other labelled rows suggest."""
    suggested = structure.extended(labelled, true.astype(float), LABELS_RIDGE)
    shares = np.broadcast_to((true.sum(0) + 1) / (len(true) + 2), scores.shape).copy()
    shares[labelled] = (true.sum(0) - true + 1) / (len(true) + 1)
    features = np.stack([scores, suggested / np.sqrt(shares), np.log(shares)], axis=2)
    regression = LogisticRegression().fit(features[labelled].reshape(true.size, -1), true.ravel())
    return expit(features @ regression.coef_[0] + regression.intercept_)


def _findings(rows: Rows, probabilities: np.ndarray, member: dict[str, Any]) -> Findings:
    columns: Sequence[tuple[str, np.ndarray]] = list(zip(rows.labels.values, probabilities.T, strict=True))
    return Findings(
        members=[member],
        shares={label: float(column.mean()) for label, column in columns},
        examples={label: rows.texts_at(np.flatnonzero(column >= EVEN)[:EXAMPLES]) for label, column in columns},
        disputed=[],
        confusable=[],
        objections=[],
    )
