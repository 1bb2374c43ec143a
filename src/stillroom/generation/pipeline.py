"""`generate`: check every prompt, then draw batch by batch, or ask a server row by row."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.schema.pydantic_types import adapter_of, is_type
from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, progress, warn
from stillroom.core.settings import build
from stillroom.core.tables.frames import is_frame
from stillroom.generation.continuous import folder
from stillroom.generation.examples import Example, shown
from stillroom.generation.journal import Journal
from stillroom.generation.models import open_sampler
from stillroom.generation.prompts import Asked, around, read_examples
from stillroom.generation.sampler import EMPTY_TEXT, Sample, Sampler, Tokens, failed
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.memory import enough_memory

TOO_LONG = "the prompt is too long for the model"


@dataclass(frozen=True, kw_only=True)
class Job:
    model: Any
    rule: Constraint
    settings: GenerateSettings
    rows: Sequence[Asked | None]
    """It is None for a row with no text."""
    examples: tuple[tuple[str, str], ...] = ()
    tokenizer: Any = None
    journal: Path | None = None


def generate(
    model: Any,
    rule: Any,
    *,
    prompt: str | Iterable[str] = "",
    texts: Iterable[str | None] | None = None,
    examples: Any = None,
    tokenizer: Any = None,
    **settings: Any,
) -> list[Sample]:
    """Samples that obey `rule`: `samples` of them for each prompt, in order.

    `model` is a Hugging Face id, a folder, or a loaded transformers model with its `tokenizer`. `rule` is a
    `Constraint`, or a type that Pydantic knows, and each sample's `value` is then an instance of it. With `texts`, the
    one `prompt` goes before each of them, or holds {text}. `examples` are pairs of a text and its value, or a table.
    The settings are the flags of `stillroom generate`, such as `grounded=True` or `guidance={"scale": 4}`.
    """
    checked = build(GenerateSettings, settings)
    rule, adapter = (Constraint.from_json_schema(rule), adapter_of(rule)) if is_type(rule) else (rule, None)
    if not isinstance(rule, Constraint):
        raise StillroomError(
            f"The constraint is a {type(rule).__name__}. Give a type, or make one with Constraint.from_regex(...) or"
            " Constraint.from_json_schema(...)."
        )

    template = "{text}" if texts is None else prompt
    given = prompt if texts is None else texts
    given_texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if texts is not None:  # pandas has NaN for an empty cell.
        given_texts = [None if isinstance(each, float) and math.isnan(each) else each for each in given_texts]
    if not isinstance(template, str) or not all(
        isinstance(each, str) or (each is None and texts is not None) for each in given_texts
    ):
        raise StillroomError(
            "A prompt is not a text. Give one string or a list of strings, and only one beside texts=."
        )
    may_be_empty = texts is None and not checked.grounded
    rows = [around(template, text or "", may_be_empty, keep_spaces=texts is None) for text in given_texts]

    shown_examples = shown(_examples(examples, template, rule), rule, checked.grounded, "the examples")
    samples = run(
        Job(model=model, rule=rule, settings=checked, rows=rows, examples=shown_examples, tokenizer=tokenizer)
    )
    return samples if rule._schema is None else [_with_value(sample, adapter) for sample in samples]


def run(job: Job) -> list[Sample]:
    """Give `samples` samples for each row. A row that cannot be served costs only itself, and says why."""
    for row in job.rows:
        if row and re.search("[\ud800-\udfff]", row.prompt):
            raise StillroomError("A prompt holds bytes that are not UTF-8. Convert it to UTF-8.")
    asked = [row for row in job.rows if row for _ in range(job.settings.samples)]
    found = iter(_ask_server(job, asked) if job.settings.endpoint else _draw_all(job, asked))
    samples = [next(found) if row else failed(EMPTY_TEXT) for row in job.rows for _ in range(job.settings.samples)]
    _report(samples)
    return samples


def _examples(examples: Any, template: str, rule: Constraint) -> list[Example]:
    if isinstance(examples, str | Path) or is_frame(examples):
        return read_examples(examples, "" if template == "{text}" else template, rule._schema)
    pairs = [] if examples is None else list(examples)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        raise StillroomError("The examples are neither a table nor pairs. Give a list such as [(text, value), ...].")
    return [Example(*asked, value) for text, value in pairs if (asked := around(template, text, may_be_empty=True))]


def _with_value(sample: Sample, adapter: Any) -> Sample:
    if sample.reason:
        return sample
    try:
        return replace(sample, value=adapter.validate_json(sample.text) if adapter else json.loads(sample.text))
    except ValidationError as error:
        first = error.errors()[0]
        return failed(f"the type rejects {'.'.join(map(str, first['loc'])) or 'the value'}: {first['msg']}")


@enough_memory("a batch of samples", "lower --batch-size")
def _draw_all(job: Job, asked: list[Asked]) -> list[Sample]:
    settings = job.settings
    with torch.inference_mode(False):
        sampler = open_sampler(job.model, job.rule, settings, job.tokenizer)
    if job.examples and "system" not in sampler.options:
        raise StillroomError(f"Examples do not apply to a {sampler.kind} model. Leave them out.")
    sampler.briefing = replace(sampler.briefing, examples=job.examples)

    encoded = {row.prompt: sampler.encode(row.prompt) for row in asked[:: settings.samples]}
    requests = [encoded[row.prompt] for row in asked]
    fitting = _fitting(sampler, requests)
    journal = Journal(job.journal, _recipe(job, sampler) if job.journal else None)
    keys = journal.keys(
        (tokens, row.text) if settings.grounded else tokens for tokens, row in zip(requests, asked, strict=True)
    )
    missing = _missing(journal, keys, fitting)

    with progress("Generating", len(missing)) as advance:
        for rows in _batches(sampler, requests, missing):
            prompts = [requests[row] for row in rows]
            with _seeded(settings.seed, rows[0]):
                drawn = (
                    sampler.quote(prompts, [asked[row].text for row in rows])
                    if settings.grounded
                    else sampler.draw(prompts)
                )
            journal.keep({keys[row]: sample for row, sample in zip(rows, drawn, strict=True)})
            advance(len(rows))
    return [journal.samples.get(key) or failed(TOO_LONG) for key in keys]


def _ask_server(job: Job, asked: list[Asked]) -> list[Sample]:
    from stillroom.generation.endpoint import EndpointExtractor  # The openai package is slow to import.

    extractor = EndpointExtractor(job.model, job.rule, job.settings)
    extractor.briefing = replace(extractor.briefing, examples=job.examples)
    journal = Journal(job.journal, extractor.recipe)
    keys = journal.keys(asked)
    missing = _missing(journal, keys, range(len(keys)))
    with progress("Asking the server", len(missing)) as advance:

        def keep(place: int, sample: Sample) -> None:
            journal.keep({keys[missing[place]]: sample})
            advance(1)

        extractor.extract_all([asked[row] for row in missing], keep)
    return [journal.samples[key] for key in keys]


def _recipe(job: Job, sampler: Sampler) -> object:
    """Give all that decides a prompt's samples."""
    automaton = job.rule._automaton
    options = [getattr(job.settings, name) for name in (*sampler.options, "seed")]
    revision = hub.revision(str(folder.locate(job.model) or job.model))
    constraint = fingerprint(automaton.edges, automaton.accepting, job.rule._schema)
    return revision, constraint, options, sampler.budget, sampler.temperature


