"""The elastic student's test accuracy and time at several budgets, beside two controls.

    python benchmarks/elastic_accuracy.py DATA RUNS [promoters mnist imdb-bytes imdb-bytes-fixed imdb-tokens]

DATA holds promoters/ and imdb/, each with train.csv.gz and test.csv.gz, and mnist/mnist.npz. A finished run in RUNS is
not repeated. The controls are a logistic regression, and the same model with no spectral term.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import first_steps
from sklearn.linear_model import LogisticRegression

import stillroom as sr
from stillroom.core.settings import build
from stillroom.distillation.pipeline import run
from stillroom.distillation.settings import DistillSettings

TASKS = {
    "promoters": {},
    "mnist": {"elastic": {"ngrams": 1}, "training": {"epochs": 3, "batch_size": 8, "learning_rate": 0.015}},
    "imdb-bytes": {"training": {"epochs": 1}},
    "imdb-bytes-fixed": {"elastic": {"objective": "fixed"}, "training": {"epochs": 1, "batch_size": 32}},
    "imdb-tokens": {"elastic": {"tokenizer": "sentence-transformers/all-MiniLM-L6-v2"}, "training": {"epochs": 1}},
}
GREYS = np.frombuffer(b"abcdefghijklmnop", np.uint8)


def table(data, task, split):
    if task == "mnist":  # A step is one pixel, as one of sixteen letters.
        arrays = np.load(data / "mnist" / "mnist.npz")
        texts = [GREYS[image.ravel() // 16].tobytes().decode() for image in arrays[f"x_{split}"]]
        return pl.DataFrame({"text": texts, "label": arrays[f"y_{split}"].astype(str)})
    frame = pl.read_csv(data / task.split("-")[0] / f"{split}.csv.gz", infer_schema=False)
    return frame.rename({"sequence": "text"}, strict=False).select("text", "label")


def pixel_regression(data):
    arrays = np.load(data / "mnist" / "mnist.npz")
    train, test = (arrays[f"x_{split}"].reshape(-1, 784) / 255 for split in ("train", "test"))
    labels = arrays["y_train"]
    fits = [LogisticRegression(C=c, max_iter=300).fit(train[:-2000], labels[:-2000]) for c in (0.03, 0.1, 0.3, 1)]
    return max(fits, key=lambda fit: fit.score(train[-2000:], labels[-2000:])).score(test, arrays["y_test"])


def measure(data, out, task, spectral):
    train, test = table(data, task, "train"), table(data, task, "test")
    elastic = TASKS[task].get("elastic", {}) | ({} if spectral else {"channels": 0})
    settings = build(DistillSettings, TASKS[task] | {"student": "elastic", "elastic": elastic})
    start = time.process_time()
    report = run(train, out, settings)
    result = {"core_minutes": (time.process_time() - start) / 60}

    if not spectral:
        learner = first_steps(train, settings, out)[2]
        said = np.array(learner.task.labels.values)[report.regression.logits(learner.embed(test["text"])).argmax(1)]
        result["linear"] = (
            pixel_regression(data) if task == "mnist" else float((said == test["label"].to_numpy()).mean())
        )

    budgets = (32,) if elastic.get("objective") == "fixed" else (2, 32, "auto")
    for budget in budgets if spectral else (0,):
        model, start = sr.Classifier.from_pretrained(out, budget=budget), time.process_time()
        answers = model.predict(test["text"])
        result[str(budget)] = {
            "accuracy": (answers["prediction"] == test["label"]).mean(),
            "core_seconds": time.process_time() - start,
            "rows_by_budget": dict(answers["budget"].value_counts().rows()),
        }
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    arguments = parser.parse_args()

    for task in arguments.tasks:
        for name, spectral in ((task, True), (f"{task}-control", False)):
            saved = arguments.runs / f"{name}.json"
            if not saved.exists():
                saved.write_text(json.dumps(measure(arguments.data, arguments.runs / name, task, spectral)))
            print(name, saved.read_text(), flush=True)


if __name__ == "__main__":
    main()
