"""What `--whole-text` gains on long reviews, what it costs, and whether it finds one sentence at the end of a long
text.

    python benchmarks/whole_text.py DATA RUNS [cut] [whole] [buried]

`cut` and `whole` learn from the same reviews, and are scored on the same test reviews of more than 256 tokens.
`buried` puts a sentence that decides the label among paragraphs of WikiText: anywhere in the training texts, of up to
about 1,000 tokens, and at the end of the test texts, of 5,000.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl
from transformers import AutoTokenizer

import stillroom as sr
from stillroom.students.settings import ENCODER

TRAINING_ROWS = 2400
TEST_ROWS = 2000
BURIED_ROWS = 400
BURIED_TEST_ROWS = 40
SUBJECTS = ("The committee", "Our insurer", "The board", "The court", "The council", "The bank")
OBJECTS = ("the claim", "the application", "the request", "the appeal", "the proposal")
VERBS = {"approved": ("approved", "accepted", "granted"), "rejected": ("rejected", "denied", "turned down")}


def reviews(data, run, tokenizer, whole_text):
    train, test = (pl.read_csv(data / "imdb" / f"{split}.csv.gz", infer_schema=False) for split in ("train", "test"))
    test = test.filter(~pl.col("text").is_in(train["text"].implode())).sample(3 * TEST_ROWS, seed=0, shuffle=True)
    test = test.filter(pl.Series([len(ids) > 256 for ids in tokenizer(test["text"].to_list())["input_ids"]])).head(
        TEST_ROWS
    )
    start = time.time()
    sr.distill(train.sample(TRAINING_ROWS, seed=0), run, teacher="labels", whole_text=whole_text)
    print(f"{run.name}: {(time.time() - start) / 60:.0f} min to distil")
    for budget in ("full", "auto"):
        start = time.time()
        said = sr.Classifier.from_pretrained(run, budget=budget).predict(test["text"])["prediction"]
        rate = len(test) / (time.time() - start)
        print(
            f"{run.name}, {budget}: {(said == test['label']).mean():.4f} of {len(test):,} right, {rate:.1f} rows a"
            " second",
            flush=True,
        )
        test = test.with_columns(said.alias(budget))
    test.write_parquet(run / "long reviews.parquet")


def buried(data, run, tokenizer):
    random = np.random.default_rng(0)
    sentences = (data / "wikitext2" / "test.txt").read_text(encoding="utf-8").replace("\n", " ").split(" . ")
    lengths = np.array([len(ids) - 1 for ids in tokenizer(sentences)["input_ids"]])
    middle = len(sentences) // 2

    def row(first, tokens, at_end):
        parts = [
            f"{each} ." for each in sentences[first : first + np.searchsorted(lengths[first:].cumsum(), tokens) + 1]
        ]
        label = str(random.choice(list(VERBS)))
        deciding = f"{random.choice(SUBJECTS)} {random.choice(VERBS[label])} {random.choice(OBJECTS)} ."
        parts.insert(len(parts) if at_end else random.integers(len(parts) + 1), deciding)
        return {"text": " ".join(parts), "label": label}

    train = pl.DataFrame(
        [row(random.integers(middle - 100), random.integers(50, 1000), False) for _ in range(BURIED_ROWS)]
    )
    sr.distill(train, run, whole_text=True)
    for tokens in (1250, 5000, 20_000):
        count = BURIED_TEST_ROWS if tokens == 5000 else BURIED_TEST_ROWS // 5
        test = pl.DataFrame([row(random.integers(middle, len(sentences) - 1000), tokens, True) for _ in range(count)])
        for budget in ("full", "auto"):
            model = sr.Classifier.from_pretrained(run, budget=budget)
            start = time.time()
            right = (model.predict(test)["prediction"] == test["label"]).sum()
            print(
                f"{tokens:,} tokens, budget {budget}: {right} of {count} right, {(time.time() - start) / count:.2f} s"
                " a text",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("parts", nargs="*", default=["cut", "whole", "buried"])
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    for part in arguments.parts:
        if part == "buried":
            buried(arguments.data, arguments.runs / part, tokenizer)
        else:
            reviews(arguments.data, arguments.runs / part, tokenizer, whole_text=part == "whole")


if __name__ == "__main__":
    main()
