"""`certify`: one look at fresh labels. It changes the policies and their certificates, and never the weights."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from scipy.stats import binom

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.core.run_folder import MODEL, REPORT
from stillroom.core.settings import build
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source
from stillroom.inference.assessment import Figures
from stillroom.inference.folder import Manifest
from stillroom.inference.policy import Policy
from stillroom.inference.verdict import promise
from stillroom.labelling.advice import advise, command
from stillroom.labelling.loop import Sample, rounded_up
from stillroom.labelling.results import read_metrics, report_page, verdict_figures, write_metrics, write_text
from stillroom.labelling.rows import UNASKED
from stillroom.labelling.run import Run
from stillroom.labelling.settings import CertifySettings, ClaimSettings
from stillroom.labelling.summary import Summary, summarise
from stillroom.labelling.tables import as_pool_answers, as_sample, read_given, with_skipped_rows
from stillroom.reports.rendering import render
from stillroom.trust.certification import Certification
from stillroom.trust.conformal import candidate_threshold

REFUTED_BELOW = 0.01  # An earlier certificate is withdrawn if it gives the new labels' errors less chance than this.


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
    return certify_run(Path(run), checked, table, checked)


def certify_run(
    path: Path, claims: ClaimSettings, table: Source | None = None, options: TableOptions | None = None
) -> Figures:
    run = Run.open(path, claims)
    earlier = read_metrics(run.path)
    Manifest.load(run.path / MODEL)  # Saving the manifest renews its checksums, so the files must be whole.
    labels = _entered_labels(run) if table is None else _table_labels(run, table, options or TableOptions())

    with run.store.locked():
        before = _reopened(run, claims)
        tested = before.loop.look(labels.sample, before.manifest.ledger)
        policies = _policies(before, labels.sample, tested)
        adopted = tested.could_pass and not _earlier_stands(before, policies, labels)
        if tested.could_pass:
            shipped = policies if adopted else before.manifest.policies
            replace(before.manifest, policies=shipped, ledger=tested.ledger).save(run.path / MODEL)
            if labels.from_pool:
                run.store.mark_used(labels.sample.rows.keys, run.digest)

    # The look is in the ledger, so its verdict may now be shown.
    run = Run.open(path, claims)
    name = run.manifest.default_policy
    summary = summarise(run.loop.task, name, policies[name], labels.sample.rows, tested.risk)
    summary = replace(summary, verdict=[*summary.verdict, *labels.caveats])
    if not adopted:
        summary = _unchanged(run, summary, labels, tested)
    figures = verdict_figures(policies[name], summary, tested.look, tested.risk)
    figures |= _next_step(run, labels, tested, earlier)

    sheets = {key: figures[key] for key in ("sheet", "improving_sheet") if key in figures}
    write_metrics(run.path, earlier | (figures if adopted else sheets))
    if adopted:
        write_text(run.path / REPORT, report_page(run, earlier | figures, summary))
        write_text(run.path / MODEL / "README.md", render("card.md", model=vars(run.manifest), **earlier | figures))

    shown = run.policy if policies[name].certificate.certified else policies[name]
    return figures | {
        "certified": policies[name].certificate.certified,
        "coverage": shown.certificate.coverage,
        "certificate": shown.certificate.summary(),
        "rule": asdict(shown.rule),
        "changed": adopted,
        "rows": {"labelled": labels.sample.labels, "cannot_tell": labels.sample.untold, "ignored": labels.ignored},
    }


def _entered_labels(run: Run) -> _Labels:
    """The table's own held-out labels count too. By themselves they can only test other claims than `distill` did."""
    answers = run.store.read()
    sample = run.loop.sample(run.loop.truth(answers))
    entered = any(key in answers for key in run.loop.kept.pool.keys)
    if entered and not sample.labels:
        raise StillroomError(
            f"The labels in {run.path} were drawn for another model or other claims, and lack rows that this test"
            f" needs. Run {command(run, 'label')} to add those."
        )
    if not sample.labels or (not entered and run.loop.goal == run.policy.certificate.goal):
        raise StillroomError(
            f"No new label has been entered for {run.path}. Run {command(run, 'label')}, or give a filled-in sheet or"
            f" another random sample of labelled rows: {command(run, 'certify', 'TABLE')}."
        )
    return _Labels(sample, from_pool=True)


def _table_labels(run: Run, table: Source, options: TableOptions) -> _Labels:
    given = read_given(run, table, options)
    answers = as_pool_answers(run, given, run.store.read())
    if answers:
        run.store.write(answers)
        sample = run.loop.sample(with_skipped_rows(run, run.loop.truth(run.store.read()), given))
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


def _earlier_stands(run: Run, policies: dict[str, Policy], labels: _Labels) -> bool:
    """Say whether an earlier certificate against true labels is kept. The ledger covers it whatever later looks find.

    It is kept after a failure, and beside a stricter rule for the same claims and rows, unless the labels refute it.
    """
    old = run.policy
    new = policies[run.manifest.default_policy]
    if not old.certificate.certified or old.certificate.against != "labels":
        return False

    evidence = labels.sample.rows.evidence(run.loop.task, run.manifest.default_policy, old.certificate.goal)
    for claim in old.certificate.claims:
        rows, errors = evidence.tally(old.rule, claim)
        if binom.sf(errors - 1, rows, claim.limit) < REFUTED_BELOW:
            return False
    if not new.certificate.certified:
        return True
    same = labels.from_pool and new.certificate.goal == old.certificate.goal
    return same and old.rule.min_confidence < new.rule.min_confidence


def _unchanged(run: Run, summary: Summary, labels: _Labels, tested: Certification) -> Summary:
    """Reword the summary of a look that left the policies as they were."""
    standing = f"The model keeps its earlier certificate: {promise(run.policy.certificate)}"
    if not tested.could_pass:
        count = counted(labels.sample.labels, "label")
        cause = f"Uncertified: {count} would be too few even with no mistake, so no test was made, and nothing changed."
        kept = [standing] if run.policy.certificate.certified else []
        return replace(summary, verdict=[cause, *kept, *labels.caveats], errors=[])
    if tested.certificates[run.manifest.default_policy].certified:
        return replace(summary, verdict=[f"The new labels do not let it answer more rows. {standing}", *labels.caveats])
    return replace(summary, usable="Only under its earlier certificate.", verdict=[summary.verdict[0], standing])


def _next_step(run: Run, labels: _Labels, tested: Certification, earlier: Figures) -> Figures:
    """Give the advice, the sheets, and how many more labels of the same source would probably certify."""
    need = run.still_needed(run.store.read())
    certified = tested.certificates[run.manifest.default_policy].certified
    if labels.from_pool or certified:
        wanted = 0 if certified else need.labels
        return advise(run, need, earlier).figures() | {"labels_wanted": wanted}

    rows = run.loop.rows_needed(labels.sample, run.manifest.ledger)
    if rows is None:
        need = replace(need, labels=None)
        return advise(run, need, earlier).figures() | {"labels_wanted": None}
    more = rounded_up(rows - len(labels.sample.rows))
    prospect = f"About {more:,} more labels would probably certify it."
    remedy = "Add them to the same table, drawn at random like the others, and run this command again."
    return {"advice": [prospect, remedy], "labels_wanted": more}
