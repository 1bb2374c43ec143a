"""`probe`: from models and files to figures."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import torch

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.progress import notice
from stillroom.core.settings import build
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.writing import table_writer
from stillroom.modeling.devices import choose_hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.documents import Tally, causal, documents, row_length
from stillroom.pretraining.probes.choices import Choices
from stillroom.pretraining.probes.measures import Measure, Task, figures
from stillroom.pretraining.probes.questions import read_questions
from stillroom.pretraining.probes.reader import Reader
from stillroom.pretraining.probes.retrieval import Retrieval
from stillroom.pretraining.probes.texts import Texts, sampled
from stillroom.pretraining.rendering import spelled
from stillroom.pretraining.settings import Probes, ProbeSettings
from stillroom.reports.probes import probe_page
from stillroom.reports.results import check_report_name


def probe(model: str | Path, **settings: Any) -> list[dict[str, Any]]:
    """Measure a causal language model, and give a dict for each task and metric.

    `settings` are the flags of `stillroom probe`: `against="base", corpus="wiki.txt", choices="arc.jsonl"`.
    """
    return run(str(model), build(ProbeSettings, settings))


@enough_memory("these probes", "choose a smaller model")
def run(model: str, settings: ProbeSettings) -> list[dict[str, Any]]:
    check_report_name(settings.report)
    for path in (*settings.corpus, *settings.choices):
        if settings.items and settings.items.exists() and path.exists() and settings.items.samefile(path):
            raise StillroomError(f"--items would replace {path}, which is being read. Give it another name.")
    names = [model, *([settings.against] if settings.against else [])]
    models, device = (
        [causal(name, settings.trust_remote_code) for name in names],
        choose_hardware(settings.device).device,
    )
    tasks = chosen_tasks(models, settings, settings, settings.seed, "--length")
    if not tasks:
        raise StillroomError("There is nothing to measure. Give --corpus or --choices, or --samples above 0.")

    with ExitStack() as files:  # They open first, so that a bad path is found before the work.
        write = settings.items and files.enter_context(table_writer(settings.items))
        page = settings.report and files.enter_context(atomic_file(settings.report.expanduser()))
        pairs = measured(models, tasks, device)
        results = [figures(*pair) for pair in pairs]
        if write:
            write(pl.concat(_items(*pair) for pair in pairs))
        if page:
            page.write_text(probe_page(results, *names), encoding="utf-8")
    return results


def chosen_tasks(models: Sequence[Pretrained], wanted: Probes, table: TableOptions, seed: int, flag: str) -> list[Task]:
    """Every file is read here, so that a bad one is found before any long work."""
    length, paths = row_length(models, wanted.length, flag), [*wanted.corpus, *wanted.choices]
    short = [path.absolute().name for path in paths]
    names = {path: name if short.count(name) == 1 else str(path) for path, name in zip(paths, short, strict=True)}
    tasks: list[Task] = []
    for path in wanted.corpus:
        tasks.append(texts := Texts(names[path], sampled(documents(path, table, Tally()), wanted.limit, seed), length))
        for model in models:
            for document in texts.documents.values():
                spelled(model, document)
    for path in wanted.choices:
        questions = read_questions(path, replace(table, text_column=()))
        tasks.append(Choices(names[path], list(sampled(questions, wanted.limit, seed).values())))
    if wanted.samples and (wanted.retrieval or not tasks):
        tasks.append(Retrieval.generated(models, length, wanted.samples, seed))
    return tasks


def measured(
    models: Sequence[Pretrained], tasks: Sequence[Task], device: torch.device
) -> list[tuple[Measure, Measure | None]]:
    """The first model's measures, each with the second's if there is one. One model is in memory at a time."""

    def measures(model: Pretrained) -> list[Measure]:
        notice(f"Measuring {model.name}.")
        reader = Reader(model, device)
        return [measure for task in tasks for measure in task.measure(reader)]

    own = measures(models[0])
    return list(zip(own, measures(models[1]) if models[1:] else [None] * len(own), strict=True))


def _items(own: Measure, base: Measure | None) -> pl.DataFrame:
    columns = {"task": own.task, "metric": own.metric, "item": own.items, "size": own.sizes.astype(int)}
    scores = {"value": own.scores / own.sizes} | ({"base": base.scores / base.sizes} if base else {})
    return pl.DataFrame(columns | scores)
