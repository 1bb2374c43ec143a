import copy
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
import tiny
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import stillroom as sr
from stillroom import estimator

TABLE, NEW = tiny.table(300), tiny.table(60, seed=1)
NUMBERS = dict(zip(tiny.TOPICS, [10, 2, 7], strict=True))


@pytest.fixture(scope="module")
def unfitted(encoder):
    return sr.DistilledClassifier(student=encoder, teacher="labels", training={"learning_rate": 5e-3, "epochs": 4})


@pytest.fixture(scope="module")
def fitted(unfitted):
    y = [-1 if row % 5 == 0 else NUMBERS[label] for row, label in enumerate(TABLE["label"])]
    return clone(unfitted).set_params(labels=["10", "2", "7", "3"]).fit(TABLE["text"].to_numpy(), y)


def test_it_clones_and_has_the_settings_of_distill(unfitted):
    other = clone(unfitted).set_params(max_error=0.02)

    assert is_classifier(other)
    assert other.get_params() == unfitted.get_params() | {"max_error": 0.02}
    assert repr(sr.DistilledClassifier(seed=3)) == "DistilledClassifier(seed=3)"
    assert other.set_params(training__epochs=1, lora__rank=4).training == {"learning_rate": 5e-3, "epochs": 1}
    assert (other.lora, unfitted.training["epochs"]) == ({"rank": 4}, 4)
    with pytest.raises(NotFittedError):
        other.predict(["fog"])


def test_classes_keep_their_type_and_order(fitted):
    truth = [NUMBERS[label] for label in NEW["label"]]
    probabilities = fitted.predict_proba([*NEW["text"], "", None])

    assert fitted.classes_.tolist() == [2, 3, 7, 10]
    assert (fitted.classes_[probabilities[:-2].argmax(1)] == truth).mean() > 0.9
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert fitted.score(NEW["text"], [-1, None, *truth[2:]]) == (fitted.predict(NEW["text"]) == truth)[2:].mean()
    for X in NEW.select("text").to_pandas(), NEW.select("text").to_numpy(), NEW["text"].to_arrow():
        np.testing.assert_array_equal(fitted.predict_proba(X), probabilities[:-2].astype(float))


def test_a_pickle_holds_the_model_and_no_internal_name(fitted):
    stored = pickle.dumps(fitted)
    names = {text for _, text, _ in pickletools.genops(stored) if str(text).startswith("stillroom")}

    assert names == {"stillroom", "stillroom.json"}
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(NEW["text"]), fitted.predict_proba(NEW["text"]))


@pytest.mark.slow
def test_a_pipeline_is_cross_validated_with_missing_labels(unfitted):
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame[["body"]].map(str.lower)), unfitted)
    X = pd.DataFrame({"body": TABLE["text"].str.to_uppercase(), "y": range(300)})
    y = pd.Series(TABLE["label"]).mask(np.arange(300) % 4 == 0)

    assert (cross_val_score(pipeline, X, y, cv=KFold(2), error_score="raise") > 0.8).all()


@pytest.mark.parametrize(
    ("y", "labels", "passed"),
    [
        ([0, 1, -1], None, ["0", "1", None]),
        ([1, -1, 1], None, ["1", "-1", "1"]),
        ([0, 1, -1], [-1, 0, 1], ["0", "1", "-1"]),
        ([1, -1, 1], [0, 1], ["1", None, "1"]),
        (np.array([0, np.nan, 1]), None, ["0.0", None, "1.0"]),
        (pd.array(["a", pd.NA, " "], dtype="string"), None, ["a", None, None]),
        (np.array(["a", -1, "b"]), None, ["a", None, "b"]),
        (None, ["a", "b"], [None] * 3),
    ],
)
def test_what_counts_as_a_missing_label(monkeypatch, y, labels, passed):
    def spy(table, out, label_column, **settings):
        raise StopIteration(table[label_column].to_list())

    monkeypatch.setattr(estimator, "distill", spy)
    with pytest.raises(StopIteration) as stop:
        sr.DistilledClassifier(labels=labels).fit(pd.DataFrame({"y": list("abc")}), y)
    assert stop.value.value == passed


def test_a_wrong_number_of_labels_is_refused(unfitted):
    with pytest.raises(sr.StillroomError, match="2 texts and 1 labels"):
        clone(unfitted).fit(["a", "b"], [0])


def test_the_budget_may_change_after_fitting_and_survives_a_pickle(fitted):
    cheap = pickle.loads(pickle.dumps(copy.deepcopy(fitted).set_params(budget=0)))
    usual = fitted.predict_proba(NEW["text"])

    assert not np.allclose(cheap.predict_proba(NEW["text"]), cheap.set_params(budget="full").predict_proba(NEW["text"]))
    np.testing.assert_allclose(cheap.set_params(budget="auto").predict_proba(NEW["text"]), usual, atol=1e-6)
