"""Candidates for the default student, compared on rows of the training splits. No test split is read.

python benchmarks/students.py DATA STUDENT [STUDENT ...]
"""

import argparse
import logging
import tempfile
from pathlib import Path

import polars as pl

import stillroom as sr

SETS = ("sst2", "amazon_appliances", "ag_news", "trec", "youtube_spam")
MOST_ROWS = 3000


def accuracy(student, data):
    """Distil from the true labels of one half of the rows, and score the other half."""
    table = pl.read_csv(data / "train.csv", infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    half = min(MOST_ROWS, len(table) // 2)
    taught, held_out = table.head(half), table.tail(half)
    with tempfile.TemporaryDirectory() as out:
        model = sr.distill(taught, out, teacher="labels", student=student)
        return (model.predict(held_out)["prediction"] == held_out["label"]).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("students", nargs="+")
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    for student in arguments.students:
        found = [f"{name} {accuracy(student, arguments.data / name):.3f}" for name in SETS]
        print(f"{student}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