def _missing(journal: Journal, keys: list[str], wanted: Sequence[int]) -> list[int]:
    missing = [row for row in wanted if keys[row] not in journal.samples]
    if len(missing) < len(wanted):
        notice(f"Resuming after {len(wanted) - len(missing):,} of {counted(len(wanted), 'sample')}.")
    elif journal.samples:
        notice("A stopped run had another model, constraint, prompt or setting, so this one starts afresh.")
    return missing


@contextmanager
def _seeded(*seeds: int) -> Iterator[None]:
    """Leaves the caller's random state as it was. Guidance needs gradients, which inference mode would forbid."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=gpus), torch.inference_mode(False):
        torch.manual_seed(np.random.default_rng(seeds).integers(2**63))
        yield


def _fitting(sampler: Sampler, requests: list[Tokens]) -> list[int]:
    """Give the requests that the model has room for. If it has room for none, the settings are at fault."""
    fitting = [row for row, tokens in enumerate(requests) if len(tokens) <= sampler.room]
    if fitting or not requests:
        return fitting
    if sampler.room < 1:
        raise StillroomError(
            f"A budget of {sampler.budget:,} tokens is more than the model has room for. Lower --max-tokens."
        )
    which = "The prompt" if len(requests) == sampler.settings.samples else "Even the shortest prompt"
    raise StillroomError(
        f"{which} takes {min(map(len, requests)):,} tokens, where the model has room for {sampler.room:,} beside the"
        " output. Shorten it, lower --max-tokens, or use a model with a longer context."
    )


def _batches(sampler: Sampler, requests: list[Tokens], wanted: list[int]) -> Iterator[list[int]]:
    """Longest first, so that a lack of memory shows at once."""
    order, size = sorted(wanted, key=lambda row: -len(requests[row])), sampler.settings.batch_size
    for _, group in groupby(order, lambda row: sampler.pads_prompts or len(requests[row])):
        rows = list(group)
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


def _report(samples: list[Sample]) -> None:
    total = counted(len(samples), "sample")
    if any(sample.matched_unaided is not None for sample in samples):
        unaided = sum(bool(sample.matched_unaided) for sample in samples)
        notice(f"{unaided:,} of {total} matched before the last step, which enforces the constraint.")
    if forced := sum(sample.forced for sample in samples):
        warn(f"The budget closed {forced:,} of {total}, marked forced. They match, but may be cut short.")
    reasons = Counter(sample.reason for sample in samples if sample.reason not in (None, EMPTY_TEXT))
    if reasons:
        ((commonest, _),) = reasons.most_common(1)
        warn(f"There is no output for {reasons.total():,} of {total}. The commonest reason is: {commonest}.")
