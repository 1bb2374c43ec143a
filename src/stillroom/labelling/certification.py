"""`certify`: one look at fresh labels. It changes the policies and their certificates, and never the weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from stillroom.core.distributions import binomial_at_least
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.run_folder import MODEL, REPORT
from stillroom.core.settings import build
from stillroom.core.tables.reading import Source, read_table, source_name
from stillroom.inference.assessment import Figures
from stillroom.inference.folder import Manifest
from stillroom.inference.policy import AUTO, Policy, default_after
from stillroom.inference.verdict import promise, why_not_auto
from stillroom.labelling.advice import advise, command, takeover_advice
from stillroom.labelling.answers import Answer
from stillroom.labelling.logged import LoggedTable, find_logged
from stillroom.labelling.loop import Sample, rounded_up
from stillroom.labelling.results import read_metrics, report_page, verdict_figures, write_metrics, write_text
from stillroom.labelling.rows import UNASKED
from stillroom.labelling.run import Run
from stillroom.labelling.settings import CertifySettings, ClaimSettings
from stillroom.labelling.summary import Summary, summarise
from stillroom.labelling.tables import as_pool_answers, as_sample, read_given, read_logged, skipped_rows
from stillroom.reports.rendering import render
from stillroom.trust.certificate import Certificate
from stillroom.trust.certification import Certification
from stillroom.trust.conformal import candidate_threshold
from stillroom.trust.goal import USUAL_MAX_ERROR

REFUTED_BELOW = 0.01  # An earlier certificate is withdrawn if it gives the new labels' errors less chance than this.
MOST_UNUSABLE = 0.1

Outcome = Literal["too few", "kept", "adopted"]  # It says what a look does to the model's policies.


@dataclass(frozen=True)
class _Labels:
    sample: Sample
    from_pool: bool
    ignored: int = 0
    caveats: list[str] = field(default_factory=list)


def certify(run: str | Path, table: Source | None = None, **settings: Any) -> dict[str, Any]:
    """Test the model in the run folder `run` on fresh labels, and give what `stillroom certify --json` prints.

    `table` is a filled-in sheet, or any random sample of labelled rows. Without it, the labels that were entered on the
    page are used. `settings` are the flags of `stillroom certify`: `max_error=0.02, min_recall={"spam": 0.95}`.
    """
    checked = build(CertifySettings, settings)
    return certify_run(Path(run), checked, table)


def certify_run(path: Path, claims: ClaimSettings, table: Source | None = None) -> Figures:
    """Only `CertifySettings` can ask for agreement, or say how a `table` is read."""
    run = Run.open(path, claims)
    earlier = read_metrics(run.path)
    Manifest.load(run.path / MODEL)  # Saving the manifest renews its checksums, so the files must be whole.
    if table is not None and isinstance(claims, CertifySettings):
        frame = read_table(table, claims, run.manifest.text_columns)
        known = run.manifest.labels
        logged = find_logged(
            frame,
            claims.teacher_column,
            source_name(table),
            known,
            run.manifest.conversation,
            known.several,
            claims.blank_labels,
        )
        if logged and not claims.min_agreement:
            claims = replace(claims, min_agreement=_usual_agreement(run))
            run = Run.open(path, claims)
        labels = _table_labels(run, frame, logged, source_name(table), claims)
    else:
        labels = _held_out_answers(run) if run.loop.goal.is_agreement else _entered_labels(run)

    with run.store.locked():
        before = _reopened(run, claims)
        tested = before.loop.look(labels.sample, before.manifest.ledger)
        policies = _policies(before, labels.sample, tested)
        default = default_after(before.manifest.default_policy, tested.certificates)
        outcome = _outcome(before, policies[default], labels, tested)
        manifest = replace(before.manifest, ledger=tested.ledger)
        if outcome == "adopted":
            if default != manifest.default_policy:
                labels.caveats.append(why_not_auto(tested.certificates[AUTO]))
            manifest = replace(manifest, policies=policies, default_policy=default)
        if outcome != "too few":
            manifest.save(run.path / MODEL)
        if outcome != "too few" and labels.from_pool:
            run.store.mark_used(labels.sample.rows.keys, run.digest)

    # The look is in the ledger, so its verdict may now be shown.
    run = Run.open(path, claims)
    name = run.manifest.default_policy
    passed = policies[name].certificate.certified
    summary = summarise(run.loop.task, name, policies[name], labels.sample.rows, tested.risks[name])
    summary = _worded(run, summary, labels, outcome, passed)
    shown = policies[name] if outcome == "kept" and not passed else run.policy
    figures = verdict_figures(shown, summary, tested.look, tested.risks[name]) | _next_step(
        run, labels, tested, earlier
    )

    if outcome == "adopted":
        metrics = earlier | figures
        write_metrics(run.path, metrics)
        write_text(run.path / REPORT, report_page(run, metrics, summary))
        write_text(run.path / MODEL / "README.md", render("card.md", model=vars(run.manifest), **metrics))
    else:
        write_metrics(run.path, earlier | {key: figures[key] for key in ("sheet", "improving_sheet") if key in figures})

    counts = {"labelled": labels.sample.labels, "cannot_tell": labels.sample.untold, "ignored": labels.ignored}
    coverage = shown.certificate.coverage
    return figures | {"certified": passed, "coverage": coverage, "changed": outcome == "adopted", "rows": counts}


def _entered_labels(run: Run) -> _Labels:
    """The table's own held-out labels count too. By themselves they can only test other claims than `distill` did."""
    answers = run.store.read()
    sample = run.loop.sample(run.loop.truth(answers))
    entered = any(key in answers for key in run.loop.kept.pool.keys)
    _refuse_gaps(run, answers)
    if not sample.labels or (not entered and run.loop.goal == run.policy.certificate.goal):
        raise StillroomError(
            f"No new label has been entered for {run.path}. Run {command(run, 'label')}, or give a filled-in sheet or"
            f" another random sample of labelled rows: {command(run, 'certify', 'TABLE')}."
        )
    return _Labels(sample, from_pool=True)


