"""Speed and accuracy of the whole model beside the teacher and the peers, on SST-2, in one run.

    python benchmarks/speed.py DATA RUNS

RUNS must hold the cases sst2 and sst2-int8 of accuracy.py. The peers, from the `benchmarks` extra, are trained on the
teacher's labels for the same rows, and kept in RUNS. Every timing starts from strings and leaves loading out.
"""

import argparse
import logging
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx.utils
import polars as pl
import torch
from accuracy import first_steps, training_table
from peers import frozen_peer, model2vec_peer, setfit_peer

import stillroom as sr
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.runtime import Runtime
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.local import LocalEnsemble

CAUSAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 3


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def without_novelty(run, scratch):
    """The same model, with everything but the probabilities cut out of its graph."""
    model, graph = sr.Classifier.from_pretrained(run, budget="full"), scratch / "bare.onnx"
    onnx.utils.extract_model(run / "model/model.onnx", graph, ["input_ids", "attention_mask"], ["probabilities"])
    model._engine.stages.runtimes[model._engine.policy_name] = Runtime(graph, model._engine.manifest.pad_id)
    return lambda new: np.array(model.labels)[model.predict_proba(new).argmax(1)]


def student(run):
    model = sr.Classifier.from_pretrained(run, budget="full")
    return lambda new: model.predict(new)["prediction"]


@contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, STILLROOM_CACHE=folder):
        yield


def teacher_rate(teacher, texts):
    with empty_cache():
        teacher.ask(["The model loads on its first question."], 1)
        return len(texts) / timed(teacher.ask, texts, len(teacher.prompts))[0]


@torch.inference_mode()
def loop_rate(teacher, texts):
    """One pass for each row and prompt, which is enough where every label is one token."""
    model = teacher.model.load(teacher.placement.hardware.dtype)
    contexts = [context for prompt in teacher.prompts for context in teacher.dialogue.contexts(prompt, texts)]
    model(torch.tensor(contexts[:1]))
    return len(texts) / sum(timed(lambda c: model(torch.tensor([c]), logits_to_keep=1), c)[0] for c in contexts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    data, runs = arguments.data / "sst2", arguments.runs
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    table, labels = training_table(data, 0)
    development, audit, _, prompted = first_steps(
        table, DistillSettings(labels=labels, teacher="prompts", device="cpu"), runs
    )
    asked, audited = prompted.select(development, audit.rows)
    taught = audited + development.texts_at(asked)
    ensemble = prompted.ensemble
    answers = [labels[i] for i in ensemble.ask(taught, prompted.per_row)[0].mean().argmax(1)]

    systems = {
        "sentence-transformers": frozen_peer(taught, answers, runs),
        "SetFit": setfit_peer(taught, answers, runs),
        "model2vec": model2vec_peer(taught, answers, runs),
        "stillroom": student(runs / "sst2"),
        "stillroom --int8": student(runs / "sst2-int8"),
        "stillroom without novelty": without_novelty(runs / "sst2", runs),
    }
    texts, truth = (column.to_list() for column in pl.read_csv(data / "test.csv"))
    rounds = [{name: timed(predict, texts) for name, predict in systems.items()} for _ in range(ROUNDS)]
    rates = {name: len(texts) / min(one[name][0] for one in rounds) for name in systems}
    teacher = teacher_rate(ensemble, texts[:48])

    print(f"nine-prompt teacher: {teacher:.2f} rows/s")
    for name, rate in rates.items():
        accuracy = np.mean(np.array(rounds[0][name][1]) == truth)
        ratios = f"{rate / teacher:,.0f}x the teacher, {rate / rates['sentence-transformers']:.2f}x the first peer"
        print(f"{name}: accuracy {accuracy:.4f}, {rate:,.0f} rows/s, {ratios}", flush=True)

    examples = pl.read_csv(data / "train.csv").head(5).rows()
    causal = LocalEnsemble(Pretrained.open(CAUSAL), ensemble.placement, labels, ensemble.prompts, examples)
    batched, looped = teacher_rate(causal, texts[:48]), loop_rate(causal, texts[:48:8])
    print(f"five-shot causal teacher: {batched:.2f} rows/s; a loop: {looped:.3f} rows/s; {batched / looped:.1f}x")


if __name__ == "__main__":
    main()
