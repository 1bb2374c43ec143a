"""The certificate and its caveats, in plain sentences."""

from collections.abc import Sequence

from stillroom.core.progress import counted
from stillroom.trust.rule import Certificate


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def promise(certificate: Certificate) -> str:
    share = certificate.answered / certificate.rows
    limit = percent(certificate.max_error)
    fault = "wrong" if certificate.against == "labels" else "differing from the teacher's answer"
    if not certificate.certified:
        return (
            f"Uncertified: it answers {share:.0%} of your rows and sets the rest aside, but"
            f" {counted(certificate.rows, 'held-out row')} cannot show that at most {limit} of its answers are {fault}"
            f" ({certificate.errors:,} of {certificate.answered:,} were)."
        )
    return f"It answers {share:.0%} of your rows, with at most {limit} of those {fault}, and sets the rest aside."


def conditions(certificate: Certificate) -> str:
    if certificate.against == "teacher":
        return (
            f"That is agreement with the teacher, not accuracy. It holds with {percent(certificate.confidence)}"
            " confidence if new rows resemble the table's, and says nothing of how often the teacher is wrong."
        )
    return (
        f"That holds with {percent(certificate.confidence)} confidence, if the labelled rows are a random sample and"
        " new rows resemble them."
    )


def naming(opening: str, phrases: Sequence[str], most: int = 3) -> list[str]:
    """One sentence that lists the first few `phrases`, or none if there are none."""
    more = f", and {len(phrases) - most} more" if len(phrases) > most else ""
    return [f"{opening} {', '.join(phrases[:most])}{more}."] if phrases else []
