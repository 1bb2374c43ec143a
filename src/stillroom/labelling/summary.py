"""Two of the three things that a reader wants to know first: whether the model can be used, and how often it errs."""

from dataclasses import dataclass

import numpy as np

from stillroom.core.progress import counted
from stillroom.data.task import Task
from stillroom.inference.assessment import Figures, per_class, weak_spots
from stillroom.inference.policy import Policy
from stillroom.inference.verdict import MISMATCH, conditions, naming, percent, promise, refusals
from stillroom.inference.weakness import Weakness, weakest_label
from stillroom.labelling.rows import UNASKED, ScoredRows
from stillroom.trust.bounds import highest_loss
from stillroom.trust.certificate import Certificate, Claim
from stillroom.trust.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class Summary:
    usable: str
    """The short answer to whether the model can be used."""
    verdict: list[str]
    """The promise, its conditions and its caveats."""
    errors: list[str]
    classes: dict[str, Figures]
    complete: bool
    """Whether every row of the sample was asked about. If not, the figures of rows that are set aside mean nothing."""
    weakness: Weakness | None

    def figures(self) -> Figures:
        """Give all but the examples, which are rows of the user's."""
        weakest = self.weakness.label if self.weakness else None
        return {"usable": self.usable, "verdict": self.verdict, "errors": self.errors, "weakest_label": weakest}


def summarise(
    task: Task,
    name: str,
    policy: Policy,
    rows: ScoredRows,
    risk: float,
    from_votes: bool = False,
    clustered: bool = False,
) -> Summary:
    """Describe the policy `name`, which was tested on `rows` at `risk`."""
    certificate = policy.certificate
    evidence = rows.evidence(task, name, certificate.goal)
    known = np.flatnonzero(rows.truth >= 0)
    scored = task.scored(rows.outputs[name]["probabilities"][known], rows.truth[known])
    answered = evidence.answered(policy.rule)[known]
    classes = per_class(scored, answered, task.labels.values)
    complete = not (rows.truth == UNASKED).any()

    verdict = [promise(certificate)]
    if certificate.certified:
        verdict.append(conditions(certificate, from_votes, clustered))
    verdict += refusals(certificate)
    verdict += naming("Do not rely on it for", weak_spots(classes, certificate.goal.tolerated_error))
    absent = [f'"{label}"' for label, tally in classes.items() if not tally["support"]]
    verdict += naming("Nothing is known of its skill on labels that no tested row has:", absent)
    if not policy.candidate_threshold:
        verdict.append("With so few held-out rows, every label is a candidate.")

    errors = _errors(policy, evidence, risk, from_votes)
    if complete and len(scored):
        right = "is right on" if certificate.against == "labels" else "agrees on"
        scope = " of those that have an answer to compare with" if certificate.refused else ""
        finding = f"it {right} {1 - scored.wrong.mean():.0%}{scope}"
        if task.labels.several:
            finding = "its micro F1 is {micro_f1:.2f} and its macro F1 {macro_f1:.2f}".format(**scored.f1_scores())
        errors.append(f"If it sets no row aside, {finding}.")
    weakness = weakest_label(scored, answered, [rows.texts[row] for row in known], task.labels.values)
    return Summary(
        usable=_usable(certificate),
        verdict=verdict,
        errors=errors,
        classes=classes,
        complete=complete,
        weakness=weakness,
    )


def _usable(certificate: Certificate) -> str:
    if not certificate.certified:
        return "Not yet."
    if certificate.goal.is_agreement:
        return "Yes, in front of your LLM."
    if certificate.against == "teacher":
        return "Only to imitate its teacher."
    if certificate.max_error is None:
        return "Yes, for the labels that its certificate names."
    return "Yes, for the rows that it answers."


def _errors(policy: Policy, evidence: Evidence, risk: float, from_votes: bool) -> list[str]:
    certificate = policy.certificate
    answered, errors = evidence.tally(policy.rule)
    if not certificate.answered:
        return ["It answered none of the held-out rows."]
    answers = f"its {counted(answered, 'answer')} on held-out rows"
    if certificate.goal.is_agreement:
        errors = round(certificate.claims[0].loss)
        share = f"{errors / certificate.rows:.1%}"
        rows = counted(certificate.rows, "held-out row")
        differing = f"The final answer differed from your LLM's on {errors:,} of {rows} ({share})."
        return [differing, *([] if certificate.certified else _shortfall(certificate.claims[0], evidence, risk))]
    if certificate.against == "teacher":
        teacher = "the most voted label" if from_votes else "the teacher's"
        differ = int(evidence.observed(policy.rule).lost.sum())
        return [
            "That is not known yet: no true label has checked it.",
            f"Of {answers}, {differ:,} differ from {teacher}.",
        ]

    sentences = []
    if answered == certificate.answered:  # A claim about precision alone leaves other answers without a label.
        if certificate.several_labels:
            sentences.append(f"In {answers}, the {MISMATCH} was {errors / answered:.1%}.")
        else:
            sentences.append(f"{errors:,} of {answers} {_were(errors)} wrong ({errors / answered:.1%}).")
    for claim in certificate.claims:
        if claim.label is not None:
            sentences.append(_about_a_label(claim, policy, evidence))
        if not certificate.certified and certificate.representative:
            sentences += _shortfall(claim, evidence, risk)
    if not certificate.certified and all(_within(claim, evidence, risk) for claim in certificate.claims):
        sentences.append("That is no pass: the planned test failed, and this threshold was chosen afterwards.")
    return sentences


def _about_a_label(claim: Claim, policy: Policy, evidence: Evidence) -> str:
    errors = round(claim.loss)
    if claim.measure == "precision":
        return (
            f'It gave "{claim.label}" to {counted(claim.rows, "row")}, and {errors:,} of those {_were(errors)} wrong.'
        )
    set_aside = int((evidence.observed(policy.rule, claim).counted & ~evidence.answered(policy.rule)).sum())
    return (
        f'Of {counted(claim.rows, "row")} that truly are "{claim.label}", {errors:,} did not get it, and'
        f" {set_aside:,} {_were(set_aside)} set aside. Those count as found, so somebody must look at them."
    )


def _shortfall(claim: Claim, evidence: Evidence, risk: float) -> list[str]:
    """Say why a count that looks good is no pass."""
    if _within(claim, evidence, risk):
        return []
    if claim.loss > claim.limit * claim.rows:
        return [f"That is above the limit of {percent(claim.limit)}."]
    highest = np.ceil(1000 * highest_loss(claim.loss, claim.rows, risk, evidence.is_fractional(claim))) / 1000
    return [
        f"That is no pass: with so few rows, the true share could be as high as {percent(highest)}, and the limit is"
        f" {percent(claim.limit)}."
    ]


def _within(claim: Claim, evidence: Evidence, risk: float) -> bool:
    return highest_loss(claim.loss, claim.rows, risk, evidence.is_fractional(claim)) <= claim.limit


def _were(count: float) -> str:
    return "was" if count == 1 else "were"
