"""`generate`: check every prompt, then draw batch by batch."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch

from stillroom.constraints.constraint import Constraint
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice, progress, warn
from stillroom.core.settings import build
from stillroom.generation.journal import Journal
from stillroom.generation.models import open_sampler
from stillroom.generation.sampler import Sample, Sampler, Tokens
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.memory import enough_memory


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
    with torch.inference_mode(False):
        sampler = open_sampler(model, rule, build(GenerateSettings, settings), tokenizer)
    names = ["The prompt"] if len(prompts) == 1 else [f"Prompt {index}" for index in range(len(prompts))]
    samples = draw_all(sampler, prompts, names, Journal())
    return samples if rule._schema is None else [replace(each, value=json.loads(each.text)) for each in samples]


@enough_memory("a batch of samples", "lower --batch-size")
def draw_all(sampler: Sampler, prompts: Sequence[str], names: Sequence[str], journal: Journal) -> list[Sample]:
    """`names` say which prompt a message is about."""
    for name, prompt in zip(names, prompts, strict=True):
        if re.search("[\ud800-\udfff]", prompt):
            raise StillroomError(f"{name} holds bytes that are not UTF-8. Convert it to UTF-8.")
    settings, encoded = sampler.settings, [sampler.encode(prompt) for prompt in prompts]
    _check_lengths(sampler, encoded, names)
    requests = [tokens for tokens in encoded for _ in range(settings.samples)]

    keys = journal.keys(requests)
    missing = [row for row, key in enumerate(keys) if key not in journal.samples]
    if len(missing) < len(keys):
        notice(f"Resuming after {len(keys) - len(missing):,} of {counted(len(keys), 'sample')}.")
    elif journal.samples:
        notice("A stopped run had another model, constraint, prompt or setting, so this one starts afresh.")

    with progress("Generating", len(missing)) as advance:
        for rows in _batches(sampler, requests, missing):
            with _seeded(settings.seed, rows[0]):
                drawn = sampler.draw([requests[row] for row in rows])
            journal.keep({keys[row]: sample for row, sample in zip(rows, drawn, strict=True)})
            advance(len(rows))

    samples = [journal.samples[key] for key in keys]
    _report(samples)
    return samples


@contextmanager
def _seeded(*seeds: int) -> Iterator[None]:
    """Leaves the caller's random state as it was. Guidance needs gradients, which inference mode would forbid."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=gpus), torch.inference_mode(False):
        torch.manual_seed(np.random.default_rng(seeds).integers(2**63))
        yield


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


def _batches(sampler: Sampler, requests: list[Tokens], wanted: list[int]) -> Iterator[list[int]]:
    """Longest first, so that a lack of memory shows at once."""
    order, size = sorted(wanted, key=lambda row: -len(requests[row])), sampler.settings.batch_size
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
