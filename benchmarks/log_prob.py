"""The time of log_prob's value and gradient: ours, autograd, and a hand-written pass over token edges.

    python benchmarks/log_prob.py DATA RESULTS.jsonl [--device cuda] [--backend triton]

The edge-wise pass runs at one shape only. Finished cases are kept in RESULTS and not run again. The floor is one read
and one write of the probabilities, into memory that is already there.
"""

import argparse
import ctypes
import json
import re
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import torch
from constraint_cases import TOKENIZERS, constraints, json_lines, tokenizer

from stillroom.constraints.kernels import cpu, direct, portable, reference, wide

SHAPES = [(1, 64), (1, 256), (4, 64), (4, 256), (16, 64), (16, 256)]
DISSECTED = 4, 64
TIMING_SECONDS = 0.5
DENSE_EDGES = 40_000
MOST_EDGES = 20_000_000  # Beyond this, the baselines take many gigabytes and minutes a call, and are left out.
PATIENCE = {"sparse": 60, "scatter": 60, "edgewise": 3}  # Seconds. A baseline skips a shape that would take it longer.


class Stopwatch(Counter):
    @contextmanager
    def __call__(self, name):
        start = time.perf_counter()
        yield
        self[name] += time.perf_counter() - start


class Baselines:
    def __init__(self, alignment, like):
        sources, targets, tokens = reference.token_edges(alignment)
        tensor = partial(torch.as_tensor, dtype=torch.long, device=like.device)
        self.alignment, self.sources, self.targets = alignment, tensor(sources), tensor(targets)
        self.matrix = reference.sparse(tokens, like)
        self.token, self.pair = tensor(tokens.indices), tensor(np.arange(len(sources)).repeat(np.diff(tokens.indptr)))

    def sparse(self, probs):
        transitions = (self.matrix @ probs.flatten(0, 1).T).T.unflatten(0, probs.shape[:2])
        return torch.autograd.grad(self._value(transitions).sum(), probs)[0]

    def scatter(self, probs):
        transitions = torch.stack([self._transition(step) for step in probs.unbind(1)], 1)
        return torch.autograd.grad(self._value(transitions).sum(), probs)[0]

    @torch.no_grad()
    def edgewise(self, probs, watch=None):
        """Forward-backward by hand, with the gradient added up edge by edge."""
        watch, alignment = Stopwatch() if watch is None else watch, self.alignment
        with watch("scatter-add"):
            transitions = [self._transition(step) for step in probs.unbind(1)]
        with watch("log-space"):
            states, weights = len(alignment.accepting), [step.log() for step in transitions]
            ends = (
                torch.as_tensor(np.stack([np.arange(states) == alignment.start, alignment.accepting])).to(probs).log()
            )
            alpha, beta = ([end.expand(len(probs), -1)] for end in ends)
            for ahead, behind in zip(weights, weights[::-1], strict=True):
                alpha.append(portable.log_sums(alpha[-1][:, self.sources] + ahead, self.targets, states))
                beta.insert(0, portable.log_sums(beta[0][:, self.targets] + behind, self.sources, states))

        gradient = torch.zeros_like(probs)
        for step in range(probs.shape[1]):
            with watch("arithmetic"):
                pairs = alpha[step][:, self.sources] + beta[step + 1][:, self.targets] - beta[0][:, [alignment.start]]
                pairs = pairs.exp()
            with watch("scatter-add"):
                gradient[:, step].index_add_(1, self.token, pairs.index_select(1, self.pair))
        return gradient

    def _transition(self, step):
        return step.new_zeros(len(step), len(self.sources)).index_add(1, self.pair, step.index_select(1, self.token))

    def _value(self, transitions):
        return reference.forward(self.alignment, self.sources, self.targets, transitions)


def seconds(function, probs):
    """The least of up to 7 runs, within half a second or so."""
    times = []
    while len(times) < 7 and sum(times) < TIMING_SECONDS:
        start = time.perf_counter()
        function(probs)[0, 0, 0].item()
        times.append(time.perf_counter() - start)
    return min(times)


def floor_of(probs):
    return seconds(torch.zeros_like(probs).copy_, probs.detach())


