"""One run of `pretrain`, and `probe` on the model that it leaves."""

import shutil
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import entropy

import stillroom as sr
from studies.harm.design import ARMS, GENERAL, MAIN, OTHER_CORPUS, UNTOUCHED
from studies.runner import Bench, Cell, Result

SHORTEST_PARAGRAPH = 200  # WikiText's shorter lines are headings.


def run(bench: Bench, cell: Cell) -> Result:
    scale, scratch, result = bench.scale, bench.scratch(cell), {}
    model = scale.models[cell.task != MAIN]
    if cell.arm != UNTOUCHED:
        arm, (large, small), out = ARMS[cell.arm], scale.steps, scratch / "run"
        shutil.rmtree(out / "model", ignore_errors=True)  # Of a cell that was stopped while it probed.
        metrics = sr.pretrain(
            model,
            pl.DataFrame({"text": corpora(bench.data, cell.task)[arm.texts][0]}),
            out,
            tokens=scale.tokens * small // large if arm.as_many_steps else scale.tokens,
            tokens_per_step=small if arm.small_steps else large,
            packing=arm.packing,
            averaging=arm.averaging,
            learning_rate=scale.learning_rate,
            length=scale.length,
            held_out=1,
            probe={"samples": 0},
            seed=cell.seed,
            device=bench.device,
            dtype="float32" if scale.float32 else "auto",
        )
        model, result["steps"] = out / "model", np.array(len(metrics["training"]["losses"]))

    result |= _probed(bench, cell, model)
    shutil.rmtree(scratch)
    return result


@lru_cache(1)
def corpora(data: Path, task: str) -> dict[str, tuple[list[str], list[str]]]:
    """Each kind's distinct texts: those to train on, and those held out."""
    files = (
        ("sst2/train.csv", "imdb/train.csv.gz")
        if task == OTHER_CORPUS
        else ("posts/short.jsonl.gz", "posts/long.jsonl.gz")
    )
    random, made = np.random.default_rng(0), {}
    for kind, file in zip(("short", "long"), files, strict=True):
        texts = (pl.read_csv if ".csv" in file else pl.read_ndjson)(data / file)["text"].unique().sort()
        texts = texts.gather(random.permutation(len(texts))).to_list()
        made[kind] = texts[len(texts) // 10 :], texts[: len(texts) // 10]
    return made | {"chopped": (chopped(made["long"][0], [len(text.split()) for text in made["short"][0]]), [])}


def chopped(texts: list[str], lengths: list[int]) -> list[str]:
    random, pieces = np.random.default_rng(0), []
    for words in map(str.split, texts):
        while words:
            length = max(1, lengths[random.integers(len(lengths))])
            pieces.append(" ".join(words[:length]))
            words = words[length:]
    return pieces


def _probed(bench: Bench, cell: Cell, model: str | Path) -> Result:
    """Every cell gets the same items. An item's value is weighed by its size, so that their mean is the figure."""
    scale, folder, random = bench.scale, bench.scratch(cell), np.random.default_rng(0)
    lines = (bench.data / "wikitext2" / "test.txt").read_text(encoding="utf-8").splitlines()
    texts = {kind: corpora(bench.data, cell.task)[kind][1][: scale.texts] for kind in ("short", "long")}
    texts["general"] = random.permutation([line for line in lines if len(line) > SHORTEST_PARAGRAPH])[
        : scale.texts
    ].tolist()
    questions = pl.read_ndjson(bench.data / "arc" / "easy_test.jsonl")

    folder.mkdir(parents=True, exist_ok=True)
    for kind, each in texts.items():
        pl.DataFrame({"text": [text[: 3 * scale.length] for text in each]}).write_ndjson(folder / f"{kind}.jsonl")
    questions[random.permutation(len(questions))[: scale.questions]].write_ndjson(folder / "arc.jsonl")
    sr.probe(
        model,
        corpus=[folder / f"{kind}.jsonl" for kind in texts],
        choices=folder / "arc.jsonl",
        retrieval=cell.task == MAIN,
        samples=scale.puzzles,
        length=scale.length,
        items=folder / "items.parquet",
        device=bench.device,
    )

    result = {
        f"{str(task).removesuffix('.jsonl')} {metric}": (
            items["value"] * items["size"] / items["size"].mean()
        ).to_numpy()
        for (task, metric), items in pl.read_parquet(folder / "items.parquet").group_by("task", "metric")
    }
    by_bytes = entropy(list(Counter("".join(texts["general"]).encode()).values()), base=2)
    return result | {f"trivial {GENERAL}": np.array(by_bytes)}
