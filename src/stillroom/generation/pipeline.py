"""`generate`: check every prompt, then draw batch by batch."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch

from stillroom.constraints.constraint import Constraint
from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, progress, warn
from stillroom.core.settings import build
from stillroom.generation.journal import Journal
from stillroom.generation.models import open_sampler
from stillroom.generation.sampler import Sample, Sampler, Tokens
from stillroom.generation.settings import GenerateSettings


def generate(
    model: Any, rule: Constraint, *, prompt: str | Iterable[str] = "", tokenizer: Any = None, **settings: Any
) -> list[Sample]:
    """Samples that obey `rule`: `samples` of them for each prompt, in order.

    `model` is a Hugging Face id, a folder, or a loaded transformers model with its `tokenizer`. The settings are the
    flags of `stillroom generate`, such as `max_tokens=64` or `guidance={"scale": 4}`.
    """
    prompts = [prompt] if isinstance(prompt, str) or not isinstance(prompt, Iterable) else list(prompt)
    if not all(isinstance(each, str) for each in prompts):
        raise StillroomError("A prompt is not a text. Give one string, or a list of strings.")
    sampler = open_sampler(model, rule, build(GenerateSettings, settings), tokenizer)
    names = ["The prompt"] if len(prompts) == 1 else [f"Prompt {index}" for index in range(len(prompts))]
    samples = draw_all(sampler, prompts, names, Journal())
    return samples if rule._schema is None else [replace(each, value=json.loads(each.text)) for each in samples]


def draw_all(sampler: Sampler, prompts: Sequence[str], names: Sequence[str], journal: Journal) -> list[Sample]:
    """`names` say which prompt a message is about."""
    settings, encoded = sampler.settings, [sampler.encode(prompt) for prompt in prompts]
    _check_lengths(sampler, encoded, names)
    requests = [tokens for tokens in encoded for _ in range(settings.samples)]

    found: dict[int, Sample] = {}
    batches = {
        fingerprint(journal.recipe, rows, [requests[row] for row in rows]): rows for rows in _batches(sampler, requests)
    }
    if kept := sum(len(rows) for key, rows in batches.items() if key in journal.batches):
        notice(f"Resuming after {kept:,} of {counted(len(requests), 'sample')}.")

    with progress("Generating", len(requests) - kept) as advance:
        for key, rows in batches.items():
            if not (samples := journal.batches.get(key)):
                with torch.random.fork_rng(devices=range(torch.cuda.device_count() * torch.cuda.is_initialized())):
                    torch.manual_seed(np.random.default_rng([settings.seed, rows[0]]).integers(2**63))
                    samples = sampler.draw([requests[row] for row in rows])
                journal.keep(key, samples)
                advance(len(rows))
            found |= zip(rows, samples, strict=True)

    samples = [found[row] for row in range(len(requests))]
    _report(samples)
    return samples


def _check_lengths(sampler: Sampler, encoded: list[Tokens], names: Sequence[str]) -> None:
    if sampler.room < 1 and any(len(tokens) > sampler.room for tokens in encoded):
        raise StillroomError(
            f"A budget of {sampler.budget:,} tokens is more than the model has room for. Lower --max-tokens."
        )
    if long := [index for index, tokens in enumerate(encoded) if len(tokens) > sampler.room]:
        others = f", and {len(long) - 1:,} more are too long as well" * (len(long) > 1)
        raise StillroomError(
            f"{names[long[0]]} takes {len(encoded[long[0]]):,} tokens, where the model has room for {sampler.room:,}"
            f" beside the output{others}. Shorten it, lower --max-tokens, or use a model with a longer context."
        )


def _batches(sampler: Sampler, requests: list[Tokens]) -> Iterator[list[int]]:
    """Longest first, so that a lack of memory shows at once."""
    order, size = sorted(range(len(requests)), key=lambda row: -len(requests[row])), sampler.settings.batch_size
    for _, group in groupby(order, lambda row: sampler.pads_prompts or len(requests[row])):
        rows = list(group)
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


def _report(samples: list[Sample]) -> None:
    total = counted(len(samples), "sample")
    if samples and samples[0].matched_unaided is not None:
        unaided = sum(bool(sample.matched_unaided) for sample in samples)
        notice(f"{unaided:,} of {total} matched before the last step, which enforces the constraint.")
    if forced := sum(sample.forced for sample in samples):
        warn(f"The budget closed {forced:,} of {total}, marked forced. They match, but may be cut short.")
