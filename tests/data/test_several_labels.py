from itertools import product

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from stillroom.core.label_sets import MultiLabelSet
from stillroom.core.labels import Label
from stillroom.core.links import SIGMOID
from stillroom.core.metrics import figures
from stillroom.data.several_labels import expected_jaccard, task_of
from stillroom.data.targets import Targets
from stillroom.inference.assessment import per_class
from stillroom.llm.listed_replies import ListReader, listed_reply, usual_listing
from stillroom.llm.replies import Reply
from stillroom.students.control import fit_regression
from stillroom.trust.conformal import candidate_threshold

TOPICS = MultiLabelSet(tuple(map(Label, ["food", "sport", "bad weather"])))


def task_with(classes):
    return task_of(MultiLabelSet(tuple(Label(f"l{number}") for number in range(classes))))


def calibrated(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    probabilities = expit(random.normal(np.linspace(-5, -1, classes), 2, (rows, classes)))
    return probabilities, random.random((rows, classes)) < probabilities


def test_codes_keep_more_labels_than_64_bits_hold():
    labels = task_with(150).labels
    true = np.random.default_rng(0).random((30, 150)) < 0.2
    codes = labels.codes(true)

    assert (labels.indicators(codes) == true).all()
    assert labels.encode([labels.cell(code) for code in codes], "") == codes.tolist()
    assert [labels.code(labels.answer(code)) for code in codes] == codes.tolist()
    assert not labels.indicators(labels.array([-1, -2, 0])).any()


def test_the_confidence_is_the_expected_jaccard_index_by_enumeration():
    random = np.random.default_rng(0)
    probabilities = random.random((40, 6))
    given = random.random((40, 6)) < np.linspace(0, 1, 40)[:, None]
    expected = np.zeros(40)
    for true in map(np.array, product([False, True], repeat=6)):
        union = (given | true).sum(1)
        index = np.where(union, (given & true).sum(1) / union.clip(min=1), 1)
        expected += np.where(true, probabilities, 1 - probabilities).prod(1) * index

    np.testing.assert_allclose(expected_jaccard(probabilities, given), expected, atol=1e-12)


def test_the_metrics_and_the_loss_are_scikit_learns():
    task = task_with(8)
    probabilities, true = calibrated(500, 8)
    truth = task.labels.codes(true)
    given = probabilities >= 0.5
    scored = task.scored(probabilities, truth)
    found = figures(scored)
    jaccard = metrics.jaccard_score(true, given, average="samples", zero_division=1)
    classes = per_class(scored, np.ones(500, bool), task.labels.values)

    assert found["micro_f1"] == pytest.approx(metrics.f1_score(true, given, average="micro"))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(true, given, average="macro"))
    assert found["exact_match"] == pytest.approx(metrics.accuracy_score(true, given))
    assert found["accuracy"] == pytest.approx(jaccard)
    assert 1 - task.loss(probabilities, truth).mean() == pytest.approx(jaccard)
    assert list(map(task.labels.distance, task.decide(probabilities), truth)) == pytest.approx(scored.loss)
    assert [each["recall"] for each in classes.values()] == pytest.approx(
        metrics.recall_score(true, given, average=None)
    )


def test_a_row_that_nobody_could_tell_is_wholly_wrong_even_if_it_gets_no_label():
    task = task_with(2)

    assert task.loss(np.zeros((2, 2)), task.labels.array([-1, 0])).tolist() == [1, 0]


def test_fitted_thresholds_raise_the_macro_f1_on_new_rows():
    task = task_with(8)
    fitted = task.fitted(*calibrated(1000, 8))
    probabilities, true = calibrated(20_000, 8, seed=1)
    before, after = (
        figures(each.scored(probabilities, task.labels.codes(true)))["macro_f1"] for each in (task, fitted)
    )

    assert after > before + 0.03


def test_a_row_goes_without_a_label_only_if_a_known_row_did():
    task = task_with(2)
    faint = np.array([[0.01, 0.02]])

    assert task.fitted(np.eye(2), np.eye(2)).decide(faint).tolist() == [0b10]
    assert task.fitted(np.eye(3, 2), np.eye(3, 2)).decide(faint).tolist() == [0]


def test_the_candidates_hold_all_of_a_rows_labels_as_often_as_promised():
    task = task_with(8)
    held = []
    for seed in range(30):
        probabilities, true = calibrated(1200, 8, seed)
        threshold = candidate_threshold(task.likelihood(probabilities[:200], task.labels.codes(true[:200])), 0.1)
        held.append((task.candidates(probabilities[200:], threshold) >= true[200:]).all(1).mean())

    assert np.mean(held) == pytest.approx(0.9, abs=0.012)


def test_the_control_is_scikit_learns_regression_for_each_label():
    random = np.random.default_rng(0)
    points = random.normal(size=(600, 5))
    true = random.random((600, 3)) < expit(points[:, :3] * 2)
    control = fit_regression(points, Targets.of_labels(true.astype(float), SIGMOID), strength=3.0)
    scaled = (points - control.centre) / control.scale
    theirs = [LogisticRegression(C=3.0, tol=1e-8).fit(scaled, column).predict_proba(scaled)[:, 1] for column in true.T]

    np.testing.assert_allclose(expit(control.logits(points)), np.transpose(theirs), atol=5e-3)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("food; Sport", ["food", "sport"]),
        ("Labels: sport, bad_weather.", ["sport", "bad weather"]),
        ("- food\n- sport", ["food", "sport"]),
        ('```json\n{"labels": ["sport"], "reason": "food"}\n```', ["sport"]),
        ('{"food": true, "sport": false}', ["food"]),
        ("<think>sport?</think>It is about food and bad weather.", ["food", "bad weather"]),
        ("None of the above.", []),
        ("[]", []),
        ('{"labels": []}', []),
        ("It is about food, and not sport.", None),
        ("I cannot help with that.", None),
        ('["cinema"]', None),
        ('{"error": null}', None),
        ("", None),
    ],
)
def test_a_reply_gives_the_labels_that_it_lists(reply, expected):
    code = ListReader(TOPICS).named(Reply(reply))

    assert (None if code is None else TOPICS.answer(code)) == expected


def test_a_reply_that_was_cut_off_gives_none():
    assert ListReader(TOPICS).named(Reply("food;", cut_off=True)) is None


def test_the_wording_of_a_list_is_learned_unless_the_replies_say_more():
    answers = [(code, f'{{"tags": {TOPICS.cell(code)}}}') for code in (0, 0, 1, 2, 3, 5)]
    wording = usual_listing(answers, TOPICS)
    chatty = [(1, f"It is food, because of word {number}.") for number in range(10)]

    assert listed_reply(TOPICS.names, wording) == '{"tags": ["food", "sport", "bad weather"]}'
    assert listed_reply([], wording) == '{"tags": []}'
    assert listed_reply(["food"], usual_listing(chatty, TOPICS)) is None
