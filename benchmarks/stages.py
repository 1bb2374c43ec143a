"""Speed and accuracy of each budget beside the peers, from strings to answers, and what the stages add to a run.

    python benchmarks/stages.py [--labels] [--without PEER] [--only-train] DATA RUNS [SET ...]

`distill` runs with its defaults, from the labels' names, and the peers learn from its teacher's answers on the same
rows. With --labels, all learn from the true labels instead. Every system but the n-grams starts from e5-small-v2. What
is trained is kept in RUNS. The systems are timed in turn on the same test rows, best of three rounds, and loading is
left out. A fast one gets those rows several times over.
"""

import argparse
import json
import logging
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from names import QUESTIONS

import stillroom as sr
from stillroom.core.metrics import auroc
from stillroom.data.task import OneLabel
from stillroom.inference.classifier import Engine
from stillroom.inference.stages import Stages
from stillroom.students.exits import stages

SETS = ("trec", "sst2", "banking77", "clinc150", "ag_news")
UNFAMILIAR = {"sst2": "trec/test.csv", "clinc150": "clinc150/oos.csv"}
PEERS = {
    "model2vec": "model2vec_peer",
    "n-grams": "ngram_peer",
    "sentence-transformers": "frozen_peer",
    "SetFit": "setfit_peer",
}
BUDGETS = ("full", "auto", "9", "6", "3", "0")
TIMED_ROWS = 500
SAMPLED_ROWS = 300
REPEATS_IF_FAST = 8
ROUNDS = 3


def read(path):
    return pl.read_csv(path, infer_schema=False)


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def distil(train, settings, folder):
    """Also time what a run without stages would not do: making them, and running them on the held-out rows.

    Such a run would instead have the whole model read some training rows. That is timed on a sample of those.
    """
    added = []
    spared = []
    sampling = []
    make_stages = stages._cheap_stages
    run_stages = Stages.run_all

    def timed_running(self, tokens):
        outputs, seconds = run_stages(self, tokens)
        added.extend(taken for name, taken in seconds.items() if name != "full")
        return outputs, seconds

    def timed_making(graph, layout, calibrator, *others):
        start = time.perf_counter()
        whole = calibrator.runtime(graph, folder / "whole.onnx")
        sample = calibrator.trained[:SAMPLED_ROWS]
        spared.append(timed(whole.run, sample)[0] * len(calibrator.trained) / len(sample))
        (folder / "whole.onnx").unlink()
        sampling.append(time.perf_counter() - start)

        seconds, made = timed(make_stages, graph, layout, calibrator, *others)
        added.append(seconds)
        supervision = calibrator.supervision
        rows = np.r_[supervision.roles.training, supervision.roles.tuning]
        answers = np.array(supervision.rows.labels.values)[OneLabel.decide(supervision.targets(rows).mean)]
        pl.DataFrame({"text": supervision.rows.texts_at(rows), "label": answers}).write_csv(folder / "taught.csv")
        return made

    with patch.object(stages, "_cheap_stages", timed_making), patch.object(Stages, "run_all", timed_running):
        total = timed(lambda: sr.distill(train, folder / "run", **settings))[0]
    difference = sum(added) - sum(spared)
    (folder / "seconds.json").write_text(
        json.dumps({"without": total - sum(sampling) - difference, "added": difference})
    )


def budget_figures(run, budget, test, unfamiliar):
    engine = Engine(run / "model", budget)
    scores = engine.score(test["text"].to_list())[0]
    predictions = engine.columns(scores, probabilities=False)
    right = predictions["prediction"] == test["label"]
    figures = {
        "accuracy": right.mean(),
        "certified": engine.policy.certificate.certified,
        "answered": 1 - predictions["abstain"].mean(),
        "wrong": (~right).filter(~predictions["abstain"]).mean(),
    }
    if unfamiliar is not None:
        figures["novelty"] = auroc(scores.novelty, engine.score(unfamiliar)[0].novelty)[0]
    if budget == "auto":
        figures["leaving"] = {
            name: round(float((scores.budget == int(name)).mean()), 3) for name in engine.policy.route.stages
        }
    return figures


def rates(systems, texts):
    repeats = {
        name: REPEATS_IF_FAST if timed(predict, texts[:50])[0] < 0.02 else 1 for name, predict in systems.items()
    }
    rounds = [
        {name: timed(predict, texts * repeats[name])[0] for name, predict in systems.items()} for _ in range(ROUNDS)
    ]
    return {name: len(texts) * repeats[name] / min(each[name] for each in rounds) for name in systems}


def measure(name, data, folder, peer_names, only_train, with_labels):
    folder.mkdir(parents=True, exist_ok=True)
    train, test = read(data / name / "train.csv"), read(data / name / "test.csv")
    if not (folder / "seconds.json").exists():
        from_names = {"labels": sorted(train["label"].unique()), "question": QUESTIONS[name], "label_column": "none"}
        distil(train.select("text", "label"), {"teacher": "labels"} if with_labels else from_names, folder)

    systems = {}
    for peer in peer_names:
        import peers

        taught = read(folder / "taught.csv")
        systems[peer] = getattr(peers, PEERS[peer])(taught["text"].to_list(), taught["label"].to_list(), folder)

    saved = folder / "figures.json"
    figures = json.loads(saved.read_text()) if saved.exists() else {}
    unfamiliar = read(data / UNFAMILIAR[name])["text"].to_list() if name in UNFAMILIAR else None
    for budget in (budget for budget in BUDGETS if budget not in figures):
        figures[budget] = budget_figures(folder / "run", budget, test, unfamiliar)
    for peer in (peer for peer in systems if peer not in figures):
        figures[peer] = {
            "accuracy": np.mean(np.array(systems[peer](test["text"].to_list())) == test["label"].to_numpy())
        }
    saved.write_text(json.dumps(figures, indent=2))

    if not only_train:
        systems |= {
            each: sr.Classifier.from_pretrained(folder / "run", budget=each).predict for each in ("full", "auto", "0")
        }
        for system, rate in rates(systems, test["text"].sample(TIMED_ROWS, seed=0).to_list()).items():
            figures[system]["rows a second"] = rate

    print(name, (folder / "seconds.json").read_text())
    for system, each in figures.items():
        shown = (f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in each.items())
        print(f"  {system}: {', '.join(shown)}", flush=True)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--labels", action="store_true")
    parser.add_argument("--without", action="append", default=[], choices=PEERS, help="a peer to leave out")
    parser.add_argument("--only-train", action="store_true", help="time nothing, as on a busy machine")
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    peer_names = [peer for peer in PEERS if peer not in arguments.without]
    results = [
        measure(name, arguments.data, arguments.runs / name, peer_names, arguments.only_train, arguments.labels)
        for name in arguments.sets
    ]
    gaps = [100 * (each["auto"]["accuracy"] - each["full"]["accuracy"]) for each in results]
    print(f"auto minus full, in points: {np.mean(gaps):+.2f}")
    for ours, theirs in (("auto", "sentence-transformers"), ("full", "sentence-transformers"), ("0", "model2vec")):
        if theirs in peer_names and not arguments.only_train:
            ratios = [each[ours]["rows a second"] / each[theirs]["rows a second"] for each in results]
            print(f"{ours} against {theirs}: {np.exp(np.log(ratios).mean()):.1f} times as fast, as a geometric mean")


if __name__ == "__main__":
    main()
