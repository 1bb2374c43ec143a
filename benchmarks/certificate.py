"""Whether the certificate and the candidate sets keep their promises, by drawing samples from real predictions.

    python benchmarks/certificate.py MODEL TABLE

The model's predictions on TABLE (columns text,label) are the population, so every rule's true error is known. The rows
are weighted to give equal classes, and then to give 95% to one class. The model must not have trained on them.
"""

import argparse

import numpy as np
import polars as pl
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

import stillroom as sr
from stillroom.data.task import OneLabel
from stillroom.trust.certification import Candidate, Sampling, certify
from stillroom.trust.conformal import candidate_mask, candidate_threshold
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import FIRST_SHARE, Ledger

SAMPLES, TUNING_ROWS, AUDIT_ROWS = 1000, 150, (120, 1000)
MAX_ERROR = 0.05
CONFIDENCE = 1 - 0.1 / FIRST_SHARE  # The first look then takes a risk of 10%.


class Given(ClassifierMixin, BaseEstimator):
    """Hands MAPIE the probabilities that it is given."""

    def fit(self, probabilities, truth):
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict_proba(self, probabilities):
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, probabilities):
        return probabilities.argmax(1)


def oracle_coverage(population, weights):
    order = np.argsort(-population.confidence)
    answered, wrong = weights[order].cumsum(), (weights * population.loss)[order].cumsum()
    return answered[wrong <= MAX_ERROR * answered].max(initial=0)


def trial(population, probabilities, truth, weights, size, random):
    """Whether it was certified, whether falsely, its coverage if certified, and how often the sets hold the truth."""
    tuning, audit = (random.choice(len(truth), rows, p=weights) for rows in (TUNING_ROWS, size))
    candidate = Candidate(population[tuning], population[audit])
    tested = certify({"": candidate}, Sampling(against="labels"), Ledger(), Goal.of_error(MAX_ERROR, CONFIDENCE))
    rule = tested.rules[""]
    certified = tested.certificates[""].certified
    answered = weights * rule.answers(population.confidence, population.novelty)

    sets = candidate_mask(probabilities, candidate_threshold(probabilities[audit, truth[audit]], MAX_ERROR))
    broken = certified and answered @ population.loss > MAX_ERROR * answered.sum()
    return certified, broken, certified * answered.sum(), weights @ sets[np.arange(len(truth)), truth]


def agreement_with_mapie(probabilities, truth, size):
    """The share of rows whose set is MAPIE's, once the likeliest label is added to that."""
    held_out, new = (probabilities[:size], truth[:size]), probabilities[size:]
    mapie = SplitConformalClassifier(Given().fit(*held_out), 1 - MAX_ERROR, "lac")
    theirs = mapie.conformalize(*held_out).predict_set(new)[1][:, :, 0] | (new == new.max(1, keepdims=True))
    return (candidate_mask(new, candidate_threshold(OneLabel.likelihood(*held_out), MAX_ERROR)) == theirs).all(1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("table")
    arguments = parser.parse_args()

    model, table = sr.Classifier.from_pretrained(arguments.model), pl.read_csv(arguments.table, infer_schema=False)
    predicted = model.predict(table, probabilities=True)
    probabilities = predicted.select(f"p_{label}" for label in model.labels).to_numpy().astype(float)
    truth, classes = np.array([model.labels.index(label) for label in table["label"]]), len(model.labels)
    wrong = (probabilities.argmax(1) != truth).astype(float)
    population = Evidence(probabilities.max(1), predicted["novelty"].to_numpy(), wrong)

    mixes = {"balanced": np.full(classes, 1 / classes), "95:5": np.r_[0.95, np.full(classes - 1, 0.05 / (classes - 1))]}
    random = np.random.default_rng(0)
    for name, shares in mixes.items():
        weights = (shares / np.bincount(truth))[truth]
        for size in AUDIT_ROWS:
            trials = [trial(population, probabilities, truth, weights, size, random) for _ in range(SAMPLES)]
            certified, broken, coverage, held = np.sum(trials, axis=0)
            print(
                f"{name}, {size} rows: {certified:.0f} of {SAMPLES} certified, {broken:.0f} falsely;"
                f" {coverage / SAMPLES / oracle_coverage(population, weights):.1%} of the oracle's rows;"
                f" the sets hold the truth for {held / SAMPLES:.2%}",
                flush=True,
            )
    for size in (120, 400):
        print(f"Sets equal to MAPIE's, from {size} rows: {agreement_with_mapie(probabilities, truth, size):.2%}")


if __name__ == "__main__":
    main()
