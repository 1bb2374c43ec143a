"""What a run found: `metrics.json`, and the rows that a person should look at."""

from dataclasses import asdict, dataclass

import numpy as np
from scipy.special import rel_entr, softmax
from scipy.stats import spearmanr

from stillroom.core.metrics import SMALLEST_PROBABILITY, Scored
from stillroom.core.progress import counted, notice
from stillroom.data.sheet import Sheet
from stillroom.data.split import Roles
from stillroom.distillation.finishing import Pass, calibration_rows
from stillroom.distillation.lesson import Lesson, targets_for
from stillroom.distillation.shipping import Shipped
from stillroom.inference.assessment import Figures, overall, per_class, weak_spots
from stillroom.inference.verdict import conditions, naming, percent, promise
from stillroom.students.control import Probe, cross_validated_predictions
from stillroom.students.learners.base import Learner, Trained
from stillroom.trust.calibration import fit_temperature
from stillroom.trust.conformal import candidate_mask
from stillroom.trust.rule import Certificate

LISTED_ROWS = 15
FEWEST_RANKS = 5
DOUBTFUL_BELOW = 0.2
NEARLY_ALL = 0.97  # Novelty sets the last few rows aside, however many labels there are.


@dataclass(frozen=True)
class Findings:
    metrics: Figures
    """Holds no row of the table."""
    scored: dict[str, Scored]
    uncertain: list[Figures]
    doubtful: list[Figures]
    disagreement: tuple[np.ndarray, np.ndarray] | None
    """The teacher's epistemic uncertainty and the student's, on held-out rows."""
    probe: Probe
    """The control, before its calibration."""


def gather(
    learner: Learner,
    lesson: Lesson,
    trained: Trained,
    shipped: Shipped,
    advice: list[str],
    sheet: Sheet | None,
) -> Findings:
    manifest, outputs, labels = shipped.manifest, shipped.final.outputs, learner.rows.labels.values
    roles, student = lesson.roles, Scored.of(outputs["probabilities"], shipped.truth)
    answered = manifest.rule.answers(student.confidence, outputs["novelty"])
    classes = per_class(student, answered, labels)

    control, control_temperature = _control(learner, lesson, roles, trained)
    scored = {"student": student, "control": Scored.of(control, shipped.truth)}
    if roles.against_labels and (taught := lesson.answered(roles.certifying)).any():
        scored["teacher"] = Scored.of(lesson.on(roles.certifying[taught]).mean(), shipped.truth[taught])

    certificate, epistemic = manifest.certificate, _epistemic(lesson, outputs)
    verdict = [promise(certificate), *([conditions(certificate)] if certificate.certified else [])]
    if roles.against_labels and not shipped.representative:
        verdict.append(
            "But the labelled rows are clearly unlike the others, so this says little about the whole table. Label a"
            " random sample, such as to_label.xlsx, and rerun with it as --annotations and with --label-column none."
        )
    verdict += naming("Do not rely on it for", weak_spots(classes, certificate.max_error))
    absent = [f'"{label}"' for label, tally in classes.items() if not tally["support"]]
    verdict += naming("Nothing is known of its skill on labels that no held-out row has:", absent)
    verdict += [] if manifest.candidate_threshold else ["With so few held-out rows, every label is a candidate."]
    verdict += [lesson.finding.message] if lesson.finding else []

    metrics = {
        "verdict": verdict,
        "advice": advice,
        "sheet": sheet and {"file": sheet.path.name, "rows": sheet.rows, "sha256": sheet.digest},
        "certificate": asdict(certificate),
        "rule": asdict(manifest.rule),
        "rows": {role: len(getattr(roles, role)) for role in ("training", "tuning", "certifying")}
        | {"distinct": len(learner.rows), "labelled": int(learner.rows.labelled.sum()), "taught": len(lesson.rows)}
        | {"further": len(lesson.further_texts)},
        "teaching": {"kind": lesson.kind, "reason": lesson.reason},
        "student": overall(student, answered) | {"per_class": classes, "temperature": shipped.temperature},
        "control": overall(scored["control"]) | {"temperature": control_temperature},
        "teacher": overall(scored["teacher"]) if "teacher" in scored else None,
        "candidates_per_row": float(
            candidate_mask(outputs["probabilities"], manifest.candidate_threshold).sum(1).mean()
        ),
        "epistemic": epistemic and _agreement(*epistemic),
        "prompts": {str(prompt): weight for prompt, weight in lesson.prompts.items()},
        "prompts_per_row": lesson.per_row,
        "speed": _speed(lesson, shipped.final),
        "budgets": _budgets(shipped),
        "int8": _int8(shipped.before_int8, shipped.final, shipped.truth) if shipped.before_int8 else None,
        "training": {
            "steps": trained.history.step,
            "kept_step": trained.history.best[0],
            "checks": trained.history.checks,
        },
    }
    uncertain, doubtful = _uncertain(learner, roles, shipped), _doubtful(learner, lesson, roles, shipped)
    return Findings(metrics, scored, uncertain, doubtful, epistemic and epistemic[:2], trained.control)


