"""`pretrain`: from a model and a corpus to an adapted model, and evidence of what it gained and lost."""

import gc
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.settings import build
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, source_name
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.process_group import ProcessGroup, join_process_group
from stillroom.modeling.rounding import suited
from stillroom.modeling.training import DivergenceError
from stillroom.pretraining.added_tokens import make_room, unlearned
from stillroom.pretraining.batches import Piece
from stillroom.pretraining.corpus import Corpus, digest_of, store
from stillroom.pretraining.data_schedule import DataSchedule, Part
from stillroom.pretraining.documents import causal, row_length
from stillroom.pretraining.fitting import Trainer, learning_rate, micro_batch_tokens
from stillroom.pretraining.plan import describe, example
from stillroom.pretraining.probes.measures import Task, figures
from stillroom.pretraining.probes.pipeline import chosen_tasks, measured
from stillroom.pretraining.probes.texts import HeldOut, Texts
from stillroom.pretraining.run_folder import PretrainingFolder
from stillroom.pretraining.settings import PretrainSettings
from stillroom.reports.probes import pretraining_page, verdict

# The settings that the weights depend on. The others may change when a run is resumed.
DECISIVE = """length tokens_per_step epochs tokens learning_rate lora replay_share held_out packing averaging seed
train_on special_tokens max_loss dtype"""


def pretrain(model: str | Path, corpus: Source, out: str | Path, **settings: Any) -> dict[str, Any]:
    """Go on training a causal language model on a corpus, and write it with its report to the folder `out`.

    `corpus` is a table, a folder or a data frame. `settings` are the flags of `stillroom pretrain`, with a dict for the
    dotted ones: `tokens_per_step=8192, probe={"choices": "arc.jsonl"}`. Gives what `metrics.json` holds or, under
    torchrun, an empty dict in every process but the first.
    """
    return run(str(model), corpus, Path(out).expanduser(), build(PretrainSettings, settings))


def plan(model: str, corpus: Source, settings: PretrainSettings) -> dict[str, Any]:
    base = causal(model, settings.trust_remote_code)
    sources = _sources(corpus, settings)
    length = row_length([base], settings.length, "--length")
    _tasks(base, settings)
    with TemporaryDirectory(prefix="stillroom-", ignore_cleanup_errors=True) as folder:
        for role, (source, options) in sources.items():
            store(source, options, base, settings, Path(folder, role), is_replay=role == "replay")
        data_schedule = _data_schedule(sources, Path(folder), length, settings)
        figures = describe(data_schedule, length, micro_batch_tokens(settings, choose_hardware(settings.device)))
        return figures | {"example": example(data_schedule.parts[0], base.tokenizer)}


@enough_memory("this training", "lower --micro-batch-tokens or --length, add --recompute or --lora 16")
def run(model: str, corpus: Source, out: Path, settings: PretrainSettings) -> dict[str, Any]:
    folder = PretrainingFolder(out)
    sources = _sources(corpus, settings)
    with join_process_group(settings.device, settings.shard) as (processes, hardware):
        base = causal(model, settings.trust_remote_code)
        length = row_length([base], settings.length, "--length")
        tasks = _tasks(base, settings)
        processes.run_on_main(lambda: _prepare(folder, base, sources, settings))
        data_schedule = _data_schedule(sources, folder.work, length, settings)
        notice(
            f"Training on {data_schedule.spans.tokens:,} tokens, in {counted(len(data_schedule), 'step')} of"
            f" {data_schedule.tokens_per_step:,}."
        )
        texts = [task for task in tasks if isinstance(task, Texts) and settings.max_loss]
        guarded = [list(chain.from_iterable(task.pieces(base))) for task in texts]
        training = _train(folder, base, data_schedule, length, settings, processes, hardware, guarded)
    if not processes.is_main:
        return {}

    gc.collect()  # The trained model's hooks refer to it, and the probes need its memory.
    held_out: list[Task] = [
        HeldOut(f"{part.name}, held out", part.corpus.read(part.held_out)) for part in data_schedule.parts
    ]
    pairs = measured([causal(str(folder.model), settings.trust_remote_code), base], held_out + tasks, hardware.device)
    probes = [figures(*pair) for pair in pairs]
    metrics = {
        "verdict": [*verdict(probes), *_kept(training, settings)],
        "base": model,
        "plan": describe(data_schedule, length, micro_batch_tokens(settings, hardware)),
        "training": training,
        "probes": probes,
    }
    folder.finish(metrics, pretraining_page(metrics, data_schedule.parts[0].name))
    return metrics


