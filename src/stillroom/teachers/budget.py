"""How many texts a teacher can afford, and how they are shared between the table and further texts."""

import numpy as np

from stillroom.data.rows import Rows
from stillroom.data.split import AUDIT_SHARE
from stillroom.modeling.devices import Hardware

# The budget counts operations and not seconds, so that a rerun chooses the same rows and finds them in the cache.
CPU_FLOPS = 6.4e13
GPU_FLOPS = 1e16
ROW_RANGE = (500, 20_000)
TYPICAL_TEXTS = 200

# The budget's divisors: the audit gets a third of the rows, and further texts get at least a quarter.
AUDIT_DIVISOR = 3
TRANSFER_DIVISOR = 4


def affordable(hardware: Hardware, flops_each: float) -> float:
    """Give the number of answers that the budget pays for."""
    return (CPU_FLOPS if hardware.is_cpu else GPU_FLOPS) / flops_each


def usual_rows(affordable_rows: float) -> int:
    return int(np.clip(affordable_rows, *ROW_RANGE))


def typical_texts(development: Rows) -> list[str]:
    """Give texts to measure a cost on. No label ever moves them to the audit, so labelling leaves the budget alone."""
    return development.texts_at(np.flatnonzero(development.draws >= AUDIT_SHARE)[:TYPICAL_TEXTS]) or development.texts


def transfer_texts(development: Rows, count: int, own: int) -> list[str]:
    """Give the further texts to answer: what the table's `own` rows leave of `count`, and at least a quarter of it."""
    return list(development.transfer[: max(count - own, count // TRANSFER_DIVISOR)])
