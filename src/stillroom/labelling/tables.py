"""The `TABLE` of `certify`: a sheet of this run, or any other random sample of labelled rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import label_key
from stillroom.core.progress import counted, notice, progress, warn
from stillroom.core.run_folder import MODEL
from stillroom.core.settings import CheckedWithLabels
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.label_lists import find_labels
from stillroom.core.tables.names import listed
from stillroom.core.tables.options import TableOptions
from stillroom.core.tokens import open_tokenizer, tokenize
from stillroom.data.record import RECORD, RoleRecord
from stillroom.data.sheet import TO_IMPROVE, TO_LABEL, blanks_in, holds_picked_labels
from stillroom.data.task import NO_LABEL
from stillroom.inference.folder import TOKENIZER
from stillroom.inference.stages import Stages, along
from stillroom.labelling.answers import Answer
from stillroom.labelling.logged import LoggedTable, warn_of_repeats
from stillroom.labelling.loop import Sample
from stillroom.labelling.rows import UNASKED, UNTOLD, ScoredRows, keys_of
from stillroom.labelling.run import Run
from stillroom.trust.sampling import Features, easier, outputs_alike, plain_difference, texts_alike

CANNOT_TELL = "cannot tell"
MOST_SKIPPED = 0.2  # If more of a table's rows are blank, they were not skipped: only a part of it was labelled.
MOST_STRANGERS = 0.1  # A labeller may have edited a few of a sheet's texts.
COMPARED_ROWS = 500
SCORED_AT_ONCE = 512


@dataclass(frozen=True)
class GivenRows:
    """The distinct texts of a table that neither trained nor tuned the model, in the table's order."""

    name: str
    texts: list[str]
    truth: np.ndarray
    ignored: int
    """The number of labelled texts that were left out because they shaped the model."""
    picked: bool
    """Whether the table's heading says that a model chose its rows."""


def read_given(run: Run, frame: pl.DataFrame, name: str, options: CheckedWithLabels) -> GivenRows:
    columns = choose_text_columns(frame, options, name, run.manifest.text_columns)
    picked_columns = [column for column in frame.columns if holds_picked_labels(column)]
    if picked_columns and options.label_column is None:
        options = replace(options, label_column=picked_columns[0])
    labels = run.manifest.labels
    blanks = blanks_in(name, options.blank_labels)
    found = find_labels(frame, options, name, columns, labels, labels.several, blanks)
    if found is None or not any(values := found.cells(frame)):
        raise StillroomError(f"{name} holds no labels. Fill in its label column, or name that with --label-column.")

    return _unseen(
        run, name, joined_texts(frame, columns), _encoded(run, values, name), holds_picked_labels(found.single)
    )


def read_logged(run: Run, logged: LoggedTable, name: str, options: TableOptions) -> GivenRows:
    """Give the rows that are a random sample, each with the LLM's answer as its truth."""
    if not logged.random.any():
        raise StillroomError(
            f"No row of {name} is marked as a random sample. Rows that a model set aside can train, but never certify."
            " Log with --audit, or with no model."
        )
    frame = logged.frame.filter(logged.random)
    texts = joined_texts(frame, choose_text_columns(frame, options, name, run.manifest.text_columns))
    warn_of_repeats(texts)
    return _unseen(run, name, texts, logged.answers(run.manifest.labels)[logged.random], picked=False)


def _unseen(run: Run, name: str, all_texts: list[str], all_truth: np.ndarray, picked: bool) -> GivenRows:
    texts, truth = _distinct(all_texts, all_truth)
    record = RoleRecord.load(run.path, run.digest)
    if record is None:
        raise StillroomError(
            f"{run.path} has no usable {RECORD}, so it is not known which rows the model has seen. Distil again."
        )

    shaped = record.seen(texts) | record.having(texts, "unpicked")
    ignored = int((shaped & (truth != UNASKED)).sum())
    fresh = np.flatnonzero(~shaped)
    return GivenRows(name, [texts[row] for row in fresh], truth[fresh], ignored, picked)


