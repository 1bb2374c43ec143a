"""What a run found: `metrics.json`, and what the report shows beside it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import rel_entr
from scipy.stats import spearmanr

from stillroom.core.metrics import SMALLEST_PROBABILITY, Scored
from stillroom.data.languages import languages_of
from stillroom.data.opinions import Opinions
from stillroom.data.rows import Rows
from stillroom.data.split import FEWEST_LABELS, Audit, eligible
from stillroom.data.supervision import Supervision
from stillroom.data.task import NO_LABEL, Task
from stillroom.distillation.certification import Audited, teachers_answers
from stillroom.distillation.tuning import Pass, StagedModel, Tuning
from stillroom.inference.assessment import Figures, overall, per_class, per_language, weak_languages
from stillroom.inference.policy import Outputs, Policy
from stillroom.inference.verdict import naming
from stillroom.labelling.results import verdict_figures
from stillroom.labelling.summary import Summary, summarise
from stillroom.students.calibration import judged_rows
from stillroom.students.control import Regression
from stillroom.students.label_errors import find_label_errors
from stillroom.students.learners.base import Learner, Trained
from stillroom.teachers.protocol import Findings, Teaching
from stillroom.trust.calibration import fit_temperature

UNCERTAIN_ROWS = 15
DOUBTFUL_ROWS = 30
FEWEST_RANKS = 5
SAVINGS_PER = 1000  # The savings are given for this many rows.


@dataclass(frozen=True, kw_only=True)
class Report:
    metrics: Figures
    """It holds no row of the table."""
    summary: Summary
    scored: dict[str, Scored]
    uncertain: list[Figures]
    doubtful: list[Figures]
    disagreement: tuple[np.ndarray, np.ndarray] | None
    """The teacher's epistemic uncertainty and the student's, on audit rows."""
    regression: Regression
    """The control, before its calibration."""
    findings: Findings | None


@dataclass(frozen=True)
class Steps:
    """What each step of a run gave. Only the report sees them all."""

    learner: Learner
    reason: str
    teaching: Teaching
    supervision: Supervision
    trained: Trained
    model: StagedModel
    tuning: Tuning
    audit: Audit
    audit_opinions: Opinions
    audited: Audited


def build_report(steps: Steps, rows: Rows) -> Report:
    """`rows` are the whole table's, with any true labels that the run did not use."""
    task = steps.model.task
    teaching = steps.teaching
    audited = steps.audited
    policy = audited.policies[steps.model.default_route]
    shipped = audited.passes[steps.model.default_route]
    whole = audited.passes[steps.model.whole_route]

    # The figures leave out the rows that the teacher refused, since those have no right answer.
    known = audited.truth != NO_LABEL
    student = task.scored(shipped.outputs["probabilities"][known], audited.truth[known])
    answered = policy.rule.answers(student.confidence, shipped.outputs["novelty"][known])
    classes = per_class(student, answered, task.labels.values)

    control, control_temperature = _control(steps, known)
    scored = {"student": student, "control": control}
    taught = np.flatnonzero(steps.audit_opinions.answered)
    if steps.audit.against == "labels" and len(taught):
        scored["teacher"] = task.scored(steps.audit_opinions[taught].mean(), audited.truth[taught])
    epistemic = _epistemic(steps.audit_opinions, shipped.outputs)

    history = steps.trained.history
    candidates = task.candidates(shipped.outputs["probabilities"], policy.candidate_threshold)
    route = steps.model.default_route
    summary = summarise(
        task, route, policy, audited.rows, audited.risks[route], teaching.kind == "votes", audited.clustered
    )
    takeover = _takeover(steps, rows, shipped.outputs, policy) if teaching.kind in ("logged", "live") else None
    languages = per_language(
        student, answered, languages_of(steps.audit.rows.texts_at(np.flatnonzero(known))), task.labels.values
    )
    caveats = naming("Do not rely on it in", weak_languages(languages, policy.certificate.goal.tolerated_error))
    caveats += steps.learner.cut_warnings(steps.supervision.rows.texts)
    summary = replace(
        summary, verdict=[*summary.verdict, *caveats], errors=[*summary.errors, *_takeover_sentences(takeover)]
    )
    objections, requests = _about_the_teacher(teaching)
    metrics = verdict_figures(policy, summary, audited.look, audited.risks[route]) | {
        "verdict": [*objections, *summary.verdict, *requests],
        "warnings": [*objections, *requests],
        "measured_against": steps.audit.against,
        "rows": _row_counts(steps.supervision, len(steps.audit.rows), len(taught)),
        "teaching": {"kind": teaching.kind, "reason": teaching.reason or steps.reason} | _members(teaching.findings),
        "student": overall(student, answered) | {"per_class": classes, "temperature": steps.tuning.temperature},
        "control": overall(scored["control"]) | {"temperature": control_temperature},
        "teacher": overall(scored["teacher"]) if "teacher" in scored else None,
        "takeover": takeover,
        "languages": languages,
        "candidates_per_row": float(candidates.sum(1).mean()),
        "epistemic": epistemic and _agreement(*epistemic),
        "prompts": {str(prompt): weight for prompt, weight in teaching.prompts.items()},
        "prompts_per_row": teaching.prompts_per_row,
        "speed": _speed(teaching.seconds_per_row, shipped),
        "budgets": _budgets(steps.model, audited),
        "int8": _int8(steps, whole),
        "training": {"steps": history.step, "kept_step": history.best[0], "checks": history.checks},
    }
    return Report(
        metrics=metrics,
        summary=summary,
        scored=scored,
        uncertain=_uncertain(task, steps.audit.rows, shipped.outputs),
        doubtful=_doubtful(steps),
        disagreement=epistemic and epistemic[:2],
        regression=steps.trained.control,
        findings=teaching.findings,
    )


