"""Each task as rows of token ids, padded with -1."""

import statistics
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from studies.budgets.design import Task

PADDING, GREYS = -1, 16
OPERATORS = (min, max, lambda values: int(statistics.median(values)), lambda values: sum(values) % 10)
FIRST_OPERATOR, CLOSE = 10, 14  # The ten digits come first.


@dataclass(frozen=True)
class Split:
    tokens: np.ndarray
    labels: np.ndarray | None
    """None where the next token is predicted."""

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.tokens[rows], None if self.labels is None else self.labels[rows])


@lru_cache(1)
def splits(data: Path, name: str, task: Task) -> dict[str, Split]:
    read = {"mnist": _mnist, "promoters": _promoters, "imdb": _imdb, "listops": _listops, "bytes": _bytes}
    train, test = (read[name.split("-")[0]](data, task, part) for part in ("train", "test"))
    train, test = (part[np.random.default_rng(0).permutation(len(part.tokens))] for part in (train, test))
    held = task.judged // 4
    return {"train": train[held:], "validation": train[:held], "test": test[: task.judged]}


def trivial(name: str, train: Split, test: Split) -> np.ndarray:
    """Each row's score under the commonest answer; in ListOps, the commonest for the outermost operator."""
    if train.labels is None:
        return (test.tokens[:, 1:] == np.bincount(train.tokens.ravel()).argmax()).mean(1)
    if name != "listops":
        return test.labels == np.bincount(train.labels).argmax()
    usual = {first: np.bincount(train.labels[train.tokens[:, 0] == first]).argmax() for first in set(test.tokens[:, 0])}
    return test.labels == [usual[first] for first in test.tokens[:, 0]]


def expression(random: np.random.Generator, depth: int, widest: int) -> tuple[list[int], int]:
    """A ListOps expression's tokens, and its value (Nangia and Bowman 2018)."""
    operator, tokens, values = int(random.integers(len(OPERATORS))), [], []
    for _ in range(random.integers(2, widest + 1)):
        digit = int(random.integers(10))
        inner, value = expression(random, depth - 1, widest) if depth and random.random() < 0.25 else ([digit], digit)
        tokens += inner
        values.append(value)
    return [FIRST_OPERATOR + operator, *tokens, CLOSE], OPERATORS[operator](values)


def _listops(data: Path, task: Task, part: str) -> Split:
    """Long Range Arena's shape at its own length, and a shallower one below that. The splits share no expression."""
    random, made = np.random.default_rng(int(part == "test")), {}
    depth, widest = (9, 10) if task.length > 512 else (3, 6)
    while len(made) < (task.judged if part == "test" else 48 * task.judged):
        tokens, value = expression(random, depth, widest)
        if task.length // 4 <= len(tokens) <= task.length and (hash(tuple(tokens)) % 8 == 0) == (part == "test"):
            made[tuple(tokens)] = value
    return Split(_padded([list(tokens) for tokens in made], task.length), np.array(list(made.values())))


def _mnist(data: Path, task: Task, part: str) -> Split:
    """A step is a pixel, in sixteen greys. Below 784 steps, squares of pixels are averaged."""
    with np.load(data / "mnist" / "mnist.npz") as arrays:
        side = round(task.length**0.5)
        pixels = arrays[f"x_{part}"].reshape(-1, side, 28 // side, side, 28 // side).mean((2, 4))
        return Split((pixels // GREYS).reshape(-1, task.length).astype(np.int32), arrays[f"y_{part}"].astype(int))


def _promoters(data: Path, task: Task, part: str) -> Split:
    frame = pl.read_csv(data / "promoters" / f"{part}.csv.gz", infer_schema=False)
    return Split(_padded([list(text.encode()) for text in frame["sequence"]], task.length), _codes(frame["label"]))


def _imdb(data: Path, task: Task, part: str) -> Split:
    """The end of each review."""
    frame = pl.read_csv(data / "imdb" / f"{part}.csv.gz", infer_schema=False)
    if task.tokenizer is None:
        rows = [list(text.encode()) for text in frame["text"]]
    else:
        tokenizer = Tokenizer.from_pretrained(task.tokenizer)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        rows = [each.ids for each in tokenizer.encode_batch_fast(frame["text"].to_list(), add_special_tokens=False)]
    return Split(_padded([row[-task.length :] for row in rows], task.length), _codes(frame["label"]))


def _bytes(data: Path, task: Task, part: str) -> Split:
    """The start of each review that is long enough."""
    texts = (text.encode() for text in pl.read_csv(data / "imdb" / f"{part}.csv.gz", infer_schema=False)["text"])
    return Split(_padded([list(text[: task.length]) for text in texts if len(text) >= task.length], task.length), None)


def _padded(rows: list[list[int]], length: int) -> np.ndarray:
    return np.array([row + [PADDING] * (length - len(row)) for row in rows], np.int32)


def _codes(labels: pl.Series) -> np.ndarray:
    return np.unique(labels.to_numpy(), return_inverse=True)[1]
