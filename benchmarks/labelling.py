"""The labelling loop, simulated: what its first 300 labels certify, and how often any of its certificates is false.

    python benchmarks/labelling.py [--runs 1000] [--tuning-labels] MODEL TABLE
    python benchmarks/labelling.py [--runs 1000] --just-over

The model's predictions on TABLE (columns text,label) are the population, so the truth of any certificate is known. The
model must not have trained on them. Each run draws a pool and tuning rows from them, and goes through the page's own
steps: it asks for the labels that the loop wants, makes a look, and goes on after a failure, for up to four looks.

With --just-over the population is made up so that every certificate is false, and is as likely as a false one can be.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl

import stillroom as sr
from stillroom.core.labels import declared_labels
from stillroom.data.task import Task
from stillroom.labelling.loop import FIRST_LABELS, Loop
from stillroom.labelling.rows import UNASKED, KeptRows, ScoredRows
from stillroom.trust.goal import Goal, Requirement
from stillroom.trust.ledger import Ledger

POLICY = "full"
POOL_ROWS = 1000
TUNING_ROWS = 400
LOOKS = 4
LIMIT = 0.05
JUST_OVER = 0.0501
MADE_UP_ROWS = 20_000


@dataclass(frozen=True)
class Population:
    task: Task
    rows: ScoredRows

    @classmethod
    def of(cls, labels, probabilities, novelty, truth):
        cells = pl.DataFrame({"text": np.arange(len(truth)).astype(str)})
        outputs = {POLICY: {"probabilities": probabilities, "novelty": novelty}}
        return cls(Task(declared_labels(labels)), ScoredRows(cells, truth, outputs))

    def draw(self, rows, random):
        return self.rows[random.integers(len(self.rows), size=rows)]

    def judge(self, rule, goal):
        """Give the share of the rows that a rule answers, and whether it breaks a requirement."""
        evidence = self.rows.evidence(self.task, POLICY, goal)
        tallies = [(*evidence.tally(rule, each), each.limit) for each in goal.requirements]
        return evidence.answered(rule).mean(), any(errors > limit * rows for rows, errors, limit in tallies)


def predicted(model, path):
    classifier = sr.Classifier.from_pretrained(model)
    table = pl.read_csv(path, infer_schema=False)
    predictions = classifier.predict(table["text"].to_list(), probabilities=True)
    probabilities = predictions.select(f"p_{label}" for label in classifier.labels).to_numpy()
    truth = np.array([classifier.labels.index(label) for label in table["label"]])
    return Population.of(classifier.labels, probabilities, predictions["novelty"].to_numpy(), truth)


def just_over():
    """The model is equally sure of every row, and its error, precision and recall all just miss their limits."""
    truth = np.arange(MADE_UP_ROWS) % 2
    decisions = np.where(np.arange(MADE_UP_ROWS) < round(JUST_OVER * MADE_UP_ROWS), 1 - truth, truth)
    probabilities = np.where(np.eye(2)[decisions], 0.99, 0.01)
    return Population.of(["no", "yes"], probabilities, np.zeros(MADE_UP_ROWS), truth)


def goals(population):
    """Give a goal for each kind of claim. Those about one label are about the commonest."""
    label = population.task.labels.values[np.bincount(population.rows.truth).argmax()]
    each = {
        "error": Requirement(measure="error", limit=LIMIT),
        "recall": Requirement(measure="recall", label=label, limit=LIMIT),
        "precision": Requirement(measure="precision", label=label, limit=LIMIT),
    }
    return {name: Goal((one,)) for name, one in each.items()} | {"all three": Goal(tuple(each.values()))}


def one_loop(population, goal, random, tuning_labels=False):
    """Give the rule of each look, or None where it failed. The first look has exactly 300 labels."""
    pool = population.draw(POOL_ROWS, random)
    tuning = population.draw(TUNING_ROWS, random)
    truth = np.full(POOL_ROWS, UNASKED)
    nothing = pool[np.arange(0)]
    kept = KeptRows(
        source="",
        pool=pool.with_truth(truth.copy()),
        audit=nothing,
        tuning=tuning if tuning_labels else tuning.with_truth(np.full(TUNING_ROWS, UNASKED)),
        picks=nothing,
    )
    loop = Loop(population.task, kept, goal, POLICY)

    rules = []
    ledger = Ledger()
    count = FIRST_LABELS
    while count and len(rules) < LOOKS:
        asked = loop.open_rows(truth)[:count]
        truth[asked] = pool.truth[asked]
        tested = loop.look(loop.sample(truth), ledger)
        ledger = tested.ledger
        if tested.certificates[POLICY].certified:
            return [*rules, tested.rules[POLICY]]
        rules.append(None)
        count = loop.need(truth, truth, ledger).next_look
    return rules


def simulate(population, goal, runs, tuning_labels=False):
    outcomes = []
    for number in range(runs):
        rules = one_loop(population, goal, np.random.default_rng([0, number]), tuning_labels)
        coverage, false = population.judge(rules[-1], goal) if rules[-1] else (0, False)
        at_once = rules[0] is not None
        outcomes.append((at_once, at_once * coverage, rules[-1] is not None, coverage, false))
    names = ("certified at once", "answered at once", "certified in the end", "answered in the end", "false")
    return dict(zip(names, np.mean(outcomes, axis=0), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("table", nargs="?")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--just-over", action="store_true")
    parser.add_argument("--tuning-labels", action="store_true", help="for a model that was tuned on true labels")
    arguments = parser.parse_args()

    population = just_over() if arguments.just_over else predicted(arguments.model, arguments.table)
    for name, goal in goals(population).items():
        shares = simulate(population, goal, arguments.runs, arguments.tuning_labels)
        print(f"{name}: {', '.join(f'{key} {share:.3f}' for key, share in shares.items())}", flush=True)


if __name__ == "__main__":
    main()