def _takeover(steps: Steps, rows: Rows, outputs: Outputs, policy: Policy) -> Figures:
    """Give what the LLM cost and will cost, and how the two fare on the held-out rows that have a true label."""
    task = steps.model.task
    local = policy.rule.answers(task.confidence(outputs["probabilities"]), outputs["novelty"])
    figures: Figures = {"local": float(local.mean()), "spent": steps.teaching.spent, "saved": None, "accuracy": None}
    if spent := steps.teaching.spent:
        figures["saved"] = {
            name: round(SAVINGS_PER * local.mean() * count / spent["calls"]) for name, count in spent.items()
        }

    truth_of = dict(zip(rows.texts, rows.truth, strict=True))
    truth = task.labels.array(truth_of[text] for text in steps.audit.rows.texts)
    theirs = teachers_answers(task, steps.audit_opinions, len(truth))
    own = task.decide(outputs["probabilities"])
    asked = np.arange(len(truth)) < len(steps.audit_opinions)
    judged = (truth != NO_LABEL) & eligible(steps.audit.rows, "teacher") & asked
    if judged.sum() >= FEWEST_LABELS:
        answers = {"llm": theirs, "student": own, "together": np.where(local, own, theirs)}
        accuracies = {
            name: float(1 - np.mean(list(map(task.labels.distance, each[judged], truth[judged]))))
            for name, each in answers.items()
        }
        figures["accuracy"] = accuracies | {"rows": int(judged.sum())}
    return figures


def _takeover_sentences(takeover: Figures | None) -> list[str]:
    sentences = []
    if takeover and (accuracy := takeover["accuracy"]):
        sentences.append(
            f"By the true labels of {accuracy['rows']:,} of those rows, your LLM is right on {accuracy['llm']:.1%}, the"
            f" student alone on {accuracy['student']:.1%}, and the two together on {accuracy['together']:.1%}."
        )
    if takeover and (spent := takeover["spent"]):
        saved = takeover["saved"]
        sentences.append(
            f"Making it took {spent['calls']:,} calls and {spent['tokens_in'] + spent['tokens_out']:,} tokens. On every"
            f" {SAVINGS_PER:,} rows it saves about {saved['calls']:,} calls and"
            f" {saved['tokens_in'] + saved['tokens_out']:,} tokens."
        )
    return sentences


def _about_the_teacher(teaching: Teaching) -> tuple[list[str], list[str]]:
    """Give the sentences that stand before the certificate, and those that follow it."""
    findings = teaching.findings
    objections = list(findings.objections) if findings else []
    requests = list(findings.requests) if findings else []
    return objections, requests + ([teaching.warning] if teaching.warning else [])


def _members(findings: Findings | None) -> Figures:
    if findings is None:
        return {}
    return {"members": findings.members, "shares": findings.shares, "confusable": findings.confusable}


def _row_counts(supervision: Supervision, audit_rows: int, taught_in_audit: int) -> Figures:
    return {
        "training": len(supervision.roles.training),
        "tuning": len(supervision.roles.tuning),
        "certifying": audit_rows,
        "distinct": supervision.rows.counts.rows,
        "labelled": supervision.rows.counts.labelled,
        "taught": len(supervision.answers.rows) + taught_in_audit,
        "further": len(supervision.answers.further_texts),
    }


def _control(steps: Steps, known: np.ndarray) -> tuple[Scored, float]:
    """Score the control on the `known` audit rows. Also give its temperature, which the student's rows set."""
    supervision = steps.supervision
    judged = supervision.roles.tuning[judged_rows(supervision)]
    logits = steps.trained.control.logits(
        steps.learner.embed(supervision.rows.texts_at(judged) + steps.audit.rows.texts)
    )
    targets = supervision.targets(judged)
    temperature = fit_temperature(logits[: len(judged)], targets.mean, targets.link)
    probabilities = steps.model.task.probabilities(logits, temperature)
    task = steps.model.task.fitted(probabilities[: len(judged)], targets.mean)
    return task.scored(probabilities[len(judged) :][known], steps.audited.truth[known]), temperature