def as_pool_answers(run: Run, given: GivenRows, known: dict[str, Answer]) -> list[Answer] | None:
    """Give the table's labels as answers, if it is a sheet of this run. Give None if it is a sample of its own."""
    pool = run.loop.kept.pool
    places = {key: place for place, key in enumerate(pool.keys)}
    keys = keys_of(given.texts)
    in_pool = np.array([places[key] for key in keys if key in places], int)

    # A sheet lists the pool's open rows from the first one on. A random sample of the table would leave wide gaps.
    unlisted = np.setdiff1d(run.loop.open_rows(run.loop.truth(known)), in_pool)
    gaps = int((unlisted < in_pool.max(initial=0)).sum())
    if not len(in_pool) or len(in_pool) < (1 - MOST_STRANGERS) * len(keys) or gaps > MOST_SKIPPED * len(in_pool):
        _refuse_other_sheets(run, given)
        return None

    answers = {
        key: Answer(text, int(truth), "certify")
        for key, text, truth in zip(keys, given.texts, given.truth, strict=True)
        if key in places and truth != UNASKED
    }
    if changed := [
        new.text for key, new in answers.items() if key in known and known[key].truth not in (UNTOLD, new.truth)
    ]:
        warn(
            f"{given.name} replaces {counted(len(changed), 'earlier answer')}, for: {listed(changed[:3])}. If only the"
            " labels that the model disputes were looked at again, the certificate flatters it."
        )
    return list(answers.values())


def skipped_rows(run: Run, given: GivenRows) -> list[Answer]:
    """Give "cannot tell" for each open row that comes before a sheet's last label, in the pool's order."""
    labelled = {key for key, label in zip(keys_of(given.texts), given.truth, strict=True) if label != UNASKED}
    in_sheet = np.flatnonzero([key in labelled for key in run.loop.kept.pool.keys])
    open_rows = run.loop.open_rows(run.loop.truth(run.store.read()))
    skipped = open_rows[open_rows < in_sheet.max(initial=0)]
    if len(skipped) > MOST_SKIPPED * (len(skipped) + len(in_sheet)):
        raise StillroomError(
            f"{given.name} skips {counted(len(skipped), 'row')} among its {len(in_sheet):,} labelled ones, so those are"
            " no random sample. Its labels are kept. Fill in the blank rows too, or answer them with `stillroom label"
            f" {run.path}`."
        )
    return [Answer(run.loop.kept.pool.texts[row], UNTOLD, "certify") for row in skipped]


def as_sample(run: Run, given: GivenRows) -> tuple[Sample, list[str]]:
    """Run the model on a sample of its own. Also give a caveat, if the sample differs a little from the run's table."""
    labelled = np.flatnonzero(given.truth != UNASKED)
    if not len(labelled):
        raise StillroomError(
            f"All {counted(given.ignored, 'labelled row')} of {given.name} trained or tuned the model, so none can test"
            f" it. Label rows that it has not seen, with `stillroom label {run.path}`."
        )

    truth = _with_blanks_untold(given, labelled[-1])
    blank = np.flatnonzero(truth == UNASKED)
    if len(blank):
        notice(f"Left out {counted(len(blank), 'row')} with no label.")

    # In the order of the hashes, the same rows make the same test however the table is sorted.
    order = np.argsort(keys_of(given.texts))
    rows = _scored(run, given.texts, truth, order[truth[order] != UNASKED])
    if len(blank):
        others = _scored(run, given.texts, truth, order[truth[order] == UNASKED][:COMPARED_ROWS])
        if not _alike(run, rows, others):
            _refuse_as_chosen(run, given.name, "its labelled rows are clearly unlike its blank ones")

    table = run.loop.kept.pool + run.loop.kept.tuning
    if cause := plain_difference(_features(run, rows), _features(run, table), rows.texts, table.texts):
        _refuse_as_chosen(run, given.name, f"beside the run's table, {cause}")
    caveat = "The labelled rows differ somewhat from the run's table, so the result is about rows like those."
    return Sample(rows, dict.fromkeys(rows.outputs, 0.0)), [] if _alike(run, rows, table) else [caveat]


