"""How often a certificate is false, in simulated runs that try each known way to get a false one.

    python benchmarks/guarantees.py [--runs 1000] [CASE ...]

Each run goes through the reader, the split and the certification of `distill`. Only the trained model is simulated, so
that the true error of any threshold is known. The limit is 5% at 90% confidence, so up to a tenth of the runs may end
with a false certificate.
"""

import argparse
import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from stillroom.core.label_sets import MultiLabelSet
from stillroom.core.labels import Label, LabelSet
from stillroom.data.opinions import Opinions
from stillroom.data.several_labels import task_of
from stillroom.data.split import split, split_for_agreement
from stillroom.data.supervision import Answers, Supervision
from stillroom.data.task import NO_LABEL, OneLabel
from stillroom.distillation.certification import certify
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.tuning import Pass, Tuning
from stillroom.inference.policy import Route
from stillroom.students.calibration import NOVELTY_ROWS
from stillroom.teachers.labels import LabelsTeacher
from stillroom.teachers.protocol import Teaching
from stillroom.teachers.votes import VotesTeacher
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger

MAX_ERROR = 0.05
CONFIDENCE = 0.9
JUST_OVER = 0.0501  # With this error on every row, any certificate is false, and is as likely as a false one can be.
LABELS = ["no", "yes"]
SEVERAL_LABELS = [*LABELS, "maybe"]
TRAINED_DOUBT = 0.9  # The share of its doubt that the model keeps about a row that it trained on.
POPULATION = 100_000


@dataclass(frozen=True)
class World:
    """The rows that a table is drawn from, and how a model fares on them."""

    error: float
    hard_share: float = 0.0
    hard_error: float = 0.0
    hard_doubt: float = 1.0
    """The model's doubt about a hard row, as a multiple of that about an easy one."""
    hard_word: str = "plain"
    """A word that a tenth of the hard rows have."""

    def draw(self, rows, random):
        """Give rows sorted from easy to hard."""
        hard = np.sort(random.random(rows) < self.hard_share)
        doubt = 0.2 * random.beta(1, 3, rows) * np.where(hard, self.hard_doubt, 1)
        words = np.where(hard & (random.random(rows) < 0.1), self.hard_word, "plain")
        names = random.permutation(rows) + random.integers(10**11, 9 * 10**11)
        return pl.DataFrame(
            {
                "text": [f"{word} row {name}" for word, name in zip(words, names, strict=True)],
                "truth": random.integers(2, size=rows),
                "hard": hard,
                "confidence": 1 - doubt,
                "novelty": random.random(rows),
                "error": np.where(hard, self.hard_error, self.error),
            }
        )

    @cached_property
    def population(self):
        return self.draw(POPULATION, np.random.default_rng(0))

    def is_false(self, policy):
        confidence, novelty, error = self.population.select("confidence", "novelty", "error").to_numpy().T
        return policy.certificate.certified and error[policy.rule.answers(confidence, novelty)].mean() > MAX_ERROR


class SimulatedModel:
    """It stands for a `StagedModel`. Each of its routes makes mistakes of its own."""

    def __init__(self, rows, random, routes=1):
        self.task = OneLabel(LabelSet(tuple(map(Label, LABELS))))
        self.routes = {str(number): Route((str(number),)) for number in range(routes)}
        self.default_route = self.whole_route = "0"
        self.place = {text: place for place, text in enumerate(rows["text"])}
        self.outputs = {}
        truth, confidence, novelty, error = rows.select("truth", "confidence", "novelty", "error").to_numpy().T
        for name in self.routes:
            yes = np.where((truth == 1) ^ (random.random(len(rows)) < error), confidence, 1 - confidence)
            self.outputs[name] = {"probabilities": np.stack([1 - yes, yes], 1), "novelty": novelty}

    def run(self, texts):
        places = [self.place[text] for text in texts]
        return {
            route: Pass({name: values[places] for name, values in outputs.items()}, 1.0, 1.0)
            for route, outputs in self.outputs.items()
        }