def _kept(training: dict[str, Any], settings: PretrainSettings) -> list[str]:
    kept, steps = training["kept_step"], len(training["losses"])
    if not settings.max_loss:
        return []
    limit = f"--max-loss {settings.max_loss:g}"
    if kept == steps:
        return [f"The last checkpoint is within {limit}."]
    chosen = f"that of step {kept:,} of {steps:,}, the last within {limit}"
    if not kept:
        chosen = f"unchanged, because no checkpoint was within {limit}"
    return [f"The model is {chosen}. To keep more of the training, use --replay or a lower --learning-rate."]


def _sources(corpus: Source, settings: PretrainSettings) -> dict[str, tuple[Source, TableOptions]]:
    """The table flags describe the corpus alone."""
    replay = {"replay": (settings.replay, TableOptions())} if settings.replay else {}
    return {"corpus": (corpus, settings), **replay}


def _tasks(base: Pretrained, settings: PretrainSettings) -> list[Task]:
    return chosen_tasks([base], settings.probe, TableOptions(), settings.seed, "--probe.length")


def _prepare(
    folder: PretrainingFolder,
    base: Pretrained,
    sources: dict[str, tuple[Source, TableOptions]],
    settings: PretrainSettings,
) -> None:
    folder.check(ours=folder.holds_stopped_run)
    folder.claim()
    recipe = {f"--{name.replace('_', '-')}": getattr(settings, name) for name in DECISIVE.split()}
    recipe["the model"] = hub.revision(base.name)
    if settings.max_loss:  # These texts then choose the checkpoint that is kept.
        texts = [digest_of(corpus, TableOptions()) for corpus in settings.probe.corpus]
        recipe["the probe's corpus"] = [*texts, settings.probe.limit, settings.probe.length]
    for role, (source, options) in sources.items():
        if folder.checkpoint.exists():
            recipe[f"the {role}"] = digest_of(source, options)
        else:
            store(source, options, base, settings, folder.work / role, is_replay=role == "replay")
            recipe[f"the {role}"] = Corpus(folder.work / role).digest
    folder.hold_to(recipe)


def _data_schedule(
    sources: dict[str, tuple[Source, TableOptions]], folder: Path, length: int, settings: PretrainSettings
) -> DataSchedule:
    parts = []
    for role, (source, _) in sources.items():
        corpus = Corpus(folder / role)
        name = source_name(source)
        parts.append(Part(Path(name).absolute().name, corpus, *corpus.divided(length, settings.held_out, name)))
    return DataSchedule(parts, settings)


def _train(
    folder: PretrainingFolder,
    base: Pretrained,
    data_schedule: DataSchedule,
    length: int,
    settings: PretrainSettings,
    processes: ProcessGroup,
    hardware: Hardware,
    guarded: list[list[Piece]],
) -> dict[str, Any]:
    hardware = (
        suited(hardware, base) if settings.dtype == "auto" else replace(hardware, dtype=getattr(torch, settings.dtype))
    )
    model = base.load()
    new_tokens = unlearned(model, base.tokenizer, [part.corpus for part in data_schedule.parts])
    if new_tokens:
        notice(f"Training the embeddings of {counted(len(new_tokens), 'added token')} too.")
    make_room(model, max((int(piece.tokens.max()) + 1 for piece in chain.from_iterable(guarded)), default=0))
    trainer = Trainer(model, settings, length, hardware, processes, new_tokens)
    processes.run_on_main(lambda: folder.check_room(trainer.model))
    try:
        history = trainer.fit(data_schedule, folder.checkpoint, guarded)
    except DivergenceError as error:
        kept = f" The last good checkpoint stays in {folder.work}." if folder.checkpoint.exists() else ""
        raise StillroomError(
            f"The loss was no longer a number at step {error.step:,}.{kept} Run again with a --learning-rate below"
            f" {learning_rate(settings):g}{', and another --out' if kept else ''}."
        ) from error
    trained = trainer.final_model()
    processes.run_on_main(lambda: folder.save_model(trained, base))

    weights = (
        data_schedule.weights(step, settings.averaging) @ data_schedule.targets(step)
        for step in range(len(data_schedule))
    )
    return {
        "packing": trainer.packing,
        "averaging": settings.averaging,
        "lora": settings.lora,
        "learning_rate": learning_rate(settings),
        "processes": processes.size,
        "kept_step": history.kept,
        "tokens_per_second": data_schedule.spans.tokens / history.seconds,
        "losses": [float(loss / weight) for loss, weight in zip(history.losses, weights, strict=True)],
        "held_out_losses": [list(check) for check in history.checks],
    }
