"""What the constraint costs in whole samples, and extraction beside llguidance and outlines-core.

    python benchmarks/generating.py DIFFUSION_RUN [diffusion] [causal]

A share is the time inside the automaton's calls over the time of the same run, so a change of pace cancels out. The
left-to-right engines get the same model, prompts and `generate` call, and differ in the logits processor alone. All
allow one optional space. The peers' masks are applied by this script, in NumPy.
"""

import argparse
import json
import time
from unittest.mock import patch

import llguidance
import llguidance.hf
import llguidance.torch
import numpy as np
import outlines_core
import torch
from compiling import outlines_vocabulary
from generation_cases import CAUSAL, MASKED, ORDER, orders
from log_prob import Stopwatch
from validity import is_valid

import stillroom as sr
from stillroom.constraints.guide import Guide
from stillroom.generation.models import open_sampler
from stillroom.generation.settings import GenerateSettings

RULES = {
    "two words in order": lambda: sr.Constraint.from_regex(r".*\bstory\b.*\bfunny\b.*"),
    "closed schema": lambda: sr.Constraint.from_json_schema(ORDER),
    "open schema": lambda: sr.Constraint.from_json_schema(ORDER | {"additionalProperties": True}),
}
ORDERS, BATCH, ROOMY, TIGHT = 64, 16, 96, 36


def guided_share(run, rule, backend):
    sampler, watch = open_sampler(run, rule, GenerateSettings(steps=16)), Stopwatch()
    plain = sampler.guide.log_prob

    def log_prob(logits, **_):
        """Value and gradient together, handed back to the graph as one product."""
        own = logits.detach().requires_grad_()
        with watch("automaton"):
            gradient = torch.autograd.grad(plain(logits=own, backend=backend).sum(), own)[0]
        return Handed.apply(logits, gradient)

    with patch.object(sampler.guide, "log_prob", log_prob):
        for _ in range(2):
            watch.clear()
            with watch("all"):
                sampler.draw([[]] * 4)
    return watch["automaton"] / watch["all"], watch["all"] / 16


class Handed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, gradient):
        ctx.gradient = gradient
        return logits.new_zeros(len(logits))

    @staticmethod
    def backward(ctx, upstream):
        return ctx.gradient, None


def masked_share(rule):
    """A masked step needs no gradient, so autograd's figure is one value and gradient on the same logits, for scale."""
    sampler, watch = open_sampler(MASKED, rule, GenerateSettings(steps=4, max_tokens=48, samples=4)), Stopwatch()
    with patch.object(Guide, "sample", watch("automaton")(Guide.sample)):
        for _ in range(2):
            watch.clear()
            with watch("all"):
                sampler.draw([sampler.encode("")] * 4)
    logits = torch.randn(4, 48, sampler.network.config.vocab_size, requires_grad=True)
    for _ in range(2):
        start = time.perf_counter()
        sampler.guide.log_prob(logits=logits, backend="autograd").sum().backward()
    slow = 4 * (time.perf_counter() - start)
    return watch["automaton"] / watch["all"], slow / (watch["all"] - watch["automaton"] + slow), watch["all"] / 4


class Peer:
    """Another engine's matchers, one a row, as a logits processor."""

    def __init__(self, make, advance, fill):
        self.make, self.advance, self.fill, self.matchers = make, advance, fill, None

    def __call__(self, input_ids, scores):
        if self.matchers is None:
            self.matchers, self.bits = (
                [self.make() for _ in scores],
                llguidance.torch.allocate_token_bitmask(*scores.shape),
            )
        else:
            for matcher, token in zip(self.matchers, input_ids[:, -1].tolist(), strict=True):
                self.advance(matcher, token)
        for row, matcher in enumerate(self.matchers):
            self.fill(matcher, self.bits, row)
        allowed = np.unpackbits(self.bits.numpy().view(np.uint8), 1, scores.shape[1], "little").view(bool)
        return scores.masked_fill(torch.from_numpy(~allowed), -torch.inf)


def engines(sampler):
    words, schema = sampler.tokenizer, json.dumps(ORDER)
    vocabulary, grammar = (
        llguidance.hf.from_tokenizer(words),
        llguidance.LLMatcher.grammar_from_json_schema(schema, defaults={"whitespace_pattern": " ?"}),
    )
    index = outlines_core.Index(outlines_core.json_schema.build_regex_from_schema(schema), outlines_vocabulary(words))
    return {
        "stillroom": lambda: sampler.guide.logits_processor(sampler.budget),
        "llguidance": lambda: Peer(
            lambda: llguidance.LLMatcher(vocabulary, grammar, log_level=0),
            lambda matcher, token: matcher.is_stopped() or matcher.consume_token(token),
            llguidance.torch.fill_next_token_bitmask,
        ),
        "outlines-core": lambda: Peer(
            lambda: outlines_core.Guide(index),
            lambda guide, token: token == words.eos_token_id or guide.advance(token, return_tokens=False),
            lambda guide, bits, row: guide.write_mask_into(bits[row].data_ptr(), bits.shape[1], 4),
        ),
    }


def parsed(text):
    try:
        return json.loads(text) if is_valid(ORDER, text) else None
    except ValueError:
        return None


def extraction():
    sampler = open_sampler(CAUSAL, sr.Constraint.from_json_schema(ORDER), GenerateSettings())
    makers, tasks = engines(sampler), [(sampler.encode(prompt), fields) for prompt, fields in orders(ORDERS)]
    sampler.continuations([tasks[0][0][-9:]], [makers["stillroom"]()])

    for sampler.budget, count, size in (ROOMY, 2, 1), (ROOMY, ORDERS, BATCH), (TIGHT, 2 * BATCH, BATCH):
        for name, make in makers.items():
            watch, values = Stopwatch(), []
            for start in range(0, count, size):
                with watch("all"):
                    prompts = [prompt for prompt, _ in tasks[start : start + size]]
                    rows = sampler.continuations(prompts, [watch("processor")(make())])
                values += map(parsed, sampler.tokenizer.batch_decode(rows, skip_special_tokens=True))
            right = [
                value is not None and value[key] == fields[key]
                for value, (_, fields) in zip(values, tasks, strict=False)
                for key in fields
            ]
            print(
                f"{name}, budget {sampler.budget}, batches of {size}:"
                f" adds {watch['processor'] / (watch['all'] - watch['processor']):.1%};"
                f" {count - values.count(None)} of {count} valid; fields right {np.mean(right):.3f}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("parts", nargs="*", default=["diffusion", "causal"])
    arguments = parser.parse_args()

    for name, make in RULES.items() if "diffusion" in arguments.parts else ():
        (share, step), (slow, _) = (guided_share(arguments.run, make(), backend) for backend in ("auto", "autograd"))
        print(f"{name}, guided step of {1000 * step:.0f} ms: automaton {share:.1%}, or {slow:.1%} with autograd")
        share, slow, step = masked_share(make())
        print(
            f"{name}, masked step of {1000 * step:.0f} ms: automaton {share:.1%}; an autograd pass would be {slow:.1%}",
            flush=True,
        )
    if "causal" in arguments.parts:
        extraction()


if __name__ == "__main__":
    main()