class SimulatedTeacher:
    """It is right on every row that it answers."""

    max_rows = None

    def __init__(self, rows, refuses_hard_rows):
        counts = np.eye(2)[rows["truth"]] * ~(rows["hard"].to_numpy() & refuses_hard_rows)[:, None]
        self.counts = dict(zip(rows["text"], counts, strict=True))

    def answer(self, development, held_out):
        said = [
            Opinions.of_counts(np.array([self.counts[text] for text in part.texts])) for part in (development, held_out)
        ]
        return Teaching(kind="prompts", name="simulated", answers=Answers(np.arange(len(development)), said[0])), said[
            1
        ]


class SimulatedSets(SimulatedModel):
    """It gives "no" and "yes" to every row. A row that it errs on truly has `true_labels`."""

    def __init__(self, rows, random, true_labels):
        super().__init__(rows, random)
        self.task = task_of(MultiLabelSet(tuple(map(Label, SEVERAL_LABELS))))
        confidence, error = rows.select("confidence", "error").to_numpy().T
        self.outputs["0"]["probabilities"] = np.stack([confidence, confidence, 1 - confidence], 1).clip(0.01, 0.99)
        loss = self.task.labels.distance(*map(self.task.labels.code, (LABELS, true_labels)))
        errs = random.random(len(rows)) < error / loss
        self.table = rows.select("text", label=pl.Series([true_labels if each else LABELS for each in errs]))


def run(table, model, teacher, ledger=None, votes=()):
    """Do what `distill` does, without training."""
    label_column = "label" if "label" in table else "none"
    labels = model.task.labels
    settings = DistillSettings(
        labels=labels.values, multi_label=labels.several, text_column=("text",), label_column=label_column, votes=votes
    )
    development, audit = split(read_rows(table, settings))
    if audit is None:
        development, audit = split_for_agreement(development, teacher.max_rows)
    teaching, opinions = teacher.answer(development, audit.rows.without_labels())
    supervision = Supervision.of(development, teaching.answers)

    roles = supervision.roles
    unseen = development[np.r_[roles.tuning, roles.reference]]
    truth = np.r_[model.task.meant(supervision.targets(roles.tuning).mean), np.full(len(roles.reference), NO_LABEL)]
    outputs = {name: each.outputs for name, each in model.run(unseen.texts).items()}
    trained = development[np.sort(roles.training)[:NOVELTY_ROWS]]
    memorised = model.run(trained.texts)[model.default_route].outputs
    probabilities = memorised["probabilities"]
    memorised["probabilities"] = probabilities.round() + TRAINED_DOUBT * (probabilities - probabilities.round())
    tuning = Tuning(
        rows=unseen, truth=truth, outputs=outputs, temperature=1.0, trained_rows=trained, trained_outputs=memorised
    )
    return certify(model, tuning, audit, opinions, ledger or Ledger(), Goal.of_error(MAX_ERROR, CONFIDENCE))


def labelled(rows, count):
    names = pl.Series(LABELS).gather(rows["truth"])
    return rows.select("text", label=pl.when(pl.int_range(len(rows)) < count).then(names))


def one_run(world, random, routes=1):
    rows = world.draw(1000, random)
    return run(labelled(rows, 1000), SimulatedModel(rows, random, routes), LabelsTeacher()).policies.values()


def several_budgets(world, random):
    return one_run(world, random, routes=5)


def several_labels(world, random, true_labels):
    model = SimulatedSets(world.draw(1000, random), random, true_labels)
    return run(model.table, model, LabelsTeacher()).policies.values()


def four_rounds(world, random):
    """Each round labels 200 more rows, and its model makes new mistakes, which is the worst case for a union bound."""
    rows = world.draw(1000, random)
    policies = []
    ledger = Ledger()
    for count in (400, 600, 800, 1000):
        audited = run(labelled(rows, count), SimulatedModel(rows, random), LabelsTeacher(), ledger)
        policies += audited.policies.values()
        ledger = audited.ledger
    return policies


def four_rounds_by_results(world, random):
    """The model keeps its mistakes. A user labels a few more rows after a near miss, and many more otherwise."""
    rows = world.draw(1300, random)
    model = SimulatedModel(rows, random)
    policies = []
    ledger = Ledger()
    count = 400
    for _ in range(4):
        audited = run(labelled(rows, count), model, LabelsTeacher(), ledger)
        policies += audited.policies.values()
        ledger = audited.ledger
        error = OneLabel.loss(audited.rows.outputs[model.default_route]["probabilities"], audited.truth).mean()
        count += 100 if error < 0.8 * MAX_ERROR else 300
    return policies


