"""What the page shows and does. All that matters is read from the run folder, so every tab and server agrees."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet
from stillroom.core.run_folder import METRICS, MODEL
from stillroom.inference.folder import MANIFEST
from stillroom.inference.verdict import stated
from stillroom.labelling.advice import IMPROVING_LABELS, needs_improving, open_picks, outlook
from stillroom.labelling.answers import Answer, Purpose
from stillroom.labelling.certification import certify_run
from stillroom.labelling.loop import Need
from stillroom.labelling.results import read_metrics
from stillroom.labelling.rows import UNTOLD, ScoredRows
from stillroom.labelling.run import Run
from stillroom.labelling.settings import ClaimSettings
from stillroom.serving.labelling.retraining import Retraining

State = dict[str, Any]


class ConflictError(StillroomError):
    """The folder has changed since the tab last saw it."""


class Session:
    """It is not safe for threads. No prediction and no confidence ever reaches its state."""

    def __init__(self, path: Path, claims: ClaimSettings) -> None:
        self.claims = claims
        self.retraining = Retraining()
        self.run = Run.open(path, claims)
        self._stamp: object = None
        self._needs: dict[object, Need] = {}
        self._standing: State = {}
        self.state()

    def state(self) -> State:
        if self.retraining.running:
            return {"retraining": list(self.retraining.lines)}
        self._refresh()
        run = self.run
        answers = run.store.read()
        need = self._need(answers)

        entered = run.entered(answers)
        open_rows = run.loop.open_rows(run.loop.truth(answers))
        certifying = _round(run.loop.kept.pool, open_rows, entered, need.next_look, answers)
        picked = [key for key, answer in answers.items() if answer.purpose == "improve" and not answer.used_by]
        improving = _round(run.loop.kept.picks, open_picks(run, answers), picked, IMPROVING_LABELS, answers)

        looked = any(answer.used_by == run.digest for answer in answers.values())
        must_improve = needs_improving(run, need)
        start = "verdict" if looked or must_improve or run.loop.certified or not certifying["wanted"] else "certify"
        return {
            "labels": [{"name": each.name, "description": each.description} for each in run.manifest.labels.labels],
            "several": run.manifest.labels.several,
            "claims": [
                stated(requirement, "labels", run.manifest.labels.several) for requirement in run.loop.goal.requirements
            ],
            "certify": certifying,
            "improve": improving,
            "verdict": self._standing,
            "outlook": outlook(run, need),
            "certified": run.loop.certified is not None,
            "must_improve": must_improve,
            "start": "improve" if picked else "certify" if entered and need.next_look else start,
            "failure": self.retraining.failure,
            "model": run.digest,
        }

    def answer(self, key: str, label: str | list[str] | None) -> None:
        """To repeat an answer changes nothing, so a request whose reply was lost may be sent again."""
        run = self._idle_run()
        labels = run.manifest.labels
        truth = UNTOLD if label is None else _code(label, labels)
        sources: dict[Purpose, ScoredRows] = {"certify": run.loop.kept.pool, "improve": run.loop.kept.picks}
        purpose = next((name for name, rows in sources.items() if key in rows.keys), None)
        if purpose is None:
            raise ConflictError("That text belonged to a model that has been replaced. This is the next one.")

        with run.store.locked():
            if (earlier := run.store.read().get(key)) is None:
                rows = sources[purpose]
                run.store.write([Answer(rows.texts[rows.keys.index(key)], truth, purpose)])
            elif earlier.truth != truth:
                given = "cannot tell" if earlier.truth == UNTOLD else labels.shown(earlier.truth)
                raise ConflictError(f'That text was answered elsewhere already, with "{given}". This is the next one.')

    def undo(self, key: str) -> None:
        run = self._idle_run()
        with run.store.locked():
            answer = run.store.read().get(key)
            if answer and answer.used_by:
                raise ConflictError("That answer has been used already, so it cannot be undone.")
            run.store.remove(key)

    def look(self) -> State:
        """Give the verdict of a look at the answers so far. If another tab has made it, give the standing one."""
        run = self._idle_run()
        if not run.entered(run.store.read()):
            return self._standing
        return _verdict(certify_run(run.path, self.claims))

    def retrain(self) -> None:
        if not self.retraining.running:
            self.retraining.start(self.run.path)

    def _idle_run(self) -> Run:
        if self.retraining.running:
            raise ConflictError("The model is being retrained. Go on when that is done.")
        self._refresh()
        return self.run

    def _refresh(self) -> None:
        """Open the run again if a look or a new model has changed it."""
        files = (self.run.path / MODEL / MANIFEST, self.run.path / METRICS)
        stamp = [(file.stat().st_mtime_ns, file.stat().st_ino) for file in files if file.exists()]
        if stamp != self._stamp:
            self.run = Run.open(self.run.path, self.claims)
            self._standing = _verdict(read_metrics(self.run.path))
            self._needs.clear()
            self._stamp = stamp

    def _need(self, answers: Mapping[str, Answer]) -> Need:
        """The plan depends only on the answers that have been used, and is too slow to make for every text."""
        used = frozenset(answer for answer in answers.values() if answer.used_by)
        if used not in self._needs:
            self._needs[used] = self.run.need(answers)
        return self._needs[used]


def _code(label: str | list[str], labels: LabelSet) -> int:
    names = [label] if isinstance(label, str) else label
    if isinstance(label, list) != labels.several:
        raise ConflictError("The model has been replaced by one of another kind. Choose again.")
    if unknown := [name for name in names if name not in labels.names]:
        raise ConflictError(f'The model has no label "{unknown[0]}". Choose one of those that are shown.')
    values = [labels.values[labels.names.index(name)] for name in names]
    return labels.code(values if labels.several else values[0])


def _round(
    rows: ScoredRows, open_rows: np.ndarray, entered: list[str], wanted: int, answers: Mapping[str, Answer]
) -> State:
    """Describe the way to the next look or the next retraining, with the text that is to be answered next."""
    row = None
    if len(entered) < wanted and len(open_rows):
        index = int(open_rows[0])
        cells = [[column, text] for column, text in rows.cells.row(index, named=True).items() if text]
        row = {"key": rows.keys[index], "cells": cells}
    return {
        "row": row,
        "done": len(entered),
        "wanted": min(max(wanted, len(entered)), len(entered) + len(open_rows)) if wanted else 0,
        "cannot_tell": sum(answers[key].truth == UNTOLD for key in entered),
        "last": entered[-1] if entered else None,
    }


def _verdict(figures: Mapping[str, Any]) -> State:
    summary = figures["summary"]
    certificate = figures["certificate"]
    good = figures.get("certified", certificate["certified"]) and certificate["against"] == "labels"
    return {name: summary[name] for name in ("usable", "verdict", "errors")} | {"good": good}