def advise(certificate: Certificate, wanted: int | None, sheet: Sheet | None, used: tuple[object, ...]) -> list[str]:
    """What to do next. `used` are the annotations that this run was given."""
    advice = []
    if wanted is None:
        advice.append(
            f"More labels alone are unlikely to certify {percent(certificate.max_error)} against true labels. Raise"
            " --max-error, or improve the model: more training rows, a better teacher or a larger --student."
        )
    elif wanted:
        more = "labels" if certificate.against == "teacher" else "more labels"
        advice.append(f"A certificate against true labels needs about {wanted:,} {more}.")
        if sheet is None or sheet.rows < wanted:
            advice[-1] += " A sheet cannot offer that many: add rows to the table, or raise --max-error."
    if sheet and (wanted != 0 or certificate.answered < NEARLY_ALL * certificate.rows):
        flags = " ".join(f"--annotations {path}" for path in (*used, sheet.path))
        opening = "To answer more rows, fill" if wanted == 0 else "Fill"
        advice.append(f"{opening} in {sheet.path} ({counted(sheet.rows, 'row')}) and run this again with {flags}")
    return advice


def _control(learner: Learner, lesson: Lesson, roles: Roles, trained: Trained) -> tuple[np.ndarray, float]:
    """The control's probabilities on the certifying rows, calibrated on the same rows as the student's."""
    judged = roles.tuning[calibration_rows(roles, learner.rows.labelled)]
    targets = targets_for(judged, learner.rows, lesson).mean
    tuning, certifying = (
        trained.control.logits(learner.embed(learner.rows.texts_at(which))) for which in (judged, roles.certifying)
    )
    temperature = fit_temperature(tuning, targets)
    return softmax(certifying / temperature, axis=1), temperature