def votes_on_easy_rows(world, random):
    rows = world.draw(1500, random)
    voted = ~pl.col("hard")
    table = rows.select("text", votes_no=voted * (1 - pl.col("truth")), votes_yes=voted * pl.col("truth"))
    return run(table, SimulatedModel(rows, random), VotesTeacher(), votes=("votes_*",)).policies.values()


def labels_on_easy_rows(world, random):
    rows = world.draw(1500, random)
    table = labelled(rows, len(rows) - rows["hard"].sum())
    return run(table, SimulatedModel(rows, random), LabelsTeacher()).policies.values()


def labels_on_easy_rows_beside_a_teacher(world, random):
    """The teacher answers the whole of a small table, so few rows without labels stay out of training."""
    rows = world.draw(600, random)
    table = labelled(rows, len(rows) - rows["hard"].sum())
    return run(table, SimulatedModel(rows, random), SimulatedTeacher(rows, False)).policies.values()


def refusing_teacher(world, random):
    rows = world.draw(2000, random)
    return run(rows.select("text"), SimulatedModel(rows, random), SimulatedTeacher(rows, True)).policies.values()


HALF_HARD = World(error=0.005, hard_share=0.5, hard_error=0.3, hard_doubt=1.6)
CASES = {
    "a good model": (one_run, World(error=0.02)),
    "one run": (one_run, World(JUST_OVER)),
    "several labels, a good model": (partial(several_labels, true_labels=["yes"]), World(error=0.02)),
    "several labels, wholly wrong": (partial(several_labels, true_labels=["maybe"]), World(JUST_OVER)),
    "several labels, half wrong": (partial(several_labels, true_labels=["yes"]), World(JUST_OVER)),
    "several labels, one of three missed": (partial(several_labels, true_labels=SEVERAL_LABELS), World(JUST_OVER)),
    "five budgets": (several_budgets, World(JUST_OVER)),
    "four rounds": (four_rounds, World(JUST_OVER)),
    "four rounds, sized by their results": (four_rounds_by_results, World(JUST_OVER)),
    "votes on the easy rows": (votes_on_easy_rows, HALF_HARD),
    "votes on the easy rows, told only by words": (
        votes_on_easy_rows,
        replace(HALF_HARD, hard_doubt=1, hard_word="vague"),
    ),
    "labels on the easy rows": (labels_on_easy_rows, HALF_HARD),
    "labels on the easy rows, beside a teacher": (labels_on_easy_rows_beside_a_teacher, HALF_HARD),
    "a teacher that refuses the hard rows": (refusing_teacher, World(error=0.005, hard_share=0.08, hard_error=0.9)),
    "a teacher that refuses just enough": (refusing_teacher, World(error=0.0, hard_share=0.052, hard_error=1.0)),
}


# These break the assumption of a random sample in a way that no check can be sure to see.
UNCOVERED = {
    "votes on the easy rows, with a faint sign": (votes_on_easy_rows, replace(HALF_HARD, hard_doubt=1.25)),
    "votes on the easy rows, with no sign": (votes_on_easy_rows, replace(HALF_HARD, hard_doubt=1)),
}


def simulate(case, runs, seed=0):
    """Give the number of runs that issued a certificate, and the number that issued a false one."""
    scenario, world = (CASES | UNCOVERED)[case]
    outcomes = [list(scenario(world, np.random.default_rng([seed, number]))) for number in range(runs)]
    certified = sum(any(policy.certificate.certified for policy in policies) for policies in outcomes)
    return certified, sum(any(map(world.is_false, policies)) for policies in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("cases", nargs="*", default=list(CASES | UNCOVERED), help="; ".join(CASES | UNCOVERED))
    arguments = parser.parse_args()
    logging.getLogger("stillroom").setLevel(logging.ERROR)

    for case in arguments.cases:
        certified, false = simulate(case, arguments.runs)
        print(f"{case}: {certified} of {arguments.runs} runs certified, {false} falsely", flush=True)


if __name__ == "__main__":
    main()
