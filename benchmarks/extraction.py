"""Five fields of restaurant bookings, by `--grounded`, without it, and by llguidance.

    python benchmarks/extraction.py DATA [grounded] [plain] [llguidance] [biased] [transformers] [building]

All get the same model, the same tokens as their prompt, and batches of 16. `llguidance` runs on stillroom's own reader,
which computes the shared prefix once. `transformers` is llguidance as the logits processor of transformers' `generate`,
as its users run it. `biased` is `llguidance` with the lead that `--grounded` asks of null as a logit bias. A value is
right if it equals the annotated one but for letter case. F1 is over the values that are not null.
"""

import argparse
import json
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from sklearn.metrics import roc_auc_score

import stillroom as sr
from stillroom.constraints.grammar import Quoting, RowGrammar
from stillroom.generation.briefing import Briefing
from stillroom.generation.causal import run_together, shared_length
from stillroom.generation.examples import Example, shown
from stillroom.generation.models import open_sampler
from stillroom.generation.search import NULL_LEAD
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.branches import Branch
from stillroom.modeling.memory import reuse_freed_memory

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SYSTEM = "You extract the details of a restaurant booking from a customer's message."
FIELDS = {
    "date": "the day of the booking",
    "time": "the time of day of the booking",
    "people": "how many people the table is for",
    "first_name": "the customer's first name",
    "last_name": "the customer's last name",
}
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": ["string", "null"], "description": words} for name, words in FIELDS.items()},
    "required": list(FIELDS),
    "additionalProperties": False,
}
EXAMPLES = 8
BATCH = 16
BUDGET = 128


def choose_examples(train, seed):
    """Take the fields in turn, each with a random row that has it, and one row that has none."""
    rows = train.sample(fraction=1, shuffle=True, seed=seed).to_dicts()
    chosen = [next(row for row in rows if not any(row[name] for name in FIELDS))]
    for name in (list(FIELDS) * EXAMPLES)[: EXAMPLES - 1]:
        chosen.append(next(row for row in rows if row[name] and row not in chosen))
    order = np.random.default_rng(seed).permutation(EXAMPLES)
    return [
        Example(chosen[at]["text"], chosen[at]["text"], {name: chosen[at][name] for name in FIELDS}) for at in order
    ]


def by_stillroom(sampler, prompts, texts):
    samples = sampler.quote(prompts, texts) if sampler.settings.grounded else sampler.draw(prompts)
    return [(json.loads(sample.text), sample.confidence) for sample in samples]


class Llguidance:
    """It is greedy, has the same fixed spacing as ours, and appends its forced tokens with no step of their own."""

    def __init__(self, tokenizer, against_null=0.0):
        import llguidance.hf

        self.bias = np.zeros(len(tokenizer), np.float32)
        self.bias[tokenizer.encode(" null", add_special_tokens=False)] = -against_null
        spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(SCHEMA), defaults=spacing)
        self.matcher = partial(llguidance.LLMatcher, llguidance.hf.from_tokenizer(tokenizer), grammar, log_level=0)

    def on_our_reader(self, sampler, prompts, texts):
        shared = shared_length(prompts)
        trunk = sampler.reader.start(prompts[0][:shared])
        outputs = [[] for _ in prompts]

        def steps(unread, output):
            matcher = self.matcher()
            tip = trunk
            while len(output) < BUDGET:
                matcher.consume_tokens(forced := matcher.compute_ff_tokens())
                output += forced
                if matcher.is_stopped():
                    return
                ((tip, log_probs),) = yield [Branch(tip, [*unread, *forced])]
                unread = [int(allowed(matcher, log_probs[0] + self.bias).argmax())]
                matcher.consume_tokens(unread)
                output += unread

        run_together(
            [steps(prompt[shared:], output) for prompt, output in zip(prompts, outputs, strict=True)], sampler.reader
        )
        return parsed(sampler.tokenizer, outputs)

    def in_transformers(self, sampler, prompts, texts):
        matchers = [self.matcher() for _ in prompts]

        def processor(input_ids, scores):
            for matcher, token in zip(matchers, input_ids[:, -1].tolist(), strict=True):
                if input_ids.shape[1] > max(map(len, prompts)) and not matcher.is_stopped():
                    matcher.consume_token(token)
            return torch.tensor(np.array(list(map(allowed, matchers, scores.numpy()))))

        return parsed(sampler.tokenizer, sampler.continuations(prompts, [processor]))


def allowed(matcher, scores):
    return np.where(np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(scores)] > 0, scores, -np.inf)


