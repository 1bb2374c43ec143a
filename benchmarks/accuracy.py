"""Accuracy, calibration and novelty of the prompt, Laplace, votes and labels teachers on public test sets.

    python benchmarks/accuracy.py DATA RUNS [CASE ...]

DATA holds a folder for each set, with train.csv and test.csv (columns text,label). A finished case is kept in RUNS and
not run again. docs/measurements.md names the sets' sources.
"""

import argparse
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core.metrics import figures
from stillroom.data.task import OneLabel
from stillroom.distillation.choice import split_and_choose
from stillroom.distillation.pipeline import run
from stillroom.distillation.plan import plan_run
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.classifier import Engine
from stillroom.inference.evaluation import evaluate_table
from stillroom.inference.settings import EvaluateSettings
from stillroom.trust.goal import Goal

ALL = 10**9


@dataclass(frozen=True)
class Case:
    data: str
    labels_kept: int = 0
    settings: dict = field(default_factory=dict)
    unfamiliar: str | None = None
    also: tuple[str, ...] = ()
    """Whether to score the "control" and the "teacher" on the test set too."""
    skewed: bool = False
    rows: int = ALL
    """At most this many rows of the training split, and of the test split, are used."""


PROMPTS = {"teacher": "prompts"}
MODERNBERT = PROMPTS | {"student": "answerdotai/ModernBERT-base", "teacher_rows": ALL}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAPER = {"student": SMOLLM, "teacher_model": SMOLLM, "dirichlet": {"form": "softplus"}, "training": {"epochs": 2}}
PAPER_PROMPTS = PAPER | {"teacher": "prompts", "prompts": {"per_row": 3, "balance": True}}
PAPER_LAPLACE = PAPER | {"teacher": "laplace", "teacher_rows": 45}
CASES = {
    "sst2": Case("sst2", 0, PROMPTS, unfamiliar="trec/test.csv"),
    "sst2-int8": Case("sst2", 0, PROMPTS | {"int8": True}, unfamiliar="trec/test.csv"),
    "amazon": Case("amazon_appliances", 0, PROMPTS),
    "ag_news": Case("ag_news", 0, PROMPTS),
    "sst2-300": Case("sst2", 300, PROMPTS, unfamiliar="trec/test.csv", also=("control",)),
    "amazon-300": Case("amazon_appliances", 300, PROMPTS, also=("control",)),
    "ag_news-300": Case("ag_news", 300, PROMPTS, also=("control",)),
    "youtube-300-labels": Case("youtube_spam", 300, {"teacher": "labels"}),
    "clinc150": Case("clinc150", ALL, unfamiliar="clinc150/oos.csv"),
    "clinc150-labels": Case("clinc150", ALL, {"teacher": "labels"}, unfamiliar="clinc150/oos.csv"),
    "banking77": Case("banking77", ALL, also=("control",)),
    "banking77-skewed": Case("banking77", 2000, also=("control",), skewed=True),
    "trec": Case("trec", ALL, also=("control",)),
    "chaosnli": Case("chaosnli", ALL, {"teacher": "votes"}),
    "paper-prompts-dirichlet": Case("sst2", 0, PAPER_PROMPTS, rows=100),
    "paper-prompts-softmax": Case("sst2", 0, PAPER_PROMPTS | {"head": "softmax"}, rows=100),
    "paper-laplace-dirichlet": Case("sst2", 80, PAPER_LAPLACE, rows=100),
    "paper-laplace-softmax": Case("sst2", 80, PAPER_LAPLACE | {"head": "softmax"}, rows=100),
    "sst2-modernbert": Case("sst2", settings=MODERNBERT, also=("teacher",)),
}


def read_split(path, rows=ALL):
    table = pl.read_csv(path, infer_schema=False)
    return table if rows >= len(table) else table.sample(rows, seed=0)


def training_table(data, labels_kept, skewed=False, rows=ALL):
    """The training split with all but a random `labels_kept` of its labels hidden, and the labels' names.

    If `skewed`, a row of the most favoured class is ten times as likely to keep its label as one of the least.
    """
    table, random = read_split(data / "train.csv", rows), np.random.default_rng(0)
    labels, turns = sorted(table["label"].unique()), random.permutation(len(table))
    if skewed:
        favour = dict(zip(labels, random.permutation(np.geomspace(1, 10, len(labels))), strict=True))
        turns = (turns / np.array([favour[label] for label in table["label"]])).argsort().argsort()
    return table.with_columns(label=pl.when(pl.Series(turns < labels_kept)).then("label")), labels


def first_steps(table, settings, work):
    """Give the development rows, the audit, the untrained learner and the teacher, as a run has them."""
    rows = read_rows(table, settings)
    development, audit, (learner, teacher, _) = split_and_choose(rows, Goal.of_error(), settings, work)
    return development, audit, learner, teacher


def measure(case, data, out):
    table, labels = training_table(data / case.data, case.labels_kept, case.skewed, case.rows)
    settings = DistillSettings(labels=labels, **case.settings)
    plan = plan_run(table, settings)

    start = time.perf_counter()
    report = run(table, out, settings)
    seconds, metrics = time.perf_counter() - start, report.metrics

    # Answers that came from the cache are charged at the time that they took when they were first asked.
    if metrics["prompts"]:
        cached_rows = plan["teacher"]["cached"] / plan["teacher"]["prompts_per_row"]
        seconds += cached_rows / metrics["speed"]["teacher_rows_per_second"]

    test = read_split(data / case.data / "test.csv", case.rows).select("text", "label")
    unfamiliar = data / case.unfamiliar if case.unfamiliar else None
    result = {
        "minutes": seconds / 60,
        "plan": plan,
        "epistemic": metrics["epistemic"],
        "student": evaluate_table(Engine(out / "model"), test, EvaluateSettings(unfamiliar=unfamiliar)).figures,
    }

    _, _, learner, teacher = first_steps(table, settings, out)
    texts, names = test.select(pl.all().str.strip_chars()).get_columns()
    truth = np.array([labels.index(name) for name in names])
    if "control" in case.also:
        logits = report.regression.logits(learner.embed(list(texts)))
        result["control"] = figures(
            OneLabel.scored(OneLabel.probabilities(logits, metrics["control"]["temperature"]), truth)
        )
    if "teacher" in case.also:
        result["teacher"] = figures(
            OneLabel.scored(teacher.ensemble.ask(list(texts), teacher.per_row)[0].mean(), truth)
        )
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    arguments = parser.parse_args()

    for name in arguments.cases:
        saved = arguments.runs / name / "test.json"
        if not saved.exists():
            saved.write_text(json.dumps(measure(CASES[name], arguments.data, saved.parent), indent=2))
        result = json.loads(saved.read_text())

        print(f"{name}: {result['minutes']:.1f} minutes")
        for system in ("student", "control", "teacher", "epistemic"):
            shown = ("accuracy", "ece", "aurc", "coverage", "accepted_error", "novelty_auroc")
            shown += ("spearman", "spearman_of_entropy", "teacher_mean", "student_mean")
            if found := [
                f"{key} {value:.4f}" for key in shown if (value := (result.get(system) or {}).get(key)) is not None
            ]:
                print(f"  {system}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