def _epistemic(lesson: Lesson, outputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The teacher's, the student's, and the student's whole entropy, on the certifying rows where all are known."""
    taught = np.flatnonzero(lesson.answered(lesson.roles.certifying))
    if "epistemic" not in outputs or not len(taught):
        return None
    teacher = lesson.on(lesson.roles.certifying[taught]).epistemic()
    known = taught[np.isfinite(teacher)]
    teacher, student = teacher[np.isfinite(teacher)], outputs["epistemic"][known]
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


def _speed(lesson: Lesson, final: Pass) -> Figures:
    teacher = 1 / lesson.seconds_per_row if lesson.seconds_per_row else None
    return {
        "student_rows_per_second": final.rows_per_second,
        "teacher_rows_per_second": teacher,
        "speed_up": final.rows_per_second / teacher if teacher else None,
    }


def _budgets(shipped: Shipped) -> dict[str, Figures]:
    """Each way to run an elastic model, on the certifying rows."""
    full, result = shipped.final.outputs["probabilities"].astype(float), {}
    for name, offer in shipped.manifest.offers.items():
        run, certificate = shipped.passes[name], offer.certificate
        probabilities = run.outputs["probabilities"].astype(float)
        result[name] = overall(Scored.of(probabilities, shipped.truth)) | {
            "budgets": offer.budgets,
            "tested_at": shipped.level,
            "rerun": float(run.outputs["rerun"].mean()) if "rerun" in run.outputs else 0.0,
            "milliseconds": 1000 / run.rows_per_second,
            "megabytes": run.megabytes,
            "kl": float(rel_entr(full, probabilities.clip(min=SMALLEST_PROBABILITY)).sum(1).mean().clip(min=0)),
            "certified": certificate.certified,
            "coverage": certificate.answered / certificate.rows,
        }
    return result


def _int8(before: Pass, after: Pass, truth: np.ndarray) -> Figures:
    old, new = before.outputs["logits"].argmax(1), after.outputs["probabilities"].argmax(1)
    return {"changed_predictions": float((old != new).mean())} | {
        name: {
            "accuracy": float((said == truth).mean()),
            "rows_per_second": run.rows_per_second,
            "megabytes": run.megabytes,
        }
        for name, said, run in (("float32", old, before), ("int8", new, after))
    }


def _uncertain(learner: Learner, roles: Roles, shipped: Shipped) -> list[Figures]:
    """Without their labels, which are not to be corrected for the reason given at `_doubtful`."""
    rows, outputs = learner.rows, shipped.final.outputs
    return [
        {
            "row": int(rows.positions[roles.certifying[i]]),
            "text": rows.texts[roles.certifying[i]],
            "prediction": rows.labels.values[outputs["probabilities"][i].argmax()],
            "confidence": outputs["probabilities"][i].max(),
        }
        | {name: outputs[name][i] if name in outputs else None for name in ("aleatoric", "epistemic", "novelty")}
        for i in np.argsort(outputs["probabilities"].max(1))[:LISTED_ROWS]
    ]


def _doubtful(learner: Learner, lesson: Lesson, roles: Roles, shipped: Shipped) -> list[Figures]:
    """Labels that models which never saw them find unlikely.

    Certifying rows are left out: correcting only the labels that a model disputes would flatter its certificate.
    """
    rows = learner.rows
    which, probabilities = roles.tuning, shipped.tuning_probabilities
    independent = lesson.kind == "prompts"  # The other teachers have seen the labels, or are their source.
    training = roles.training if independent else roles.training[rows.labelled[roles.training]]
    if rows.labelled[training].any() and len(training) > 1:
        notice("Looking for labels that may be wrong.")
        targets = targets_for(training, rows, lesson)
        logits = cross_validated_predictions(learner.embed(rows.texts_at(training)), targets)
        unseen = softmax(logits / fit_temperature(logits, targets.mean), axis=1)
        which, probabilities = np.r_[which, training], np.vstack([probabilities, unseen])

    which, probabilities = which[rows.labelled[which]], probabilities[rows.labelled[which]]
    if independent and (taught := lesson.answered(which)).any():
        probabilities[taught] = (probabilities[taught] + lesson.on(which[taught]).mean()) / 2
    given = probabilities[np.arange(len(which)), rows.truth[which]]
    margin = probabilities.max(1, initial=0) - given
    return [
        {
            "row": int(rows.positions[which[i]]),
            "text": rows.texts[which[i]],
            "truth": rows.labels.values[rows.truth[which[i]]],
            "prediction": rows.labels.values[probabilities[i].argmax()],
            "confidence": probabilities[i].max(),
        }
        for i in np.argsort(-margin)[: 2 * LISTED_ROWS]
        if given[i] < DOUBTFUL_BELOW and probabilities[i].max() > 0.5
    ]