def _with_blanks_untold(given: GivenRows, last_labelled: int) -> np.ndarray:
    """A few blanks are rows that were too hard, and many are rows that nobody got to."""
    blank = given.truth == UNASKED
    if blank.mean() > MOST_SKIPPED:
        among_labelled = blank & (np.arange(len(blank)) < last_labelled)
        few = among_labelled.sum() <= MOST_SKIPPED * (last_labelled + 1)
        return np.where(among_labelled & few, UNTOLD, given.truth)

    # Sorting puts the rows that were too hard at the end too.
    if (trailing := len(blank) - 1 - last_labelled) > max(1, blank.sum() - trailing):
        raise StillroomError(
            f"{given.name} ends with {counted(trailing, 'row')} with no label. If nobody got to them, delete them. If"
            f' they were too hard, write "{CANNOT_TELL}" there, since to leave them out would flatter the model.'
        )
    return np.where(blank, UNTOLD, given.truth)


def _encoded(run: Run, values: list[str | None], name: str) -> np.ndarray:
    labels = run.manifest.labels
    untold = np.array([label_key(value or "") == CANNOT_TELL for value in values])
    untold &= CANNOT_TELL not in labels.positions()
    codes = labels.array(
        labels.encode([None if skip else value for value, skip in zip(values, untold, strict=True)], name)
    )
    return np.where(untold, UNTOLD, np.where(codes == NO_LABEL, UNASKED, codes))


def _distinct(texts: list[str], truth: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Give each text once, with its first label."""
    chosen: dict[str, int] = {}
    for row, key in enumerate(keys_of(texts)):
        if texts[row] and (key not in chosen or truth[chosen[key]] == UNASKED):
            chosen[key] = row
    rows = list(chosen.values())
    return [texts[row] for row in rows], truth[rows]


def _refuse_other_sheets(run: Run, given: GivenRows) -> None:
    stem = Path(given.name).name.lower()
    if stem.startswith(TO_IMPROVE) or (given.picked and not stem.startswith(TO_LABEL)):
        raise StillroomError(
            f"A model picked the rows of {given.name}, so they are no random sample, and can teach a model but not test"
            f" it. Run `stillroom distill` again with --annotations {given.name}, and then certify on other rows."
        )
    if stem.startswith(TO_LABEL):
        raise StillroomError(
            f"{given.name} is a sheet from another run, or many of its rows were deleted: it does not list the rows"
            f" that {run.path} holds out. Certify the run that wrote it, or fill in the sheet in {run.path}."
        )


def _refuse_as_chosen(run: Run, name: str, cause: str) -> None:
    raise StillroomError(
        f"{name} is plainly no random sample: {cause}. Nothing was tested or changed. Label rows that were drawn at"
        f" random, as `stillroom label {run.path}` does."
    )


def _scored(run: Run, all_texts: list[str], truth: np.ndarray, rows: np.ndarray) -> ScoredRows:
    texts = [all_texts[row] for row in rows]
    folder = run.path / MODEL
    manifest = run.manifest
    tokenizer = open_tokenizer(folder / TOKENIZER)
    stages = Stages(folder, manifest.stages, manifest.pad_id, manifest.int8)

    parts = []
    with progress("Predicting", len(texts)) as advance:
        for start in range(0, len(texts), SCORED_AT_ONCE):
            batch = texts[start : start + SCORED_AT_ONCE]
            by_stage = stages.run_all(tokenize(tokenizer, batch)[0])[0]
            outputs = {name: along(run.loop.task, policy.route, by_stage) for name, policy in manifest.policies.items()}
            parts.append(ScoredRows(pl.DataFrame({"text": batch}), truth[rows[start : start + len(batch)]], outputs))
            advance(len(batch))
    return sum(parts[1:], parts[0])


def _features(run: Run, rows: ScoredRows) -> Features:
    """The rows come from different tables, so their positions say nothing, and are given as equal."""
    outputs = rows.outputs[run.manifest.default_policy]
    task = run.loop.task
    probabilities = outputs["probabilities"]
    return Features(
        task.confidence(probabilities), outputs["novelty"], task.leading(probabilities), np.zeros(len(rows))
    )


def _alike(run: Run, sample: ScoredRows, others: ScoredRows) -> bool:
    features = (_features(run, sample), _features(run, others))
    texts = (sample.texts[:COMPARED_ROWS], others.texts[:COMPARED_ROWS])
    return not easier(*features) and outputs_alike(*features) and texts_alike(*texts)
