"""`probe --choices` beside lm-eval, item by item, on one local file.

    python benchmarks/arc.py FILE [--model NAME]

FILE is JSON Lines with id, question, choices (a list) and answer (a position from 0).
"""

import argparse
import tempfile
import time
from pathlib import Path

import lm_eval
import polars as pl
from lm_eval.models.huggingface import HFLM

import stillroom as sr


def theirs(file, model):
    task = {
        "task": "local_arc",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(file)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_target": "answer",
        "doc_to_choice": "choices",
        "metric_list": [{"metric": name, "aggregation": "mean"} for name in ("acc", "acc_norm")],
    }
    results = lm_eval.simple_evaluate(HFLM(model, device="cpu", dtype="float32", batch_size=32), tasks=[task])
    samples = results["samples"]["local_arc"]
    rows = [(metric, sample["doc"]["id"], sample[metric]) for sample in samples for metric in ("acc", "acc_norm")]
    return pl.DataFrame(rows, schema=["metric", "item", "lm_eval"], orient="row")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        sr.probe(arguments.model, choices=arguments.file, items=Path(folder, "items.parquet"), device="cpu")
        ours, middle = pl.read_parquet(Path(folder, "items.parquet")), time.process_time()
    both = ours.join(theirs(arguments.file, arguments.model), on=["metric", "item"])
    differing = (pl.col("value") != pl.col("lm_eval")).sum().alias("differing")
    print(both.group_by("metric").agg(pl.len(), pl.mean("value", "lm_eval"), differing))
    print(f"lm-eval took {(time.process_time() - middle) / (middle - start):.2f}x the processor time")


if __name__ == "__main__":
    main()
