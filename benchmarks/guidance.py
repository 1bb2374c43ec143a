"""Whether guidance itself brings a continuous model to its constraint, and what that does for the text.

    stillroom train-diffusion DATA/imdb/train.csv.gz --out RUN
    python benchmarks/guidance.py RUN

"Holds" is before the last, constrained step. Perplexity is GPT-2's, of the final texts, all of which match. "Distinct"
is the share of word pairs that no other sample has.
"""

import argparse
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import torch
from generation_cases import PERPLEXITY_MODEL
from transformers import AutoModelForCausalLM, AutoTokenizer

import stillroom as sr
from stillroom.generation.models import open_sampler
from stillroom.generation.settings import GenerateSettings

PATTERNS = {
    "a word": r".*\bmusic\b.*",
    "two words in order": r".*\bstory\b.*\bfunny\b.*",
    "an opening and an ending": r"This movie is .* again\.",
    "a phrase": r".* one of the worst .*",
    "the third word": r"\w+ \w+ acting .*",
}


@torch.no_grad()
def perplexity(texts, judge, words):
    rows = [torch.tensor([[words.bos_token_id, *words.encode(text)]]) for text in texts if text]
    losses = [judge(row, labels=row).loss.item() for row in rows]
    return np.exp(np.average(losses, weights=[row.shape[1] - 1 for row in rows]))


def distinct(texts):
    pairs = Counter(pair for text in texts for pair in set(pairwise(text.split())))
    return sum(count == 1 for count in pairs.values()) / pairs.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--samples", type=int, default=24)
    arguments = parser.parse_args()
    judge = AutoModelForCausalLM.from_pretrained(PERPLEXITY_MODEL), AutoTokenizer.from_pretrained(PERPLEXITY_MODEL)

    def denoised(pattern, **guidance):
        sampler = open_sampler(arguments.run, sr.Constraint.from_regex(pattern), GenerateSettings(guidance=guidance))
        torch.manual_seed(0)
        return sampler, sampler.denoised([[]] * arguments.samples)

    def decoded(sampler, tokens):
        return sampler.tokenizer.batch_decode(tokens, skip_special_tokens=True)

    sampler, free = denoised("(?s).*", scale=0)
    texts = decoded(sampler, free.argmax(2))
    print(f"unconstrained: perplexity {perplexity(texts, *judge):.0f}, distinct {distinct(texts):.0%}\n  {texts[0]}")
    for name, pattern in PATTERNS.items():
        sampler, guided = denoised(pattern)
        for arm, logits in ("unguided", free), ("guided", guided):
            best = sampler.guide.best(logits=logits)
            held, texts = int((best == logits.argmax(2)).all(1).sum()), decoded(sampler, best)
            assert all(re.fullmatch(pattern, text, re.ASCII) for text in texts)
            print(
                f"{name}, {arm}: holds in {held} of {len(texts)}; perplexity {perplexity(texts, *judge):.0f};"
                f" {len(set(texts))} different texts, distinct {distinct(texts):.0%}\n  {texts[0]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