def peak_megabytes(function, probs):
    """The rise of the resident set, as Linux reports it."""

    def resident(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    ctypes.CDLL(None).malloc_trim(0)  # Or memory freed earlier would be used again, unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    function(probs)
    return resident("VmHWM") - before


def dissected(ours, baselines, probs):
    """Shares of the time. Memory traffic is the floor, and is taken out of the passes that cause it."""
    stages = {"scatter-add": [(cpu, "masses"), (cpu, "spread")], "log-space": [(wide, "weigh")]}
    stages["arithmetic"] = [(kernels, step) for kernels in (direct, wide) for step in ("recur", "differentiate")]
    stages["arithmetic"].append((direct, "weigh"))
    own, edgewise, floor = Stopwatch(), Stopwatch(), floor_of(probs)
    with ExitStack() as stack:
        for name, places in stages.items():
            for module, function in places:
                stack.enter_context(patch.object(module, function, own(name)(getattr(module, function))))
        for _ in range(5):
            with own("total"):
                ours(probs)
    with edgewise("total"):
        baselines.edgewise(probs, edgewise)

    found = {}
    for method, watch, runs, function in ("ours", own, 5, ours), ("edgewise", edgewise, 1, baselines.edgewise):
        total = watch.pop("total")
        watch["overhead"] = total - sum(watch.values())
        watch["traffic"], watch["scatter-add"] = runs * floor, watch["scatter-add"] - runs * floor
        found[method] = {name: spent / total for name, spent in watch.items()}
        found[method]["peak MB"] = peak_megabytes(function, probs)
    return found


def measure(guide, every, backend):
    def ours(probs):
        return torch.autograd.grad(guide.log_prob(probs=probs, backend=backend).sum(), probs)[0]

    def from_logits(logits):
        return torch.autograd.grad(guide.log_prob(logits=logits, backend=backend).sum(), logits)[0]

    alignment, rows = guide._programme_for(every).alignment, []
    sizes = {"token_edges": alignment.token_edges, "states": len(alignment.accepting)}
    baselines = Baselines(alignment, every) if alignment.token_edges < MOST_EDGES else None
    rates = dict.fromkeys(PATIENCE if baselines else (), 0)
    for batch, length in (shape for shape in SHAPES if shape[1] >= guide.min_tokens):
        probs = every.flatten(0, 1)[: batch * length].view(batch, length, -1).requires_grad_()
        if not rows:  # This also warms each method up.
            expected = ours(probs)
            for name in rates:
                assert (getattr(baselines, name)(probs) - expected).norm() < 1e-2 * expected.norm()

        row = {"floor": floor_of(probs), "ours": seconds(ours, probs)}
        # A first call at a new size waits for fresh memory. If that is slow, it is the only call that was timed.
        row["warm"] = seconds(ours, probs) if row["ours"] > TIMING_SECONDS else row["ours"]
        if (batch, length) == DISSECTED:
            row["logits"] = seconds(from_logits, probs.detach().log().requires_grad_())
        # A form of autograd that was twice as slow as the other is not tried again.
        outrun = [
            form for form, other in permutations(("sparse", "scatter")) if rates.get(form, 0) > 2 * rates.get(other, 0)
        ]
        if (batch, length) != DISSECTED:
            outrun.append("edgewise")
        for name in rates:
            if name not in outrun and rates[name] * batch * length < PATIENCE[name]:
                row[name] = seconds(getattr(baselines, name), probs)
                rates[name] = row[name] / (batch * length)
        if (batch, length) == DISSECTED and "edgewise" in row and probs.is_cpu and backend in ("auto", "numba"):
            row["parts"] = dissected(ours, baselines, probs)
        rows.append({"batch": batch, "length": length, **sizes, **row})
    return rows


def summarise(results):
    table = pl.DataFrame(results, infer_schema_length=None).with_columns(
        autograd=pl.min_horizontal("sparse", "scatter")
    )
    ratios = {
        "autograd / ours": ("autograd", "ours"),
        "edge-wise / ours": ("edgewise", "ours"),
        "ours / floor": ("ours", "floor"),
        "autograd / warm": ("autograd", "warm"),
        "warm / floor": ("warm", "floor"),
        "logits / probs": ("logits", "ours"),
    }
    means = [(pl.col(a) / pl.col(b)).log().mean().exp().round(2).alias(name) for name, (a, b) in ratios.items()]
    means += [(pl.col("ours") / pl.col("floor")).max().round(2).alias("worst / floor"), pl.len()]
    dense = table.filter(pl.col("token_edges") > DENSE_EDGES)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, fmt_str_lengths=50):
        print(table.group_by("constraint", maintain_order=True).agg(pl.col("states", "token_edges").median(), *means))
        print(f"Geometric means where there are over {DENSE_EDGES:,} token edges:")
        for keys in ["tokenizer"], ["batch", "length"]:
            print(dense.group_by(keys, maintain_order=True).agg(means))
        print(dense.select(*means, pl.col("autograd", "edgewise").count().name.prefix("with ")))
        if parts := [row["parts"] for row in results if "parts" in row and row["token_edges"] > DENSE_EDGES]:
            print(f"Mean shares of the time, and memory, over {len(parts)} cases at {DISSECTED}:")
            frame = pl.DataFrame([{"method": method, **shares} for each in parts for method, shares in each.items()])
            print(frame.group_by("method").mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args()

    results, rules = json_lines(arguments.results) if arguments.results.exists() else [], constraints(arguments.data)
    for name in TOKENIZERS:
        words = tokenizer(name)
        every = torch.randn(*SHAPES[-1], len(words), generator=torch.Generator().manual_seed(0)).mul_(2)
        every = every.softmax(2).to(arguments.device)
        for constraint, rule in rules.items():
            case = {"tokenizer": name, "constraint": constraint}
            if not any(case.items() <= row.items() for row in results):
                results += [case | row for row in measure(rule.for_tokenizer(words), every, arguments.backend)]
                arguments.results.write_text("\n".join(map(json.dumps, results)))
    summarise(results)


if __name__ == "__main__":
    main()
