"""The main job, a step a line."""

from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from stillroom.core import cluster
from stillroom.core.errors import StillroomError
from stillroom.core.progress import warn
from stillroom.core.settings import build
from stillroom.core.tables.reading import Source
from stillroom.data.supervision import Supervision
from stillroom.distillation.certification import certify, with_best_default
from stillroom.distillation.choice import split_and_choose
from stillroom.distillation.conversation import known_conversation
from stillroom.distillation.keeping import rows_to_keep
from stillroom.distillation.report import Report, Steps, build_report
from stillroom.distillation.rows import Input, read_input
from stillroom.distillation.run_folder import DistillationFolder
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.tuning import tune
from stillroom.inference.classifier import Classifier
from stillroom.labelling.rerun import Rerun
from stillroom.llm.conversation import CREDENTIAL
from stillroom.llm.settings import PUBLIC_QUERY
from stillroom.teachers.protocol import Teacher


def distill(table: Source, out: str | Path, **settings: Any) -> Classifier:
    """Turn a table of texts into a classifier, and write it with its report to the folder `out`.

    `table` is a path or a data frame. `settings` are the flags of `stillroom distill`, with underscores for hyphens
    and a dict for the dotted ones: `labels=["negative", "positive"], max_error=0.02, lora={"rank": 8}`.
    """
    out = Path(out).expanduser()
    # A teacher that has no name yet can be tried as an object. That protocol is internal, and may change.
    teacher = settings.pop("teacher") if isinstance(settings.get("teacher"), Teacher) else None
    run(table, out, build(DistillSettings, settings), teacher)
    return Classifier.from_pretrained(out)


def run(
    table: Source, out: Path, settings: DistillSettings, teacher: Teacher | None = None, name: str | None = None
) -> Report:
    folder = DistillationFolder(out, settings.annotations)
    given = read_input(table, settings, out, name)
    goal = given.goal(settings)
    conversation = known_conversation(given, settings)
    development, audit, (learner, teacher, reason) = split_and_choose(given.rows, goal, settings, folder.work, teacher)

    # Whatever can fail is tried before the long work.
    learner.require_readable(given.rows.texts)
    for sentence in learner.cut_warnings(development.texts):
        warn(sentence)
    if settings.ray:
        cluster.connect()
    ledger = folder.begin(given.rows, weight_bytes=learner.try_out(settings.int8))

    teaching, audit_opinions = teacher.answer(development, audit.rows.without_labels())
    if conversation and teaching.replies is not None:
        conversation = replace(conversation, replies=teaching.replies)
    supervision = Supervision.of(development, teaching.answers)
    trained = learner.learn(supervision, teaching.heaviest_prompt, folder.work)

    with folder.new_model() as draft:
        model, tuning = tune(learner, supervision, goal, settings.int8, draft, folder.work)
        audited = certify(model, tuning, audit, audit_opinions, ledger, goal)
        model = with_best_default(model, audited)

        steps = Steps(learner, reason, teaching, supervision, trained, model, tuning, audit, audit_opinions, audited)
        report = build_report(steps, given.rows)
        kept = rows_to_keep(steps)
        folder.write_model(steps, report, conversation)
    return folder.write_results(steps, report, kept, _rerun(given, settings))


def run_again(out: Path) -> None:
    """Repeat the run that wrote the folder `out`, with the labels that the page has added since."""
    out = out.resolve()
    rerun = Rerun.load(out)
    if not rerun.settings:
        raise StillroomError(
            "The run's settings were not stored, since they may hold a key. Run your `stillroom distill` command again,"
            " which uses the labels that were entered."
        )
    with chdir(rerun.directory if Path(rerun.directory).is_dir() else "."):
        run(rerun.table, out, build(DistillSettings, rerun.settings), name=rerun.name)


def _rerun(given: Input, settings: DistillSettings) -> Rerun:
    labels = {label.value: {"name": label.name, "description": label.description} for label in given.rows.labels.labels}
    defaults = asdict(DistillSettings())
    values = asdict(settings) | asdict(given.options) | {"labels": labels}
    changed = {name: value for name, value in values.items() if value != defaults[name]}
    address = urlsplit(settings.endpoint or "")
    in_call = settings.remote.header or CREDENTIAL.search(settings.remote.body or "")
    if in_call or address.password or set(parse_qs(address.query)) - {PUBLIC_QUERY}:
        changed = {}  # These may be keys, and no file may hold one.
    return Rerun(table=given.table, name=given.rows.source, settings=changed, directory=str(Path.cwd()))
