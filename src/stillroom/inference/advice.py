"""What to do next for a certificate against true labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillroom.core.progress import counted
from stillroom.data.sheet import Sheet
from stillroom.data.split import labels_for
from stillroom.inference.verdict import percent
from stillroom.trust.certificate import Certificate
from stillroom.trust.estimate import Estimate
from stillroom.trust.evidence import Evidence

ROUNDED_TO = 50
NEARLY_ALL = 0.97  # Novelty sets the last few rows aside, however many labels there are.


def needs_new_sample(certificate: Certificate) -> bool:
    """Say whether the labels or votes at hand can never certify, because they are no random sample."""
    return not certificate.certified and not certificate.representative


def labels_wanted(certificate: Certificate, evidence: Evidence, labelled: int, next_risk: float) -> int | None:
    """Give about how many more labels would certify at the next look, or None if no affordable number would."""
    if certificate.against == "labels" and certificate.certified:
        return 0
    if certificate.against == "teacher":
        # Agreement flatters the model. Its own probabilities, which carry the teacher's doubt, are the better guide.
        evidence = replace(evidence, loss=np.full(len(evidence), np.nan))

    audited = certificate.rows if certificate.against == "labels" else 0
    if needs_new_sample(certificate):
        audited = labelled = 0
    needed = Estimate.of(evidence).rows_needed(certificate.max_error, next_risk, more_than=audited)
    return None if needed is None else ROUNDED_TO * max(1, math.ceil((labels_for(needed) - labelled) / ROUNDED_TO))


def advise(certificate: Certificate, wanted: int | None, sheet: Sheet | None, used: Sequence[Path]) -> list[str]:
    """Give the sentences. `used` are the annotations that this run was given."""
    new_sample = needs_new_sample(certificate)
    advice = []
    if wanted is None:
        advice.append(
            f"More labels alone are unlikely to certify {percent(certificate.max_error)} against true labels. Raise"
            " --max-error, or improve the model: more training rows, a better teacher or a larger --student."
        )
    elif wanted:
        labels = "labels on a random sample" if new_sample or certificate.against == "teacher" else "more labels"
        advice.append(f"A certificate against true labels needs about {wanted:,} {labels}.")
        if sheet is None or sheet.rows < wanted:
            advice[-1] += " A sheet cannot offer that many: add rows to the table, or raise --max-error."

    if sheet and (wanted != 0 or certificate.answered < NEARLY_ALL * certificate.rows):
        if new_sample:
            flags = f"--annotations {sheet.path} --label-column none, and no other annotations"
        else:
            flags = " ".join(f"--annotations {path}" for path in (*used, sheet.path))
        opening = "To answer more rows, fill" if wanted == 0 else "Fill"
        advice.append(f"{opening} in {sheet.path} ({counted(sheet.rows, 'row')}) and run this again with {flags}")
    return advice
