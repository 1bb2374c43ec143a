"""Calibration, candidates, novelty, drift and the figures for each class."""

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from scipy.stats import kstest
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support

from stillroom.core.metrics import auroc
from stillroom.data.task import OneLabel
from stillroom.inference.assessment import per_class, weak_spots
from stillroom.trust.calibration import fit_temperature
from stillroom.trust.conformal import candidate_mask, candidate_threshold
from stillroom.trust.drift import DriftWatch
from stillroom.trust.novelty import fit_novelty


def task(rows, seed=0, classes=5):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (rows, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def views(rows, seed, shift=0.0):
    random = np.random.default_rng(seed)
    classes = random.integers(3, size=rows)
    points = 5 + 4 * np.eye(12)[classes] + random.normal(0, 1, (rows, 12)) * np.linspace(1, 0.1, 12)
    return {"general": points + shift * np.eye(12)[-1], "specific": points[:, ::-1], "logits": points[:, :3]}, classes


@pytest.mark.parametrize("temperature", [0.4, 1.0, 2.5])
def test_a_known_temperature_is_recovered(temperature):
    logits, truth = task(5000)

    assert fit_temperature(temperature * logits, np.eye(5)[truth]) == pytest.approx(temperature, rel=0.05)


def test_a_few_right_answers_do_not_make_the_model_certain():
    assert fit_temperature(np.tile([2.0, 0.0], (5, 1)), np.tile([1.0, 0.0], (5, 1))) > 0.5


@pytest.mark.parametrize(("rows", "error"), [(100, 0.1), (399, 0.05), (257, 0.2)])
def test_candidates_are_mapies_sets_with_the_likeliest_label_added(rows, error):
    model, held_out, new = LogisticRegression().fit(*task(500)), task(rows, 1), task(1000, 2)[0]
    mapie = SplitConformalClassifier(model, confidence_level=1 - error, conformity_score="lac", prefit=True)
    expected = mapie.conformalize(*held_out).predict_set(new)[1][:, :, 0] | np.eye(5, dtype=bool)[model.predict(new)]

    threshold = candidate_threshold(OneLabel.likelihood(model.predict_proba(held_out[0]), held_out[1]), error)
    np.testing.assert_array_equal(candidate_mask(model.predict_proba(new), threshold), expected)


def test_candidates_cover_as_promised_though_a_rare_class_is_often_missing():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (40_000, 5)) - [0, 0, 0, 0, 7]
    probabilities, truth = softmax(2 * logits, axis=1), (logits + random.gumbel(size=logits.shape)).argmax(1)

    samples = random.integers(40_000, size=(200, 60))
    thresholds = [candidate_threshold(probabilities[rows, truth[rows]], 0.1) for rows in samples]
    covered = [candidate_mask(probabilities, threshold)[np.arange(40_000), truth].mean() for threshold in thresholds]
    assert sum(4 not in truth[rows] for rows in samples) > 50
    assert 0.9 - 3 * np.std(covered) / np.sqrt(len(covered)) <= np.mean(covered) < 0.93


@pytest.mark.parametrize(("rows", "error", "threshold"), [(18, 0.05, 0), (19, 0.05, 1), (38, 0.05, 1), (99, 0.29, 29)])
def test_the_threshold_is_the_conformal_order_statistic(rows, error, threshold):
    assert candidate_threshold(np.arange(rows, 0, -1.0), error) == threshold


def test_a_label_at_the_threshold_is_a_candidate_and_so_is_each_rows_likeliest():
    mask = candidate_mask(np.array([[0.5, 0.375, 0.125], [0.34, 0.33, 0.33]]), 0.375)

    assert mask.tolist() == [[True, True, False], [True, False, False]]


def test_with_too_few_rows_every_label_is_a_candidate():
    logits, truth = task(10)
    probabilities = softmax(logits, axis=1)

    assert candidate_mask(probabilities, candidate_threshold(OneLabel.likelihood(probabilities, truth), 0.05)).all()


def test_novelty_is_uniform_on_familiar_rows_and_high_on_shifted_ones():
    novelty = fit_novelty(*views(600, 0), views(1500, 1)[0])
    familiar, shifted = novelty.percentile(views(500, 2)[0]), novelty.percentile(views(500, 3, shift=3)[0])

    assert kstest(familiar, "uniform").statistic < 0.08
    assert auroc(familiar, shifted)[0] > 0.99
    assert 0.99 < np.median(shifted) <= shifted.max() < 1


def test_the_distance_is_mahalanobis():
    (training, _), (new, _) = views(300, 0), views(20, 1)
    distance = fit_novelty(training, np.zeros(300, int), new).general
    unit = [rows["general"] / np.linalg.norm(rows["general"], axis=1, keepdims=True) for rows in (training, new)]

    squared = np.exp(distance.score(new["general"]) * distance.spread + distance.typical)
    np.testing.assert_allclose(squared, LedoitWolf().fit(unit[0]).mahalanobis(unit[1]), rtol=1e-6)


def test_a_near_miss_between_the_classes_is_novel_though_the_frozen_view_sees_nothing():
    random, classes = np.random.default_rng(0), np.arange(900) % 3

    def rows(centres):
        general, specific = 5 + random.normal(size=(900, 12)), 5 + centres + random.normal(size=(900, 12))
        return {"general": general, "specific": specific, "logits": specific[:, :3]}

    clusters = 6 * np.eye(12)[classes]
    novelty = fit_novelty(rows(clusters), classes, rows(clusters))

    assert auroc(novelty.percentile(rows(clusters)), novelty.percentile(rows(clusters.mean(0))))[0] > 0.97


def test_what_novelty_stores_does_not_grow_with_the_table():
    small, large = (fit_novelty(*views(rows, 0), views(rows, 1)[0]) for rows in (600, 6000))

    assert small.knots.shape == large.knots.shape
    assert small.general.means.shape == large.general.means.shape == (3, 12)


@pytest.mark.parametrize(("unusual", "rows", "drifted"), [(100, 1000, False), (3, 10, False), (400, 1000, True)])
def test_drift_takes_a_clear_excess_of_unusual_rows(unusual, rows, drifted):
    watch = DriftWatch(reference_rows=200)
    watch.add(np.r_[np.full(unusual, 0.95), np.full(rows - unusual, 0.5), np.nan])

    assert watch.drifted() == drifted


def test_precision_and_recall_are_scikit_learns_on_the_answered_rows():
    logits, truth = task(400)
    scored = OneLabel.scored(softmax(logits, axis=1), truth)
    answered = scored.confidence > 0.7
    ours = per_class(scored, answered, list("abcde"))
    precision, recall, _, taken = precision_recall_fscore_support(truth[answered], scored.prediction[answered])

    np.testing.assert_allclose([tally["precision"] for tally in ours.values()], precision)
    np.testing.assert_allclose([tally["recall"] for tally in ours.values()], recall)
    np.testing.assert_allclose([tally["coverage"] for tally in ours.values()], taken / np.bincount(truth))


def test_a_rare_class_that_is_always_wrong_is_named_though_the_table_passes():
    truth = np.r_[np.zeros(291, int), np.ones(9, int)]
    tallies = per_class(OneLabel.scored(np.tile([0.97, 0.03], (300, 1)), truth), np.ones(300, bool), ["fine", "fraud"])

    assert weak_spots(tallies, 0.05) == ['"fraud" (9 of its 9 answered rows are wrong)']