def _epistemic(opinions: Opinions, outputs: Outputs) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Give the teacher's, the student's, and the student's whole entropy, on the audit rows where all are known."""
    taught = np.flatnonzero(opinions.answered)
    if "epistemic" not in outputs or not len(taught):
        return None
    teacher = opinions[taught].epistemic()
    known = taught[np.isfinite(teacher)]
    teacher = teacher[np.isfinite(teacher)]
    student = outputs["epistemic"][known]
    if min(len(set(teacher)), len(set(student))) < FEWEST_RANKS:
        return None
    return teacher, student, student + outputs["aleatoric"][known]


def _agreement(teacher: np.ndarray, student: np.ndarray, entropy: np.ndarray) -> Figures:
    return {
        "rows": len(teacher),
        "spearman": float(spearmanr(teacher, student).statistic),
        "spearman_of_entropy": float(spearmanr(teacher, entropy).statistic),
        "teacher_mean": float(teacher.mean()),
        "student_mean": float(student.mean()),
    }


def _speed(teacher_seconds: float, student: Pass) -> Figures:
    teacher = 1 / teacher_seconds if teacher_seconds else None
    return {
        "student_rows_per_second": student.rows_per_second,
        "teacher_rows_per_second": teacher,
        "speed_up": student.rows_per_second / teacher if teacher else None,
    }


def _budgets(model: StagedModel, audited: Audited) -> dict[str, Figures]:
    """Give the figures of each way to run a model that has budgets."""
    budgets = {stage.name: stage.budget for stage in model.stages}
    if len(budgets) == 1 and budgets[model.whole_route] is None:
        return {}
    known = audited.truth != NO_LABEL
    whole = audited.passes[model.whole_route].outputs["probabilities"].astype(float)

    result = {}
    for name, policy in audited.policies.items():
        run = audited.passes[name]
        probabilities = run.outputs["probabilities"].astype(float)
        result[name] = overall(model.task.scored(probabilities[known], audited.truth[known])) | {
            "budgets": [budgets[stage] for stage in policy.route.stages],
            "tested_at": 1 - audited.risks[name],
            "rerun": float((run.outputs["stop"] > 0).mean()),
            "leaving": {
                stage: float((run.outputs["stop"] == place).mean()) for place, stage in enumerate(policy.route.stages)
            },
            "milliseconds": 1000 / run.rows_per_second,
            "megabytes": run.megabytes,
            "kl": _divergence(model.task, whole, probabilities),
            "certified": policy.certificate.certified,
            "coverage": policy.certificate.coverage,
        }
    return result


def _divergence(task: Task, whole: np.ndarray, other: np.ndarray) -> float:
    if task.labels.several:  # Each label is a distribution of its own, over holding and not holding.
        whole, other = (np.hstack([each, 1 - each]) for each in (whole, other))
    return float(rel_entr(whole, other.clip(min=SMALLEST_PROBABILITY)).sum(1).mean().clip(min=0))


def _int8(steps: Steps, after: Pass) -> Figures | None:
    before = steps.model.run_in_float(steps.audit.rows.texts)
    if before is None:
        return None
    task = steps.model.task
    truth = steps.audited.truth
    known = truth != NO_LABEL
    in_float = task.probabilities(before.outputs["logits"], steps.tuning.temperature)
    scores = {"float32": in_float, "int8": after.outputs["probabilities"]}
    result: Figures = {"changed_predictions": float(task.loss(scores["int8"], task.decide(scores["float32"])).mean())}
    for name, run in (("float32", before), ("int8", after)):
        result[name] = {
            "accuracy": float(1 - task.loss(scores[name], truth)[known].mean()),
            "rows_per_second": run.rows_per_second,
            "megabytes": run.megabytes,
        }
    return result


def _uncertain(task: Task, audit: Rows, outputs: Outputs) -> list[Figures]:
    """List them without their labels. Correcting only the labels that a model doubts would flatter its certificate."""
    which = np.argsort(task.confidence(outputs["probabilities"]))[:UNCERTAIN_ROWS]
    parts = ("aleatoric", "epistemic", "novelty")
    return [
        listed | {name: outputs[name][row] if name in outputs else None for name in parts}
        for row, listed in zip(which, _listed(task, audit[which], outputs["probabilities"][which]), strict=True)
    ]


def _doubtful(steps: Steps) -> list[Figures]:
    task = steps.model.task
    supervision = steps.supervision
    tuning = steps.tuning.outputs[steps.model.whole_route]["probabilities"][: len(supervision.roles.tuning)]
    errors = find_label_errors(task, supervision, tuning, steps.learner.embed)

    rows = supervision.rows[errors.rows[:DOUBTFUL_ROWS]]
    return [
        listed | {"truth": task.labels.shown(truth)}
        for truth, listed in zip(rows.truth, _listed(task, rows, errors.probabilities[:DOUBTFUL_ROWS]), strict=True)
    ]


def _listed(task: Task, rows: Rows, probabilities: np.ndarray) -> list[dict[str, Any]]:
    columns = zip(rows.positions, rows.texts, task.decide(probabilities), task.confidence(probabilities), strict=True)
    return [
        {"row": int(position), "text": text, "prediction": task.labels.shown(decision), "confidence": confidence}
        for position, text, decision, confidence in columns
    ]
