"""An elastic model's long memory, and its stream past the configured length.

    python benchmarks/elastic_memory.py [blank] [random] [stream]

blank, random: a row is one of four keys, and then 2,000 to 2,200 steps of filler, which is blank, as in the usual
copying task, or else random among four symbols. The model must give the key at the
last step. The key's trace is faint beside the filler's, so training asks for it at every step, and the rows of a batch
share their filler. Every batch is drawn afresh. The control is the same model with no spectral term.

stream: a million steps, one at a time, with the budget changing. The logits are compared with a direct convolution, in
float64, by the filters followed by zeros.
"""

import argparse
import copy
import time
from functools import partial

import numpy as np
import torch
from scipy.signal import fftconvolve

import stillroom as sr
from stillroom.modeling.training import Schedule

KEYS = 4
FILLERS = 4
DELAYS = (2000, 2201)
TRAINING_STEPS = 800
LEARNING_RATE = 0.03
TESTED_BATCHES = 100

STREAM_STEPS = 1_000_000
STRETCHES = 10
BUDGETS = (32, 4)
LENGTH = 1024


def recall_batch(random, symbols, fillers):
    """Give a row for each key. They have so many different fillers: one, or one each."""
    keys = np.arange(KEYS)
    filler = KEYS + random.integers(symbols, size=(fillers, random.integers(*DELAYS)))
    return torch.tensor(np.c_[keys, filler[keys % fillers]]), torch.tensor(keys)


def trained_to_recall(channels, symbols):
    torch.manual_seed(0)
    model = sr.ElasticSSM(sr.ElasticConfig(length=2304, vocabulary=KEYS + FILLERS, layers=1, channels=channels))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = Schedule(steps=TRAINING_STEPS, learning_rate=LEARNING_RATE, check_every=TRAINING_STEPS)
    random = np.random.default_rng(0)
    for step in range(TRAINING_STEPS):
        rows, keys = recall_batch(random, symbols, fillers=1)
        torch.nn.functional.cross_entropy(model(rows).mT, keys[:, None].expand_as(rows)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.step()
        optimizer.zero_grad()
    return model


def recall(symbols):
    for channels in (32, 0):
        start = time.process_time()
        model = trained_to_recall(channels, symbols)
        seconds = time.process_time() - start
        random = np.random.default_rng(1)
        batches = [recall_batch(random, symbols, fillers=KEYS) for _ in range(TESTED_BATCHES)]
        with torch.no_grad():
            right = torch.cat([model(rows)[:, -1].argmax(1) == keys for rows, keys in batches])
        print(
            f"{channels} channels: {right.float().mean():.3f} of {len(right)} right, after {seconds:.0f} s", flush=True
        )


@torch.no_grad()
def by_convolution(model, inputs, budget):
    model = copy.deepcopy(model).double()
    states = model.embedding(inputs, None)
    for block in model.blocks:
        layer = block.layer
        normed = block.layer_norm(states)
        gates = layer.gates(normed, model.filters, budget)
        states = states + layer.direct(normed)
        for channel, taps in enumerate(model.filters.taps[:budget]):
            filtered = torch.tensor(fftconvolve(normed.numpy(), taps[None, :, None], axes=1)[:, : inputs.shape[1]])
            states = states + gates[..., channel, None] * (filtered @ layer.matrices[channel])
        states = states + block.narrow(torch.nn.functional.gelu(block.widen(block.feed_norm(states))))
    return model.head(model.norm(states[:, -1]))


def stream():
    torch.manual_seed(0)
    model = sr.ElasticSSM(sr.ElasticConfig(length=LENGTH, vocabulary=256))
    inputs = torch.randint(256, (1, STREAM_STEPS))
    state = None
    for number, stretch in enumerate(inputs.chunk(STRETCHES, dim=1)):
        budget = BUDGETS[number % len(BUDGETS)]
        start = time.process_time()
        for step in range(stretch.shape[1]):
            logits, state = model.step(stretch[:, step], state, budget=budget)
        each = (time.process_time() - start) / stretch.shape[1]

        # Nothing older than the layers' joint reach affects the last step.
        expected = by_convolution(model, stretch[:, -(model.config.layers + 1) * LENGTH :], budget)
        kept = sum(memory.past.nbytes + memory.chunk.nbytes for memory in state.memories)
        print(
            f"to step {state.steps:,}, budget {budget}: {each * 1e6:.0f} µs a step, {kept / 1e3:.0f} kB,"
            f" largest difference {(logits - expected).abs().max():.1e}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["blank", "random", "stream"])
    for part in parser.parse_args().parts:
        {"blank": partial(recall, 1), "random": partial(recall, FILLERS), "stream": stream}[part]()


if __name__ == "__main__":
    main()
