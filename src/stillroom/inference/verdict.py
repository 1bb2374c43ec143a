"""The certificate and its caveats, in plain sentences."""

from collections.abc import Sequence

from stillroom.core.progress import counted
from stillroom.trust.certificate import Against, Certificate
from stillroom.trust.goal import Requirement

MISMATCH = "mean share of wrong or missing labels (1 − Jaccard)"


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def promise(certificate: Certificate) -> str:
    """Give the headline."""
    answers = f"answers {certificate.coverage:.0%} of your rows"
    if certificate.certified and certificate.goal.is_agreement:
        first, *others = (
            stated(claim, certificate.against, certificate.several_labels) for claim in certificate.claims
        )
        return " ".join([f"It {answers} locally, and {first}.", *map(_sentence, others)])
    if certificate.certified:
        error = ""
        if certificate.max_error is not None and certificate.several_labels:
            error = f" with a {_mismatch(certificate.against)} of at most {percent(certificate.max_error)},"
        elif certificate.max_error is not None:
            error = f" with at most {percent(certificate.max_error)} of those {fault(certificate.against)},"
        others = [
            stated(claim, certificate.against, certificate.several_labels)
            for claim in certificate.claims
            if claim.label is not None
        ]
        headline = f"It {answers},{error} and sets the rest aside."
        return " ".join([headline, *map(_sentence, others)])

    if not certificate.representative:
        rows = "labelled rows" if certificate.against == "labels" else "rows with the teacher's answers"
        return (
            f"Uncertified: the {rows} are clearly unlike the others, so they are no random sample, and nothing is"
            " promised about the table."
        )
    claims = ", and that ".join(
        stated(claim, certificate.against, certificate.several_labels) for claim in certificate.claims
    )
    return f"Uncertified: it {answers} and sets the rest aside, but the held-out rows do not show that {claims}."


def stated(requirement: Requirement, against: Against, several_labels: bool = False) -> str:
    """Give a requirement as a clause."""
    if requirement.measure == "agreement":
        return f"the final answer equals your LLM's on at least {percent(1 - requirement.limit)} of all rows"
    if requirement.label is None and several_labels:
        return f"its answers have a {_mismatch(against)} of at most {percent(requirement.limit)}"
    if requirement.label is None:
        are_faulty = "are wrong" if against == "labels" else "differ from the teacher's"
        return f"at most {percent(requirement.limit)} of its answers {are_faulty}"
    least = f"at least {percent(1 - requirement.limit)}"
    label = f'"{requirement.label}"'
    if requirement.measure == "precision":
        return f"{least} of its {label} answers {'are right' if against == 'labels' else 'agree with the teacher'}"
    rows = f"the rows that truly are {label}" if against == "labels" else f"the rows that the teacher calls {label}"
    return f"{least} of {rows} get that label or are set aside"


def _mismatch(against: Against) -> str:
    return MISMATCH if against == "labels" else "mean share of labels unlike the teacher's (1 − Jaccard)"


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def fault(against: Against) -> str:
    return "wrong" if against == "labels" else "differing from the teacher's answer"


def conditions(certificate: Certificate, from_votes: bool, clustered: bool) -> str:
    """Give what follows the headline of a certified model."""
    holds = f"holds with {percent(certificate.confidence)} confidence"
    sample = "are a random sample and new rows resemble them."
    if clustered:
        sample += " They stand together in the table, so they are a random sample only if its order is random."

    if certificate.against == "labels":
        return f"{'That' if len(certificate.claims) == 1 else 'All of that'} {holds}, if the labelled rows {sample}"
    if certificate.goal.is_agreement:
        return (
            f"That {holds}, if the rows set aside go to your LLM, and if the rows with its answers {sample} Each"
            " distinct text counts once."
        )
    if from_votes:
        return f"That is agreement with the most voted label. It {holds}, if the rows with votes {sample}"
    return (
        f"That is agreement with the teacher, not accuracy. It {holds} if new rows resemble the table's, and says"
        " nothing of how often the teacher is wrong."
    )


def refusals(certificate: Certificate) -> list[str]:
    """Give a sentence on the audit rows that the teacher or the labeller did not answer, if there are any."""
    if not certificate.refused:
        return []
    if certificate.against == "labels":
        return [
            f"The labeller skipped, or could not tell, {counted(certificate.refused, 'row')}. Each of those that the"
            " model answers counts as wrong."
        ]
    return [
        f"The teacher gave no answer, or none that names a label, for {certificate.refused:,} of the"
        f" {counted(certificate.rows, 'held-out row')}."
        " Each of those that the student answers counts against the certificate, and the other figures leave them out."
    ]


def naming(opening: str, phrases: Sequence[str], most: int = 3) -> list[str]:
    """One sentence that lists the first few `phrases`, or none if there are none."""
    more = f", and {len(phrases) - most} more" if len(phrases) > most else ""
    return [f"{opening} {', '.join(phrases[:most])}{more}."] if phrases else []


def why_not_auto(cascade: Certificate) -> str:
    """Say why the whole model has become the default."""
    fault = f"is certified for only {cascade.coverage:.0%} of the rows" if cascade.certified else "is uncertified"
    return f"It now runs at --budget full by default. --budget auto is faster, but {fault}."
