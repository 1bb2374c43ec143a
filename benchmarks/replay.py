"""What `pretrain --replay` saves on WikiText, and what it costs on the new text, at equal tokens.

    python benchmarks/replay.py DATA RUNS

DATA holds posts/short.jsonl.gz, wikitext2/test.txt and ag_news/train.csv. WikiText's articles are divided in two: one
half may be replayed, and the other is measured. A finished run in RUNS is not repeated.
"""

import argparse
import json
import re
from pathlib import Path

import stillroom as sr
from stillroom.modeling.memory import reuse_freed_memory

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = {"tokens": 65_536, "tokens_per_step": 2048, "held_out": 6000}
MEASURED_PARAGRAPHS = 80


def write_halves(data, runs):
    articles = re.split(r"(?m)^ = [^=]+ = $", (data / "wikitext2" / "test.txt").read_text())
    for name, half in (("replayed.txt", articles[::2]), ("measured.txt", articles[1::2])):
        lines = [line.strip() for article in half for line in article.splitlines()]
        (runs / name).write_text("\n".join(line for line in lines if line and not line.startswith("=")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    data = arguments.data
    runs = arguments.runs
    runs.mkdir(parents=True, exist_ok=True)
    write_halves(data, runs)
    reuse_freed_memory()

    probe = {"corpus": runs / "measured.txt", "limit": MEASURED_PARAGRAPHS}
    for name, replay in {"none": None, "wikitext": runs / "replayed.txt", "news": data / "ag_news/train.csv"}.items():
        saved = runs / name / "metrics.json"
        if not saved.exists():
            sr.pretrain(MODEL, data / "posts/short.jsonl.gz", runs / name, replay=replay, probe=probe, **SETTINGS)
        for figures in json.loads(saved.read_text())["probes"]:
            print(name, json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
