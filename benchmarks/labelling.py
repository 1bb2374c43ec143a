"""The labelling loop, simulated: what its first 300 labels certify, and how often any of its certificates is false.

    python benchmarks/labelling.py [--runs 1000] [--claim KIND] [--tuning-labels] MODEL TABLE
    python benchmarks/labelling.py [--runs 1000] [--claim KIND] --just-over [--cascade]

The model's predictions on TABLE (columns text,label) are the population, so the truth of any certificate is known. The
model must not have trained on them. Each run draws a pool and tuning rows from them, and goes through the page's own
steps: it asks for the labels that the loop wants, makes a look, and goes on after a failure, for up to four looks.
The rows answered are those of the policy that is the default after the look. A run is false if any policy's
certificate is, at any look.

With --just-over the population is made up so that every certificate is false, and is as likely as a false one can be.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl

from stillroom.core.labels import declared_labels
from stillroom.core.tokens import tokenize
from stillroom.data.task import OneLabel, Task
from stillroom.inference.classifier import Engine
from stillroom.inference.folder import locate
from stillroom.inference.policy import default_after
from stillroom.inference.stages import Stages, along
from stillroom.labelling.loop import FIRST_LABELS, Loop
from stillroom.labelling.rows import UNASKED, KeptRows, ScoredRows
from stillroom.trust.goal import Goal, Requirement
from stillroom.trust.ledger import Ledger

POLICY = "full"
CASCADE = ("auto", "full", "0", "3", "6", "9")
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
    default: str

    @classmethod
    def of(cls, labels, probabilities, novelty, truth):
        return cls.of_policies(labels, {POLICY: {"probabilities": probabilities, "novelty": novelty}}, POLICY, truth)

    @classmethod
    def of_policies(cls, labels, outputs, default, truth):
        cells = pl.DataFrame({"text": np.arange(len(truth)).astype(str)})
        return cls(OneLabel(declared_labels(labels)), ScoredRows(cells, truth, outputs), default)

    def draw(self, rows, random):
        return self.rows[random.integers(len(self.rows), size=rows)]

    def judge(self, policy, rule, goal):
        """Give the share of the rows that a rule answers, and whether it breaks a requirement."""
        evidence = self.rows.evidence(self.task, policy, goal)
        tallies = [(*evidence.tally(rule, each), each.limit) for each in goal.requirements]
        return evidence.answered(rule).mean(), any(errors > limit * rows for rows, errors, limit in tallies)


def predicted(model, path):
    table = pl.read_csv(path, infer_schema=False)
    engine = Engine(locate(model))
    manifest = engine.manifest
    stages = Stages(engine.folder, manifest.stages, manifest.pad_id, manifest.int8)
    by_stage = stages.run_all(tokenize(engine.tokenizer, table["text"].to_list())[0])[0]

    outputs = {name: along(engine.task, policy.route, by_stage) for name, policy in manifest.policies.items()}
    truth = np.array(manifest.labels.encode(table["label"].to_list(), path))
    return Population.of_policies(manifest.labels.values, outputs, manifest.default_policy, truth)


def just_over(policies=(POLICY,)):
    """The model is equally sure of every row, and its error, precision and recall all just miss their limits.

    Each policy is wrong on other rows. The first is the default.
    """
    truth = np.arange(MADE_UP_ROWS) % 2
    errors = round(JUST_OVER * MADE_UP_ROWS)
    outputs = {}
    for place, name in enumerate(policies):
        decisions = np.where(np.arange(MADE_UP_ROWS) // errors == place, 1 - truth, truth)
        outputs[name] = {"probabilities": np.where(np.eye(2)[decisions], 0.99, 0.01), "novelty": np.zeros(MADE_UP_ROWS)}
    return Population.of_policies(["no", "yes"], outputs, policies[0], truth)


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
    """Give the rules that passed at each look, and the default policy after it. The first has exactly 300 labels."""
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
    loop = Loop(population.task, kept, goal, population.default)

    looks = []
    ledger = Ledger()
    count = FIRST_LABELS
    while count and len(looks) < LOOKS:
        asked = loop.open_rows(truth)[:count]
        truth[asked] = pool.truth[asked]
        tested = loop.look(loop.sample(truth), ledger)
        ledger = tested.ledger
        passed = {name: rule for name, rule in tested.rules.items() if tested.certificates[name].certified}
        default = default_after(population.default, tested.certificates)
        looks.append((passed, default))
        count = 0 if default in passed else loop.need(truth, truth, ledger).next_look
    return looks


def simulate(population, goal, runs, tuning_labels=False):
    outcomes = []
    for number in range(runs):
        looks = one_loop(population, goal, np.random.default_rng([0, number]), tuning_labels)
        judged = [{name: population.judge(name, rule, goal) for name, rule in passed.items()} for passed, _ in looks]
        first, last = (judged[place].get(looks[place][1], (0, False))[0] for place in (0, -1))
        false = any(broken for each in judged for _, broken in each.values())
        outcomes.append((first > 0, first, last > 0, last, looks[-1][1] != population.default, false))
    names = (
        "certified at once",
        "answered at once",
        "certified in the end",
        "answered in the end",
        "switched",
        "false",
    )
    return dict(zip(names, np.mean(outcomes, axis=0), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("table", nargs="?")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--just-over", action="store_true")
    parser.add_argument("--cascade", action="store_true", help="give the made-up model the policies of an encoder")
    parser.add_argument("--claim", action="append", help="error, recall, precision or 'all three'; if unset, each")
    parser.add_argument("--tuning-labels", action="store_true", help="for a model that was tuned on true labels")
    arguments = parser.parse_args()

    if arguments.just_over:
        population = just_over(CASCADE if arguments.cascade else (POLICY,))
    else:
        population = predicted(arguments.model, arguments.table)
    for name in arguments.claim or goals(population):
        shares = simulate(population, goals(population)[name], arguments.runs, arguments.tuning_labels)
        print(f"{name}: {', '.join(f'{key} {share:.3f}' for key, share in shares.items())}", flush=True)


if __name__ == "__main__":
    main()
