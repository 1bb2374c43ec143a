"""How well a model from train-diffusion writes under a constraint.

    stillroom train-diffusion DATA/banking77/train.csv --base distilbert/distilroberta-base --out RUN
    python benchmarks/writing.py DATA RUN

Perplexity is GPT-2's, over all tokens, and the real texts are 300 of the test split. A sample is new if, but for letter
case and punctuation, it is neither an earlier sample nor a training text nor a part of one.
"""

import argparse
import re
from pathlib import Path

import polars as pl
from generation_cases import PERPLEXITY_MODEL
from guidance import perplexity
from transformers import AutoModelForCausalLM, AutoTokenizer

import stillroom as sr

PATTERNS = (
    r".*\brefund\b.*",
    r".*\bcard\b.*\babroad\b.*",
    r"Why .* yesterday\?",
    r".* my new phone .*",
    r"\w+ \w+ transfer .*",
)
REAL_TEXTS = 300
SHOWN = 10


def plain(text):
    return " ".join(re.findall(r"\w+", text.casefold()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("run")
    parser.add_argument("--samples", type=int, default=20, help="For each pattern.")
    arguments = parser.parse_args()
    train, test = (pl.read_csv(arguments.data / "banking77" / f"{split}.csv")["text"] for split in ("train", "test"))
    judge = AutoModelForCausalLM.from_pretrained(PERPLEXITY_MODEL), AutoTokenizer.from_pretrained(PERPLEXITY_MODEL)

    drawn = [sr.generate(arguments.run, sr.Constraint.from_regex(each), samples=arguments.samples) for each in PATTERNS]
    texts = [sample.text for turn in zip(*drawn, strict=True) for sample in turn]
    corpus = " \n ".join(["", *map(plain, train), ""])
    new = {plain(text) for text in texts if f" {plain(text)} " not in corpus}

    ours = perplexity(texts, *judge)
    real = perplexity(test.sample(REAL_TEXTS, seed=0).str.strip_chars(), *judge)
    print(f"Perplexity {ours:.0f}, which is {ours / real:.1f} times the real texts' {real:.0f}.")
    print(f"{len(new)} of {len(texts)} samples are new. The first are:", *texts[:SHOWN], sep="\n")


if __name__ == "__main__":
    main()
