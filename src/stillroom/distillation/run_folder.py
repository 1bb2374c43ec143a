"""A distillation's run folder: the model, the report, the record of roles and the sheet, and the ledger it inherits."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_folder
from stillroom.core.progress import notice, warn
from stillroom.core.run_folder import METRICS, MODEL, RunFolder
from stillroom.data.record import RECORD, Role, RoleRecord
from stillroom.data.rows import Rows
from stillroom.data.several_labels import SeveralLabels
from stillroom.data.sheet import TO_IMPROVE, TO_LABEL, filled_sheets
from stillroom.distillation.report import Report, Steps
from stillroom.inference.assessment import Figures
from stillroom.inference.folder import GRAPH_FILES, MANIFEST, TOKENIZER, Manifest
from stillroom.inference.policy import GRAPH
from stillroom.labelling.advice import advise, takeover_advice
from stillroom.labelling.answers import ANSWERS, USED_IN_TRAINING, AnswerStore
from stillroom.labelling.rerun import Rerun
from stillroom.labelling.results import DETAILS, report_page, write_text
from stillroom.labelling.rows import FOLDER, KeptRows
from stillroom.labelling.run import Run
from stillroom.labelling.settings import ClaimSettings
from stillroom.llm.conversation import Conversation
from stillroom.reports.pages import distillation_details, model_card
from stillroom.trust.ledger import Ledger

WEIGHT_FILES = (GRAPH_FILES, "*.safetensors", "config.json", "elastic.json")  # Which of them there are varies.
COPIES_OF_WEIGHTS = 3  # They are the graph, the safetensors, and the graph that calibration runs.
SAME_TABLE_SHARE = 0.1  # A table that holds less of an earlier run's rows than this starts a labelling loop of its own.
LIBRARIES = ("stillroom", "torch", "transformers", "onnxruntime")


class DistillationFolder(RunFolder):
    def __init__(self, path: Path, annotations: Sequence[Path]) -> None:
        """Refuse a folder in which a run would replace something that no run wrote."""
        super().__init__(path)
        self.annotations = annotations
        ours = False
        with suppress(OSError):  # The check names what keeps the folder from being read.
            ours = (self.model / MANIFEST).exists() or self.work.exists()
        self.check(ours)
        for name in (RECORD, FOLDER):
            if (path / name).exists() and not ours and not (path / FOLDER / ANSWERS).exists():
                raise StillroomError(
                    f"{path} already holds {name}, which a run would replace. Give --out another folder."
                )

    def begin(self, rows: Rows, weight_bytes: int) -> Ledger:
        """Find out now, and not after the long work, whether the results can be written. Give the ledger so far."""
        self.claim()
        self.require_space(COPIES_OF_WEIGHTS * weight_bytes)
        sheets = [sheet.expanduser() for sheet in self.annotations]
        # Once `certify` has read a sheet to label, its answers are kept without it.
        stems = [TO_IMPROVE] if AnswerStore(self.path, rows.labels).read() else [TO_LABEL, TO_IMPROVE]
        for path in (path for stem in stems for path in filled_sheets(self.path, stem, tuple(rows.cells.columns))):
            if not any(path.samefile(sheet) for sheet in sheets):
                warn(f"{path} has been worked on, and this run does not use it. To use it, add --annotations {path}")
        return inherited_ledger([self.path, *(sheet.parent for sheet in sheets)], rows.texts)

    @contextmanager
    def new_model(self) -> Iterator[Path]:
        """Give a folder that takes the place of `model` if the block finishes."""
        with atomic_folder(self.model, WEIGHT_FILES) as draft:
            yield draft

    def write_model(self, steps: Steps, report: Report, conversation: Conversation | None) -> None:
        """Complete the new model folder."""
        draft = steps.model.folder
        manifest = replace(_manifest(steps), conversation=conversation)
        steps.learner.save(draft)
        (draft / TOKENIZER).write_text(steps.model.tokenizer.to_str(), encoding="utf-8")
        (draft / "README.md").write_text(model_card(vars(manifest), report.metrics), encoding="utf-8")
        manifest.save(draft)

    def write_results(self, steps: Steps, report: Report, kept: KeptRows, rerun: Rerun) -> Report:
        """Write all that stands beside the model, and give the report with its advice on what to do next.

        The model, with its ledger, must be in place. So no verdict can be read before its look is recorded.
        """
        manifest = Manifest.read(self.model)
        _record(steps).save(self.path, manifest.sha256[GRAPH])
        kept.save(self.path, manifest)
        rerun.save(self.path)
        write_text(self.path / FOLDER / DETAILS, distillation_details(model=vars(manifest), **vars(report)))

        run = Run.open(self.path, ClaimSettings())
        answers = run.store.read()
        if improving := [key for key, answer in answers.items() if answer.purpose == "improve"]:
            run.store.mark_used(improving, USED_IN_TRAINING)

        development = steps.supervision.rows
        further = development.cells[np.flatnonzero(~development.labelled)]
        if run.policy.certificate.goal.is_agreement:
            metrics = report.metrics | {"advice": takeover_advice(run, run.policy.certificate)}
        else:
            need = run.still_needed(answers)
            advice = advise(run, need, self._earlier_metrics(), further)
            metrics = report.metrics | advice.figures() | {"labels_wanted": need.labels}
        self.finish(metrics, report_page(run, metrics, report.summary))
        return replace(report, metrics=metrics)

    def _earlier_metrics(self) -> Figures:
        """They name the sheets that the last run wrote, which may be replaced while they are blank."""
        with suppress(OSError, ValueError):
            if isinstance(metrics := json.loads((self.path / METRICS).read_bytes()), dict):
                return metrics
        return {}


def inherited_ledger(runs: Sequence[Path], texts: Sequence[str]) -> Ledger:
    """Give the looks that the runs in these folders took at the table of `texts`. Other folders add nothing."""
    ledger = Ledger()
    for run in dict.fromkeys(run.resolve() for run in runs):
        if not (run / MODEL / MANIFEST).is_file():
            continue
        try:
            manifest = Manifest.read(run / MODEL)
        except StillroomError:
            warn(
                f"{run / MODEL / MANIFEST} cannot be read, so the certificate does not allow for the tests made there."
            )
            continue
        record = RoleRecord.load(run, manifest.sha256.get(GRAPH, ""))
        if record is None or record.share_among(texts) >= SAME_TABLE_SHARE:
            ledger = ledger.recorded(*manifest.ledger.looks)
        else:
            notice(f"The model in {run} was distilled from another table, so its tests do not count against this one.")
    return ledger


def _manifest(steps: Steps) -> Manifest:
    model = steps.model
    commits = {"student": steps.learner.commit(), "teacher": steps.teaching.commit}
    findings = steps.teaching.findings
    members = {
        _public_name(name): commit
        for member in (findings.members if findings else ())
        for name, commit in member["models"].items()
    }
    return Manifest(
        task=model.task.kind,
        labels=model.task.labels,
        decision=model.task.decision if isinstance(model.task, SeveralLabels) else None,
        text_columns=tuple(steps.audit.rows.cells.columns),
        stages=model.stages,
        policies=steps.audited.policies,
        default_policy=model.default_route,
        ledger=steps.audited.ledger,
        novelty_rows=len(steps.tuning.rows),
        pad_id=model.pad_id,
        int8=model.int8,
        student=_public_name(steps.learner.name),
        teacher=", ".join(members) or _public_name(steps.teaching.name),
        commits={role: commit for role, commit in (commits | members).items() if commit},
        versions={name: version(name) for name in LIBRARIES},
    )


def _record(steps: Steps) -> RoleRecord:
    rows = steps.supervision.rows
    audit = steps.audit
    texts: dict[Role, list[str]] = {
        "training": [*rows.texts_at(steps.supervision.roles.training), *steps.tuning.further_texts],
        "tuning": steps.tuning.rows.texts,
        "audit": audit.rows.texts,
        "reserve": sorted(set(audit.pool.texts) - set(audit.rows.texts)),
        "further": [*steps.supervision.answers.further_texts, *(text for text, _ in rows.demonstrations)],
    }
    if rows.counts.picked or steps.teaching.picked:
        texts["unpicked"] = sorted(set(rows.texts) - {*texts["training"], *texts["tuning"]})
    return RoleRecord.of(texts)


def _public_name(model: str) -> str:
    """Give a Hub id as it is, and a local folder without the path to it, because the model folder gets shared."""
    return Path(model).resolve().name if Path(model).is_dir() or Path(model).is_absolute() else model