def parsed(tokenizer, outputs):
    texts = tokenizer.batch_decode(outputs, skip_special_tokens=True)
    return [(json.loads(text) if text.endswith("}") else {}, None) for text in texts]


def report(name, found, rows, seconds):
    pairs = [
        (row, field, value.get(field) or None, confidence)
        for row, (value, confidence) in zip(rows, found, strict=True)
        for field in FIELDS
    ]
    right = np.array(
        [(said or "").strip().casefold() == (row[field] or "").strip().casefold() for row, field, said, _ in pairs]
    )
    given = np.array([said is not None for _, _, said, _ in pairs])
    true = np.array([row[field] is not None for row, field, _, _ in pairs])
    outside = sum(said is not None and said not in row["text"] for row, _, said, _ in pairs)
    hits = (right & given).sum()
    print(
        f"{name}: F1 {2 * hits / (given.sum() + true.sum()):.3f}, precision {hits / given.sum():.3f}, recall"
        f" {hits / true.sum():.3f},"
        f" all fields right {right.mean():.3f}, {outside} strings outside their text, {seconds / len(rows):.3f} s a"
        " row",
        flush=True,
    )
    if pairs[0][3]:
        sure = np.array([confidence[field] for _, field, _, confidence in pairs])
        print(
            f"  AUROC of the confidence: {roc_auc_score(right, sure):.3f} on all fields,"
            f" {roc_auc_score(right[given], sure[given]):.3f}"
            " on the values given; the surer half of those is right on"
            f" {right[given][sure[given] >= np.median(sure[given])].mean():.3f}"
        )


def building(sampler, texts):
    """Time a row's own part, with every node that its decoding then visits, and the whole row."""
    joined = " ".join(texts)
    sampler.quote([sampler.encode(texts[0])], [texts[0]])
    for length in (2000, 5000, 20_000):
        seconds = []
        for start in range(0, 5000, 500):
            begun = time.process_time()
            row = RowGrammar(sampler.grammar, joined[start : start + length])
            for root in row.roots:
                sampler._token_grammar.options(
                    row, Quoting(root, next(iter(sampler.grammar.slot_edges.values()))[0][1]), False
                )
            seconds.append(time.process_time() - begun)
        print(
            f"{length:,} characters: {1000 * np.median(seconds):.1f} ms to build, and to list the first tokens of a"
            " span"
        )
    begun = time.process_time()
    for start in range(0, 8000, 2000):
        sampler.quote([sampler.encode(joined[start : start + 2000])], [joined[start : start + 2000]])
    print(f"A row of 2,000 characters takes {1000 * (time.process_time() - begun) / 4:.0f} ms")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["grounded", "plain", "llguidance", "biased", "building"])
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="It chooses the examples.")
    parser.add_argument("--examples", type=int, default=EXAMPLES)
    arguments = parser.parse_args()
    train, table = (
        pl.read_csv(arguments.data / "restaurant8k" / f"{split}.csv", infer_schema=False)
        for split in ("train", arguments.split)
    )
    reuse_freed_memory()
    rule = sr.Constraint.from_json_schema(SCHEMA)
    examples = choose_examples(train, arguments.seed)[: arguments.examples]
    rows = table.filter(~pl.col("text").is_in([each.text for each in examples])).head(arguments.rows).to_dicts()
    rows.sort(key=lambda row: -len(row["text"]))
    briefing = Briefing(Briefing.of(SYSTEM, SCHEMA, grounded=True).system, shown(examples, rule, True, "the examples"))

    samplers, systems = {}, {}
    for part in arguments.parts:
        settings = GenerateSettings(grounded=part in ("grounded", "building"), max_tokens=BUDGET)
        samplers[part] = sampler = open_sampler(MODEL, rule, settings)
        sampler.briefing = briefing
        if part in ("grounded", "plain"):
            systems[part] = by_stillroom
        elif part != "building":
            peer = Llguidance(sampler.tokenizer, NULL_LEAD if part == "biased" else 0.0)
            systems[part] = peer.in_transformers if part == "transformers" else peer.on_our_reader

    found, seconds = defaultdict(list), defaultdict(float)
    for first in range(0, len(rows), BATCH):  # The systems take turns, so that a change of pace cancels out.
        texts = [row["text"] for row in rows[first : first + BATCH]]
        for part, extract in systems.items():
            start = time.process_time()
            found[part] += extract(samplers[part], list(map(samplers[part].encode, texts)), texts)
            seconds[part] += time.process_time() - start
    for part in systems:
        report(part, found[part], rows, seconds[part])
    if "building" in samplers:
        building(samplers["building"], train["text"].to_list())


if __name__ == "__main__":
    main()
