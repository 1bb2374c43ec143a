"""The elastic layer's time and memory, beside its FFT form, an S4D layer and mambapy, all in float32.

python benchmarks/elastic_speed.py [--width 64] [--rows 4] [--device cpu]
"""

import argparse
import statistics
import time

import torch
from mambapy.mamba import MambaBlock, MambaConfig
from torch.profiler import ProfilerActivity, profile

import stillroom as sr
from stillroom.elastic.filters import Filters
from stillroom.elastic.layer import SpectralLayer

LENGTH, BUDGET, ROUNDS = 4096, 32, 7


class S4D(torch.nn.Module):
    """The diagonal state-space layer of arXiv 2206.11893, with 64 states a channel, and its gated output."""

    def __init__(self, width, pairs=32):
        super().__init__()
        self.log_step = torch.nn.Parameter(torch.empty(width, 1).uniform_(-6.9, -2.3))
        self.log_decay = torch.nn.Parameter(torch.full((width, pairs), -0.69))
        self.frequency = torch.nn.Parameter(torch.pi * torch.arange(pairs).repeat(width, 1))
        self.readout = torch.nn.Parameter(torch.randn(width, pairs, dtype=torch.cfloat))
        self.skip, self.out = torch.nn.Parameter(torch.randn(width)), torch.nn.Linear(width, 2 * width)

    def forward(self, inputs):
        steps, poles = inputs.shape[1], torch.complex(-self.log_decay.exp(), self.frequency)
        scaled = poles * self.log_step.exp()
        powers = (scaled[..., None] * torch.arange(steps, device=inputs.device)).exp()
        kernel = 2 * ((self.readout * scaled.expm1() / poles)[:, None] @ powers)[:, 0].real
        spectrum = torch.fft.rfft(inputs.mT, 2 * steps) * torch.fft.rfft(kernel, 2 * steps)
        filtered = torch.fft.irfft(spectrum)[..., :steps].mT + self.skip * inputs
        return torch.nn.functional.glu(self.out(torch.nn.functional.gelu(filtered)))


def seconds(jobs):
    """Medians. The jobs take turns, so that a change in the machine's speed falls on all alike."""
    times = {name: [] for name in jobs}
    for _ in range(ROUNDS + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job().flatten()[0].item()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def peak_megabytes(job, device):
    """The most that the job's tensors hold at once."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        job()
    events = [event for event in recorded.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return torch.tensor(changes).cumsum(0).max().item() / 1e6


def both_passes(function, shape, device):
    inputs, incoming = torch.randn(shape, device=device, requires_grad=True), torch.randn(shape, device=device)

    def job():
        inputs.grad = None
        function(inputs).backward(incoming)
        return inputs.grad

    return job


def layers(rows, width, device):
    layer, filters = SpectralLayer(width, BUDGET, "sigmoid").to(device), Filters(LENGTH, BUDGET)
    forms = {
        "chunked": lambda inputs: layer(inputs, filters, BUDGET),
        "FFT": lambda inputs: layer.reference(inputs, filters, BUDGET),
        "chunked, K=2": lambda inputs: layer(inputs, filters, 2),
        "S4D": S4D(width).to(device),
        "mambapy": MambaBlock(MambaConfig(d_model=width, n_layers=1)).to(device),
    }
    jobs = {name: both_passes(form, (rows, LENGTH, width), device) for name, form in forms.items()}
    times = seconds(jobs)
    for name, job in jobs.items():
        ratio, peak = times[name] / times["chunked"], peak_megabytes(job, device)
        print(f"{name}: {1e3 * times[name]:.0f} ms forward and backward, {ratio:.2f}x chunked; peak {peak:.0f} MB")


def lengths(rows, width, device):
    layer, jobs = SpectralLayer(width, BUDGET, "sigmoid").to(device), {}
    for length in (1024, 2048, 4096, 8192, 16384):
        filters = Filters(length, BUDGET)
        jobs[length] = both_passes(lambda inputs, f=filters: layer(inputs, f, BUDGET), (rows, length, width), device)
    for length, taken in seconds(jobs).items():
        print(f"L={length}: {1e6 * taken / (rows * length):.2f} µs a step")


def budgets(rows, width, device):
    model = sr.ElasticSSM(sr.ElasticConfig(length=LENGTH, vocabulary=256, classes=2, width=width)).to(device)
    tokens = torch.randint(256, (rows, LENGTH), device=device)

    def trained(budget):
        loss = model(tokens, budget=budget).square().sum()
        loss.backward()
        return loss

    for title, run in (("forward", torch.no_grad()(lambda k: model(tokens, budget=k))), ("both passes", trained)):
        times = seconds({budget: lambda k=budget, run=run: run(k) for budget in (2, 32)})
        print(f"Whole model, {title}: {1e3 * times[2]:.0f} ms at K=2, {times[32] / times[2]:.2f}x as long at K=32")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for part in (layers, lengths, budgets):
        part(arguments.rows, arguments.width, arguments.device)


if __name__ == "__main__":
    main()
