"""Topics in eight languages, with no labels and no model named. It prints each language's accuracy on the test split.

    python benchmarks/languages.py DATA RUNS [english] [german]

The last arguments give the language of the labels' names.
"""

import argparse
from pathlib import Path

import polars as pl

import stillroom as sr

GERMAN = {
    "science/technology": "Wissenschaft/Technik",
    "travel": "Reisen",
    "politics": "Politik",
    "sports": "Sport",
    "health": "Gesundheit",
    "entertainment": "Unterhaltung",
    "geography": "Geografie",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("names", nargs="*", default=["english", "german"])
    arguments = parser.parse_args()
    train, test = (pl.read_csv(arguments.data / "sib200" / f"{split}.csv.gz") for split in ("train", "test"))
    for names in arguments.names:
        labels = GERMAN if names == "german" else list(GERMAN)
        model = sr.distill(train.select("text"), arguments.runs / f"sib200 {names}", labels=labels)
        scored = test.with_columns(right=model.predict(test["text"])["prediction"] == test["label"])
        accuracies = dict(scored.group_by("language").agg(pl.col("right").mean()).sort("language").rows())
        print(
            names,
            *(f"{code} {share:.3f}" for code, share in accuracies.items()),
            f"mean {scored['right'].mean():.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
