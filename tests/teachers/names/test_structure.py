"""The closed forms, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

from stillroom.teachers.names import structure as module
from stillroom.teachers.names.structure import Structure

FITTED = 60


@pytest.fixture
def structure():
    random = np.random.default_rng(0)
    return Structure([random.normal(size=(80, 12)), random.normal(size=(80, 5))], FITTED)


def left_out(features, rows, targets, strength):
    centred = targets - targets.mean(0)
    return np.vstack(
        [
            Ridge(strength, fit_intercept=False).fit(features[rows[rows != row]], centred[rows != row]).predict([each])
            for row, each in enumerate(features)
        ]
    )


def test_the_extension_equals_a_ridge_regression_refitted_without_each_row(structure):
    rows = np.arange(5, 45)
    targets = np.random.default_rng(1).dirichlet(np.ones(3), len(rows))

    expected = left_out(structure.features, rows, targets, 0.7)
    np.testing.assert_allclose(structure.extended(rows, targets, 0.7), expected, atol=1e-5)


def test_the_neighbours_are_the_nearest_fitted_rows_other_than_the_row_itself(structure, monkeypatch):
    monkeypatch.setattr(module, "BLOCK_ROWS", 32)
    values = np.random.default_rng(1).normal(size=(80, 2))
    index = NearestNeighbors(n_neighbors=module.NEIGHBOURS, metric="cosine").fit(structure.features[:FITTED])
    neighbours = np.vstack([index.kneighbors()[1], index.kneighbors(structure.features[FITTED:])[1]])

    np.testing.assert_allclose(structure.neighbour_mean(values), values[neighbours].mean(1), atol=1e-9)


def test_the_discriminant_is_linear_discriminant_analysis_of_the_ridge_scores(structure, monkeypatch):
    monkeypatch.setattr(module, "SHRINKAGE", 1e-6)
    truth = structure.features[:, :3].argmax(1)
    scores = left_out(structure.features, np.arange(FITTED), np.eye(3)[truth[:FITTED]], module.RIDGE)[:, :2]
    oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(scores[:FITTED], truth[:FITTED])

    found = softmax(structure.discriminant(np.eye(3)[truth]) + np.log(oracle.priors_), axis=1)
    np.testing.assert_allclose(found, oracle.predict_proba(scores), atol=2e-3)
