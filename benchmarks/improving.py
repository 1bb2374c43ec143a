"""Test accuracy after labelling the 300 rows that a run picks, and after labelling 300 random ones.

    python benchmarks/improving.py [--draws 2] DATA RUNS SET

A model is distilled from the labels' names alone. The labels of the training split then stand in for a person's. The
random rows come from the same rows as the picks, and all their labels train too. A finished run is kept in RUNS.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from names import QUESTIONS

import stillroom as sr
from stillroom.data.record import RoleRecord
from stillroom.data.sheet import PICKED_COLUMN
from stillroom.labelling.advice import IMPROVING_LABELS
from stillroom.labelling.rows import keys_of
from stillroom.labelling.run import Run
from stillroom.labelling.settings import ClaimSettings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("set", choices=QUESTIONS)
    parser.add_argument("--draws", type=int, default=2, help="how many random samples to try")
    arguments = parser.parse_args()

    folder = arguments.runs / arguments.set
    train, test = (
        pl.read_csv(arguments.data / arguments.set / f"{part}.csv", infer_schema=False) for part in ("train", "test")
    )
    settings = {"labels": sorted(train["label"].unique()), "question": QUESTIONS[arguments.set]}

    def measure(name, labelled=None):
        if not (folder / name / "metrics.json").exists():
            sheets = []
            if labelled is not None:
                sheets = [folder / f"{name}.csv"]
                labelled.select("text", pl.col("label").alias(PICKED_COLUMN)).write_csv(sheets[0])
            sr.distill(train.select("text"), folder / name, annotations=sheets, **settings)
        predictions = sr.Classifier.from_pretrained(folder / name).predict(test["text"].to_list())
        print(f"{name}: {(predictions['prediction'] == test['label']).mean():.4f}", flush=True)

    measure("no labels")
    run = Run.open(folder / "no labels", ClaimSettings())
    texts = train["text"].to_list()
    measure("picked", train.filter(np.isin(keys_of(texts), run.loop.kept.picks.keys[:IMPROVING_LABELS])))

    development = train.filter(RoleRecord.load(run.path, run.digest).seen(texts))
    for seed in range(arguments.draws):
        measure(f"random {seed}", development.sample(IMPROVING_LABELS, seed=seed))


if __name__ == "__main__":
    main()
