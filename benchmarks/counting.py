"""How often the intervals of `count` and of `evaluate --against` miss, and how wide those of `count` are.

    python benchmarks/counting.py [--runs 1000] [--model RUN --table ag_news/test.csv]

The simulations need nothing. With a model and a labelled table, samples of that table are drawn too.
"""

import argparse

import numpy as np
import polars as pl
from ppi_py import classical_mean_ci, ppi_mean_ci
from scipy.special import expit
from scipy.stats import binom

import stillroom as sr
from stillroom.trust.intervals import Moments, estimate_shares, paired_interval

CONFIDENCE = 0.95
TABLE_ROWS = 5000
# Each gives the logit of a row's predicted probability, from whether it truly has the label and from noise.
MODELS = {
    "good": lambda true, noise: 8 * (true - 0.5) + 2.5 * noise,
    "biased": lambda true, noise: 5 * true + 2 * noise,
    "sure, and blind to a tenth": lambda true, noise: 20 * (true * (noise > -1.28) - 0.5),
    "all but perfect": lambda true, noise: 20 * ((true ^ (noise > 2.5)) - 0.5),
    "useless": lambda true, noise: noise,
    "backwards": lambda true, noise: -4 * (true - 0.5) + noise,
}


def ours(true, predicted, labels):
    found = estimate_shares(
        true[:labels, None], predicted[:labels, None], Moments.of(predicted[labels:, None]), CONFIDENCE
    )
    return found.low.item(), found.high.item()


def theirs(true, predicted, labels):
    ends = ppi_mean_ci(true[:labels].astype(float), predicted[:labels], predicted[labels:], alpha=1 - CONFIDENCE)
    return tuple(np.ravel(ends))


def covered(model, share, labels, runs, methods=(ours,)):
    """Give, for each method, the number of runs whose interval holds the share of the rows' population."""
    counts = np.zeros(len(methods), int)
    for run in range(runs):
        random = np.random.default_rng([run, labels])
        true = random.random(TABLE_ROWS) < share
        predicted = expit(MODELS[model](true, random.normal(size=TABLE_ROWS)))
        counts += [low <= share <= high for low, high in (method(true, predicted, labels) for method in methods)]
    return counts


def false_difference(rows, differing):
    """Give the exact chance that two equally good models, which differ on a share of the rows, are called different."""
    chance = 0.0
    for flips in range(rows + 1):
        if (weight := binom.pmf(flips, rows, differing)) > 1e-9:
            for wins in range(flips, flips // 2, -1):
                differences = np.repeat([1.0, -1.0, 0.0], [wins, flips - wins, rows - flips])
                if paired_interval(differences, CONFIDENCE)[0] <= 0:
                    break
                chance += 2 * weight * binom.pmf(wins, flips, 0.5)
    return chance


def on_a_table(model, table, runs):
    classifier = sr.Classifier.from_pretrained(model)
    frame = pl.read_csv(table, infer_schema=False)
    probabilities = classifier.predict_proba(frame).astype(float)
    truth = frame["label"].to_numpy()[:, None] == np.array(classifier.labels)
    print(f"Accuracy {truth[np.arange(len(truth)), probabilities.argmax(1)].mean():.3f}")
    for labels in (100, 300, 1000):
        ends = []
        for run in range(runs):
            order = np.random.default_rng(run).permutation(len(truth))
            for true, predicted in zip(truth[order].T, probabilities[order].T, strict=True):
                alone = classical_mean_ci(true[:labels].astype(float), alpha=1 - CONFIDENCE)
                ends.append(
                    np.array([ours(true, predicted, labels), theirs(true, predicted, labels), alone]) - true.mean()
                )
        low, high = np.transpose(ends)
        for name, held, width in zip(
            ("count", "ppi-python", "labels alone"),
            ((low <= 0) & (high >= 0)).mean(1),
            (high - low).mean(1),
            strict=True,
        ):
            print(f"{labels} labels, {name}: holds {held:.3f}, width {width:.4f}")
        print(
            f"  The ends differ from ppi-python's by {np.abs(np.array(ends)[:, 0] - np.array(ends)[:, 1]).mean():.4f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--model")
    parser.add_argument("--table")
    arguments = parser.parse_args()
    if arguments.model:
        on_a_table(arguments.model, arguments.table, arguments.runs)
        return

    print("Runs whose interval holds the share: count / ppi-python, at 5, 20, 100, 300 and 1,000 labels")
    for model in MODELS:
        for share in (0.02, 0.25):
            counts = (
                covered(model, share, labels, arguments.runs, (ours, theirs)) for labels in (5, 20, 100, 300, 1000)
            )
            print(f"{model}, share {share}:", *("{} / {}".format(*each) for each in counts), sep="   ", flush=True)
    chances = [
        false_difference(rows, differing) for rows in (10, 30, 100, 300, 2000) for differing in (0.02, 0.1, 0.3, 0.6, 1)
    ]
    print(f"Equally good models are called different with a chance of at most {max(chances):.4f}")


if __name__ == "__main__":
    main()
