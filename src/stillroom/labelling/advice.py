"""What to do next, and the sheets for doing it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from stillroom.core.progress import counted
from stillroom.data.sheet import TO_IMPROVE, TO_LABEL, Sheet, write_sheet
from stillroom.inference.assessment import Figures
from stillroom.labelling.answers import Answer
from stillroom.labelling.loop import FIRST_LABELS, Need
from stillroom.labelling.rows import UNASKED
from stillroom.labelling.run import Run, usual_goal
from stillroom.trust.certificate import Certificate

NEARLY_ALL = 0.97  # Novelty sets the last few rows aside, however many labels there are.
IMPROVING_LABELS = 300
LOOSER = "A looser limit, such as a higher --max-error, takes fewer labels."


@dataclass(frozen=True)
class Advice:
    sentences: list[str]
    sheet: Sheet | None
    improving_sheet: Sheet | None

    def figures(self) -> Figures:
        sheets = {"sheet": self.sheet, "improving_sheet": self.improving_sheet}
        written = {
            key: {"file": sheet.path.name, "rows": sheet.rows, "sha256": sheet.digest}
            for key, sheet in sheets.items()
            if sheet
        }
        return {"advice": self.sentences} | written


def advise(run: Run, need: Need, earlier: Figures, further_cells: pl.DataFrame | None = None) -> Advice:
    """Write the sheets that the next step needs. `earlier` are the metrics that name the sheets last written.

    `further_cells` fill a first sheet up where the pool is small. They cannot certify this model, but a rerun can learn
    from them.
    """
    answers = run.store.read()
    sheet = _sheet(run, need, answers, _digest(earlier, "sheet"), further_cells)
    improving_sheet = None
    if needs_improving(run, need):
        cells = run.loop.kept.picks.cells[open_picks(run, answers)[:IMPROVING_LABELS]]
        blank = _digest(earlier, "improving_sheet")
        improving_sheet = write_sheet(cells, run.manifest.labels, run.path, TO_IMPROVE, True, blank)
    return Advice(_sentences(run, need, sheet, improving_sheet), sheet, improving_sheet)


def takeover_advice(run: Run, certificate: Certificate) -> list[str]:
    """Say what to do with a certificate of agreement."""
    if not certificate.certified:
        return ["Log more of your LLM's answers, and distil again.", "A lower --min-agreement takes fewer rows."]
    path = shlex.quote(str(run.path))
    serve = f"Run `stillroom serve {path} --fallback URL --audit 0.02`, with your LLM's base URL"
    return [
        "Put it in front of your LLM, and go on checking a small share of its answers.",
        f"{serve}, and point your client at the server." if run.manifest.conversation else f"{serve}.",
        f"For a table, run `stillroom predict {path} TABLE --fallback URL`.",
    ]


def needs_improving(run: Run, need: Need) -> bool:
    """A better model needs fewer labels, unless even a perfect one would have too few."""
    return not run.loop.certified and (need.labels is None or not (need.within_reach or need.exhausted))


def open_picks(run: Run, answers: Mapping[str, Answer]) -> np.ndarray:
    return np.flatnonzero([key not in answers for key in run.loop.kept.picks.keys])


def outlook(run: Run, need: Need) -> str:
    """Say in one sentence what more labels would do."""
    if run.loop.certified:
        more = need.next_look and run.policy.certificate.coverage < NEARLY_ALL
        return f"Another {counted(need.next_look, 'label')} may let it answer more rows." if more else ""
    if need.labels is None:
        return "No number of labels is likely to certify this model, so it must improve."
    if not need.within_reach:
        left = f"only {counted(need.available, 'more row')}" if need.available else "no more rows"
        return (
            f"A certificate would probably take about {need.labels:,} more labels, and the table has {left} for that."
        )
    if not need.next_look:
        return "All the labels for the next test are in."
    if run.policy.certificate.against == "teacher":
        return f"Label {counted(need.next_look, 'row')}, to learn how often it is wrong and to try for a certificate."
    return f"About {need.labels:,} more labels would probably certify it."


def command(run: Run, name: str, *arguments: object) -> str:
    """Spell a command, with the claims' flags where those are not the certificate's own."""
    goal = run.loop.goal
    flags = []
    if goal != usual_goal(run.policy.certificate):
        for each in goal.requirements:
            share = f"{each.label}={1 - each.limit:.12g}"
            flags += ["--max-error", f"{each.limit:.12g}"] if each.label is None else [f"--min-{each.measure}", share]
        flags += ["--confidence", f"{goal.confidence:.12g}"]
    return f"`{shlex.join(map(str, ['stillroom', name, run.path, *arguments, *flags]))}`"


def _sentences(run: Run, need: Need, sheet: Sheet | None, improving_sheet: Sheet | None) -> list[str]:
    sentences = []
    if run.loop.certified:
        sentences.append("Put it to work, and have somebody decide the rows that it sets aside.")
        sentences.append(f"Run `stillroom predict {shlex.quote(str(run.path))} TABLE`.")
    if not (prospect := outlook(run, need)):
        return sentences
    sentences.append(prospect)

    if needs_improving(run, need):
        return sentences + _improving(run, need, improving_sheet)
    if need.exhausted:
        return sentences + _beyond_the_pool(run, sheet)
    if sheet is None or not need.next_look:
        return [*sentences, f"Run {command(run, 'certify')}."]
    rows = f"the first {need.next_look:,} rows of " if sheet.rows > need.next_look else ""
    certify = command(run, "certify", sheet.path)
    return [*sentences, f"Run {command(run, 'label')}. Or fill in {rows}{sheet.path.name}, and run {certify}."]


def _beyond_the_pool(run: Run, sheet: Sheet | None) -> list[str]:
    sentences = [f"Label a random sample of new rows, and run {command(run, 'certify', 'TABLE')}."]
    if sheet:
        annotations = f"`--annotations {shlex.quote(str(sheet.path))}`"
        sentences.append(
            f"To train on true labels too, fill in {sheet.path.name}, and distil again with {annotations}."
        )
    return [*sentences, LOOSER]


def _improving(run: Run, need: Need, sheet: Sheet | None) -> list[str]:
    sentences = []
    if need.labels is not None:
        sentences.append(f"To test it on a random sample of new rows, run {command(run, 'certify', 'TABLE')}.")
    if sheet:
        sentences.append(
            f"To improve it, label the {counted(sheet.rows, 'row')} that would teach it most: run"
            f" {command(run, 'label')}. Or fill in {sheet.path.name}, and distil again with `--annotations"
            f" {shlex.quote(str(sheet.path))}`."
        )
    else:
        sentences.append("To improve it, distil again with more rows, a better teacher or a larger --student.")
    return [*sentences, LOOSER]


def _sheet(
    run: Run, need: Need, answers: Mapping[str, Answer], blank: str | None, further_cells: pl.DataFrame | None
) -> Sheet | None:
    """The first sheet is a plain random sample. Once there are answers, a sheet lists what the page would ask."""
    loop = run.loop
    truth = loop.truth(answers)
    begun = any(key in answers for key in loop.kept.pool.keys)
    rows = loop.open_rows(truth) if begun else np.flatnonzero(truth == UNASKED)
    cells = loop.kept.pool.cells[rows[: FIRST_LABELS if need.exhausted and not begun else need.next_look]]
    if further_cells is not None and not begun and len(cells) == len(rows):
        cells = pl.concat([cells, further_cells.head(max(FIRST_LABELS - len(cells), 0))])
    return write_sheet(cells, run.manifest.labels, run.path, TO_LABEL, begun, blank)


def _digest(metrics: Figures, key: str) -> str | None:
    sheet = metrics.get(key)
    return sheet.get("sha256") if isinstance(sheet, dict) else None
