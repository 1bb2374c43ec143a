"""How often a certificate of agreement is false, and how the audit behaves on simulated streams.

python benchmarks/agreement.py
"""

import numpy as np

from stillroom.trust.certification import Candidate, Sampling, certify
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger
from stillroom.trust.watch import ODDS_MULTIPLES, RISK, Watch

LIMIT = 0.05
FALLEN = 0.2
ROWS_TO_NOTICE = 300
TUNING_ROWS = 200
AUDIT_ROWS = 900
ERROR_OF_ANY_ANSWER = 0.1  # The model's confidence says nothing, so the limit is crossed slowly, at half of the rows.


def certificates(runs):
    """Give how many runs were certified, and how many falsely."""

    def draw(rows, random):
        return Evidence(random.uniform(0.9, 1, rows), np.zeros(rows), 1.0 * (random.random(rows) < ERROR_OF_ANY_ANSWER))

    certified = false = 0
    for number in range(runs):
        random = np.random.default_rng([0, number])
        candidate = Candidate(draw(TUNING_ROWS, random), draw(AUDIT_ROWS, random))
        tested = certify({"": candidate}, Sampling(against="teacher"), Ledger(), Goal.of_agreement())
        local = min((1 - tested.rules[""].min_confidence) / 0.1, 1)
        certified += tested.certificates[""].certified
        false += tested.certificates[""].certified and local * ERROR_OF_ANY_ANSWER > LIMIT
    return certified, false


def first_alarm(losses):
    """Give the number of rows after which the watch alarms, or 0."""
    watch = Watch(LIMIT)
    for lost in losses:
        watch.add(bool(lost))
        if watch.alarmed:
            return watch.rows
    return 0


def first_alarms(losses):
    """Give that for each of many streams at once, from `[streams, rows]` or from an iterator over the rows."""
    multiples = np.array(ODDS_MULTIPLES)[:, None]
    ratios = alarms = 0
    for row, lost in enumerate(losses.T if isinstance(losses, np.ndarray) else losses, start=1):
        beyond = 1 / np.log2(row + 2)
        ratios = (ratios + 1 / np.log2(row + 1) - beyond) * np.where(lost, multiples, 1) / (1 + (multiples - 1) * LIMIT)
        alarms = np.where((alarms == 0) & (ratios.mean(0) + beyond >= 1 / RISK), row, alarms)
    return alarms


def streams_at(rates, streams):
    random = np.random.default_rng(0)
    return (random.random(streams) < rate for rate in rates)


def false_alarms(streams, rows):
    return int((first_alarms(streams_at([LIMIT] * rows, streams)) > 0).sum())


def falls_caught(streams, steady_rows):
    """Give the share that alarm in time, of the streams that had not alarmed before the fall."""
    alarms = first_alarms(streams_at([LIMIT] * steady_rows + [FALLEN] * ROWS_TO_NOTICE, streams))
    return (alarms > steady_rows).sum() / ((alarms == 0) | (alarms > steady_rows)).sum()


def main():
    print("Of 1,000 runs, {} were certified, {} falsely.".format(*certificates(1000)))
    print(f"Of 1,000 streams of 200,000 rows at exactly 95%, {false_alarms(1000, 200_000)} raised an alarm.")
    for steady_rows in (0, 1000, 200_000):
        print(
            f"A fall to 80% after {steady_rows:,} rows is caught within 300 in {falls_caught(1000, steady_rows):.1%}."
        )


if __name__ == "__main__":
    main()
