"""Test accuracy, time and memory of `distill` when it gets only the labels' names and a question.

    python benchmarks/names.py [--source FOLDER] [--keep-cache] DATA RUNS [CASE ...]

DATA holds a folder for each set, with train.csv and test.csv (columns text,label). docs/measurements.md names the
sets' sources. A case is a set's name, with one of these endings or none:

    +skewed         the commonest training label gets 85% of the training rows and of the test rows
    +skewed=LABEL   that label does
    +rows=N         N of the training rows are used
    +labels=N       N of the training rows keep their labels

Each run is a process of its own with an empty answer cache. A finished case is kept in RUNS and not run again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
from sklearn.metrics import f1_score

QUESTIONS = {
    "youtube_spam": "Is this comment spam?",
    "trec": "What kind of answer does this question ask for?",
    "amazon_appliances": "What is the sentiment of this review?",
    "sst2": "What is the sentiment of this review?",
    "ag_news": "What is this news article about?",
    "banking77": "What does the customer want?",
    "clinc150": "What does the user want?",
}
FEW_LABELS = list(QUESTIONS)[:5]
CASES = [*QUESTIONS, *(f"{name}+skewed" for name in FEW_LABELS), "clinc150+rows=1500", "youtube_spam+labels=300"]
SKEW = 0.85


def skewed(table, label):
    """Keep every row of `label`, and a random sample of the others."""
    own, others = table.filter(pl.col("label") == label), table.filter(pl.col("label") != label)
    others = others.sample(round(len(own) * (1 - SKEW) / SKEW), seed=0)
    return pl.concat([own, others]).sample(fraction=1, shuffle=True, seed=0)


def tables(data, case):
    """Give the training table, the test table and the labels' names."""
    name, _, change = case.partition("+")
    change, _, value = change.partition("=")
    train, test = (pl.read_csv(data / name / f"{split}.csv", infer_schema=False) for split in ("train", "test"))
    labels = sorted(train["label"].unique())
    if change == "skewed":
        label = value or max(labels, key=train["label"].to_list().count)
        train, test = skewed(train, label), skewed(test, label)
    elif change == "rows":
        train = train.sample(int(value), seed=0)
    kept = pl.int_range(len(train)).shuffle(seed=0) < (int(value) if change == "labels" else 0)
    return train.with_columns(label=pl.when(kept).then("label")), test, labels


def stillroom(arguments, environment, log):
    """Run a command. Give its output, its seconds, its peak megabytes, and the seconds until it showed any answers."""
    command = [sys.executable, "-m", "stillroom", *map(str, arguments)]
    start = time.perf_counter()
    first_answers = None
    with log.open("a") as notes, log.with_suffix(".out").open("w+") as output:
        with subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr:
                print(f"{time.perf_counter() - start:4.0f} s  {line}", end="", file=notes, flush=True)
                if first_answers is None and line.startswith(("A first look", "The teacher's answers")):
                    first_answers = time.perf_counter() - start
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(command[2:4])} failed. See {log}.")
        output.seek(0)
        return output.read(), time.perf_counter() - start, usage.ru_maxrss / 1024, first_answers


def measure(case, data, folder, environment):
    train, test, labels = tables(data, case)
    folder.mkdir(parents=True, exist_ok=True)
    train.select("text", "label").write_csv(folder / "train.csv")
    test.select("text").write_csv(folder / "test.csv")

    log = folder / "log.txt"
    question = QUESTIONS[case.partition("+")[0]]
    distill = ["distill", folder / "train.csv", "--out", folder / "run", "--question", question, "--json"]
    plan = json.loads(stillroom([*distill, "--plan", "--labels", *labels], environment, log)[0])
    output, seconds, megabytes, first_answers = stillroom([*distill, "--labels", *labels], environment, log)
    stillroom(["predict", folder / "run", folder / "test.csv", "--out", folder / "predicted.csv"], environment, log)

    predicted = pl.read_csv(folder / "predicted.csv", infer_schema=False)["prediction"].fill_null("")
    return {
        "rows": len(train),
        "accuracy": (predicted == test["label"]).mean(),
        "macro_f1": f1_score(test["label"], predicted, labels=test["label"].unique().to_list(), average="macro"),
        "commonest": test["label"].value_counts()["count"].max() / len(test),
        "seconds": seconds,
        "planned_seconds": plan["seconds"],
        "seconds_to_first_answers": first_answers,
        "megabytes": megabytes,
        "metrics": json.loads(output),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--source", type=Path, help="the src folder of another version, to measure that one")
    parser.add_argument("--keep-cache", action="store_true", help="use your answer cache; the times then mean nothing")
    arguments = parser.parse_args()

    for case in arguments.cases:
        folder = arguments.runs / case
        environment = dict(os.environ)
        if not arguments.keep_cache:
            environment["STILLROOM_CACHE"] = str(folder / "cache")
        if arguments.source:
            environment["PYTHONPATH"] = str(arguments.source)

        saved = folder / "test.json"
        if not saved.exists():
            saved.write_text(json.dumps(measure(case, arguments.data, folder, environment), indent=2))
        result = json.loads(saved.read_text())
        shown = ", ".join(f"{key} {value:.5g}" for key, value in result.items() if isinstance(value, int | float))
        print(f"{case}: {shown}", flush=True)


if __name__ == "__main__":
    main()