def _refuse_gaps(run: Run, answers: Mapping[str, Answer]) -> None:
    """A test of only the labels before the first gap would waste the others, and a gap may be a hard row."""
    pool = run.loop.kept.pool
    length = run.loop.extent(run.loop.truth(answers))[0]
    usable, unusable = (sum(key in answers for key in keys) for keys in (pool.keys[:length], pool.keys[length:]))
    need = run.need(answers)
    if unusable > MOST_UNUSABLE * usable and not 0 < need.next_look <= len(run.entered(answers)):
        raise StillroomError(
            f"{unusable:,} of the labels in {run.path} cannot be used yet, because rows before them have none. Those"
            f" were skipped, or passed over for another model or other claims. Run {command(run, 'label')} to add them,"
            " or give the claims that the labels were entered for."
        )


def _usual_agreement(run: Run) -> float:
    limits = (claim.limit for claim in run.policy.certificate.claims if claim.measure == "agreement")
    return 1 - next(limits, USUAL_MAX_ERROR)


def _held_out_answers(run: Run) -> _Labels:
    rows = run.loop.kept.teacher_audit
    if rows is None or not len(rows):
        raise StillroomError(
            f"{run.path} holds no answers of an LLM to test agreement on. Give a log, or a table and --teacher-column."
        )
    return _Labels(Sample(rows, dict.fromkeys(rows.outputs, 0.0)), from_pool=False)


def _table_labels(
    run: Run, frame: pl.DataFrame, logged: LoggedTable | None, name: str, options: CertifySettings
) -> _Labels:
    if run.loop.goal.is_agreement and logged is None:
        raise StillroomError(
            f"--min-agreement needs the LLM's answers. Name their column in {name} with --teacher-column."
        )
    given = read_logged(run, logged, name, options) if logged else read_given(run, frame, name, options)
    answers = None if logged else as_pool_answers(run, given, run.store.read())
    if answers:
        run.store.write(answers)
        run.store.write(skipped_rows(run, given))
        sample = run.loop.sample(run.loop.truth(run.store.read()))
        caveats: list[str] = []
    else:
        sample, caveats = as_sample(run, given)

    if given.ignored:
        caveats.append(f"The test ignores {counted(given.ignored, 'row')} that trained or tuned the model.")
        notice(caveats[-1])
    return _Labels(sample, bool(answers), given.ignored, caveats)


def _reopened(run: Run, claims: ClaimSettings) -> Run:
    """Read the ledger again, since another process may have made a look."""
    latest = Run.open(run.path, claims)
    if latest.digest != run.digest:
        raise StillroomError(f"The model in {run.path} was replaced during the test. Run the same command again.")
    return latest


