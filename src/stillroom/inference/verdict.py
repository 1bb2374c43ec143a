"""The certificate and its caveats, in plain sentences."""

from collections.abc import Sequence

from stillroom.core.progress import counted
from stillroom.trust.certificate import Certificate


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def promise(certificate: Certificate) -> str:
    """Give the headline."""
    answers = f"answers {certificate.answered / certificate.rows:.0%} of your rows"
    limit = percent(certificate.max_error)
    fault = "wrong" if certificate.against == "labels" else "differing from the teacher's answer"
    if certificate.certified:
        return f"It {answers}, with at most {limit} of those {fault}, and sets the rest aside."
    if not certificate.representative:
        rows = "labelled rows" if certificate.against == "labels" else "rows with votes"
        return (
            f"Uncertified: the {rows} are clearly unlike the others, so they are no random sample, and nothing is"
            " promised about the table."
        )
    return (
        f"Uncertified: it {answers} and sets the rest aside, but {counted(certificate.rows, 'held-out row')} cannot"
        f" show that at most {limit} of its answers are {fault} ({certificate.errors:,} of {certificate.answered:,}"
        " were)."
    )


def conditions(certificate: Certificate, from_votes: bool, clustered: bool) -> str:
    """Give what follows the headline of a certified model."""
    holds = f"holds with {percent(certificate.confidence)} confidence"
    sample = "are a random sample and new rows resemble them."
    if clustered:
        sample += " They stand together in the table, so they are a random sample only if its order is random."

    if certificate.against == "labels":
        return f"That {holds}, if the labelled rows {sample}"
    if from_votes:
        return f"That is agreement with the most voted label. It {holds}, if the rows with votes {sample}"
    return (
        f"That is agreement with the teacher, not accuracy. It {holds} if new rows resemble the table's, and says"
        " nothing of how often the teacher is wrong."
    )


def refusals(certificate: Certificate) -> list[str]:
    """Give a sentence on the audit rows that the teacher did not answer, if there are any."""
    if not certificate.refused:
        return []
    return [
        f"The teacher gave no answer for {certificate.refused:,} of the {counted(certificate.rows, 'held-out row')}."
        " Each of those that the student answers counts against the certificate, and the other figures leave them out."
    ]


def naming(opening: str, phrases: Sequence[str], most: int = 3) -> list[str]:
    """One sentence that lists the first few `phrases`, or none if there are none."""
    more = f", and {len(phrases) - most} more" if len(phrases) > most else ""
    return [f"{opening} {', '.join(phrases[:most])}{more}."] if phrases else []