def _policies(run: Run, sample: Sample, tested: Certification) -> dict[str, Policy]:
    """The candidates' threshold is renewed only if every row was asked about, since it is a promise about all rows."""
    rows = sample.rows
    known = rows.truth >= 0
    policies = {}
    for name, policy in run.manifest.policies.items():
        policies[name] = replace(policy, rule=tested.rules[name], certificate=tested.certificates[name])
        if not (rows.truth == UNASKED).any():
            likelihoods = run.loop.task.likelihood(rows.outputs[name]["probabilities"][known], rows.truth[known])
            threshold = candidate_threshold(likelihoods, run.loop.goal.tolerated_error)
            policies[name] = replace(policies[name], candidate_threshold=threshold)
    return policies


def _outcome(run: Run, new: Policy, labels: _Labels, tested: Certification) -> Outcome:
    """The ledger covers an earlier certificate, whatever later looks find.

    So it is kept after a failure, and beside a stricter rule for the same claims and rows, unless the labels refute it.
    """
    old = run.policy
    earned = _earned(old.certificate)
    if earned and old.certificate.against == run.loop.against and _refuted(run, labels.sample):
        return "adopted"
    if not tested.could_pass:
        return "too few"

    same = labels.from_pool and new.certificate.goal == old.certificate.goal
    if new.route == old.route:
        is_stricter = old.rule.min_confidence < new.rule.min_confidence
    else:
        is_stricter = new.certificate.coverage < old.certificate.coverage
    no_better = not new.certificate.certified or (same and is_stricter)
    return "kept" if earned and no_better else "adopted"


def _earned(certificate: Certificate) -> bool:
    """Say whether a user asked for it. A run with no labels certifies its error against a teacher for want of them."""
    return certificate.certified and (certificate.against == "labels" or certificate.goal.is_agreement)


def _refuted(run: Run, sample: Sample) -> bool:
    certificate = run.policy.certificate
    evidence = sample.rows.evidence(run.loop.task, run.manifest.default_policy, certificate.goal)
    tallies = ((*evidence.tally(run.policy.rule, claim), claim.limit) for claim in certificate.claims)
    return any(binomial_at_least(errors, rows, limit) < REFUTED_BELOW for rows, errors, limit in tallies)


def _worded(run: Run, summary: Summary, labels: _Labels, outcome: Outcome, passed: bool) -> Summary:
    """Add the caveats. Of labels that made no look, nothing is shown, or the next look could be timed by them."""
    if outcome == "adopted":
        return replace(summary, verdict=[*summary.verdict, *labels.caveats])

    certificate = run.policy.certificate
    standing = [f"The model keeps its earlier certificate: {promise(certificate)}"] if certificate.certified else []
    earned = _earned(certificate)
    if not passed:
        summary = replace(summary, usable="Only under its earlier certificate." if earned else summary.usable)
    if outcome == "too few":
        count = counted(labels.sample.labels, "label")
        finding = f"Uncertified: {count} would be too few even with no mistake, so no test was made."
        summary = replace(summary, errors=[], weakness=None)
    else:
        finding = "The new labels do not let it answer more rows." if passed else summary.verdict[0]
    return replace(summary, verdict=[finding, *standing, *labels.caveats])


def _next_step(run: Run, labels: _Labels, tested: Certification, earlier: Figures) -> Figures:
    """Give the advice, the sheets, and how many more labels of the same source would probably certify."""
    certificate = tested.certificates[run.manifest.default_policy]
    if run.loop.goal.is_agreement:
        return {"advice": takeover_advice(run, certificate), "labels_wanted": 0}

    need = run.still_needed(run.store.read())
    certified = certificate.certified
    if labels.from_pool or certified:
        wanted = 0 if certified else need.labels
        return advise(run, need, earlier).figures() | {"labels_wanted": wanted}

    shown = labels.sample
    if not tested.could_pass:
        shown = replace(shown, rows=shown.rows.with_truth(np.full(len(shown.rows), UNASKED)))
    rows = run.loop.rows_needed(shown, run.manifest.ledger)
    if rows is None:
        need = replace(need, labels=None)
        return advise(run, need, earlier).figures() | {"labels_wanted": None}
    more = rounded_up(rows - len(labels.sample.rows))
    prospect = f"About {more:,} more labels would probably certify it."
    remedy = "Add them to the same table, drawn at random like the others, and run this command again."
    return {"advice": [prospect, remedy], "labels_wanted": more}
