"""The mixed teacher on simulated tables, whose truth and whose members' faults are known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score

from stillroom import StillroomError
from stillroom.data.task import OneLabel
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.modeling.devices import choose_hardware
from stillroom.teachers.names.meanings import meanings_of
from stillroom.teachers.names.panel import Seat
from stillroom.teachers.names.readers import Reading
from stillroom.teachers.names.similarity import Similarity
from stillroom.teachers.names.teacher import NamesTeacher
from stillroom.teachers.settings import Workload

WIDTH = 24
ROWS = 900
TOPICS = ["food", "sport", "weather"]


class World:
    """Each label is a cloud of rows around a centre. A text is its row's number."""

    def __init__(self, names=TOPICS, shares=None, noise=0.3, labelled=0):
        random = np.random.default_rng(0)
        self.names = names
        self.centres = random.normal(size=(len(names), WIDTH)) / np.sqrt(WIDTH)
        self.truth = random.choice(len(names), ROWS + 100, p=shares)
        self.points = self.centres[self.truth] + noise * random.normal(size=(len(self.truth), WIDTH))

        labels = [names[label] if row < labelled else None for row, label in enumerate(self.truth)]
        table = pl.DataFrame(
            {"text": [f"row {row}" for row in range(len(labels))], "label": pl.Series(labels, dtype=pl.String)}
        )
        rows = read_rows(table, DistillSettings(labels=names))
        self.development, self.held_out = rows[np.arange(ROWS)], rows[np.arange(ROWS, len(rows))].without_labels()

    def truth_of(self, texts):
        return self.truth[[int(text.split()[1]) for text in texts]]

    def taught(self, readers, encoders=None, rows=300, held_out=None, **seat):
        task = OneLabel(self.development.labels)
        seats = [Seat(reader, rows, **{"optional": True} | seat) for reader in readers]
        encoders = encoders or [Encoder(self)]
        teacher = NamesTeacher(
            "mixed", task, meanings_of(task.labels, None), encoders, seats, Workload(), choose_hardware("cpu")
        )
        return teacher.answer(self.development, held_out or self.held_out)

    def scores(self, teaching):
        truth, decisions = self.truth_of(self.development.texts), OneLabel.decide(teaching.answers.opinions.mean())
        return (truth == decisions).mean(), f1_score(truth, decisions, average="macro")


class Encoder:
    name = "encoder"

    def __init__(self, world, blur=0.1, seed=11):
        """A name lies `blur` away from its label's centre."""
        self.world = world
        anchors = world.centres + blur * np.random.default_rng(seed).normal(size=world.centres.shape)
        self.anchors = dict(zip(world.names, anchors, strict=True))

    def embed(self, texts):
        return np.array([self.anchors[t] if t in self.anchors else self.world.points[int(t.split()[1])] for t in texts])

    def commit(self):
        return None


class Reader:
    def __init__(self, world, kind, skill, always=None, never=None, seed=1):
        """It knows a row's label with the probability `skill`, and otherwise guesses."""
        self.world, self.kind, self.name = world, kind, kind
        random = np.random.default_rng(seed)
        choices = [label for label in range(len(world.names)) if label != never]
        guesses = random.choice(choices if always is None else [always], len(world.truth))
        self.answers = np.where((random.random(len(guesses)) < skill) & (world.truth != never), world.truth, guesses)
        self.asked, self.shortlists, self.closed = [], [], False

    def read(self, texts, shortlists):
        self.asked.append(list(texts))
        self.shortlists.append(shortlists)
        chosen = np.eye(shortlists.shape[1])[self.answers[[int(text.split()[1]) for text in texts]]]
        return Reading(0.97 * chosen + 0.03 / chosen.shape[1], np.ones_like(shortlists)), 0.0

    def commit(self):
        return None

    def close(self):
        self.closed = True


def weights(teaching):
    return {member["kind"]: member["weight"] for member in teaching.findings.members}


def test_the_tables_structure_improves_on_plain_similarity():
    world = World()
    encoder = Encoder(world, blur=0.3, seed=3)
    plain = (world.points @ np.array(list(encoder.anchors.values())).T).argmax(1) == world.truth

    assert world.scores(world.taught([], [encoder])[0])[0] > plain.mean() + 0.05


@pytest.mark.parametrize("shares", [(0.85, 0.1, 0.05), (0.15, 0.85)])
def test_a_readers_sample_gives_a_skewed_table_its_shares(shares):
    world = World(TOPICS[: len(shares)], shares)
    teaching, _ = world.taught([Reader(world, "prompts", 0.85)])
    accuracy, macro_f1 = world.scores(teaching)

    np.testing.assert_allclose(list(teaching.findings.shares.values()), shares, atol=0.04)
    assert accuracy > 0.93 > world.scores(world.taught([])[0])[0]
    assert macro_f1 > 0.85


@pytest.mark.parametrize("fault", [{}, {"always": 0}])
def test_a_member_that_guesses_or_always_says_the_same_loses_its_weight(fault):
    world = World()
    good, weak = Reader(world, "good", 0.9), Reader(world, "weak", 0.0, seed=2, **fault)
    teaching, _ = world.taught([weak, good], [Encoder(world, blur=5)])

    assert world.scores(teaching)[0] > 0.93
    assert weights(teaching)["weak"] < 0.05 < 0.15 < weights(teaching)["good"]


@pytest.mark.parametrize("labels", [3, 5, 12])
def test_readers_that_all_guess_leave_a_good_similarity_member_alone(labels):
    world = World([f"topic{number}" for number in range(labels)], noise=0.15)
    readers = [Reader(world, "entailment", 0.0), Reader(world, "prompts", 0.0, seed=2, always=0)]
    teaching, _ = world.taught(readers)

    assert world.scores(teaching)[0] > 0.95
    assert weights(teaching)["similarity"] > 0.9


def test_two_labelled_rows_do_no_harm():
    names = [f"topic{number}" for number in range(10)]
    without, with_two = (World(names, noise=0.15, labelled=count) for count in (0, 2))

    assert with_two.scores(with_two.taught([])[0])[0] >= without.scores(without.taught([])[0])[0] - 0.01


@pytest.mark.parametrize(("labelled", "words"), [(0, "contradict each other"), (50, "little better than chance")])
def test_a_teacher_at_chance_on_many_labels_is_objected_to(labelled, words):
    world = World([f"topic{number}" for number in range(30)], labelled=labelled)
    reader = Reader(world, "entailment", 0.0)
    random = np.random.default_rng(4)
    reader.read = lambda texts, lists: (
        Reading(softmax(np.where(lists, 9 * random.random(lists.shape), -99), 1), lists),
        0,
    )

    assert words in world.taught([reader], [Encoder(world, blur=50)])[0].findings.objections[-1]


def test_labels_overrule_members_that_agree_on_the_wrong_answer():
    def accuracy(labelled):
        world = World(labelled=labelled)
        readers = [Reader(world, kind, 0.9, seed=seed) for seed, kind in enumerate(("first", "second"))]
        for reader in readers:
            reader.answers = np.array([1, 0, 2])[reader.answers]
        return world.scores(world.taught(readers, [Encoder(world, blur=5)])[0])[0]

    assert accuracy(0) < 0.4
    assert accuracy(100) > 0.9


def test_neutral_is_given_although_a_good_member_never_says_it():
    world = World(["negative", "neutral", "positive"], (0.15, 0.6, 0.25))
    teaching, _ = world.taught([Reader(world, "entailment", 0.6), Reader(world, "prompts", 0.98, never=1, seed=2)])

    assert teaching.findings.shares["neutral"] == pytest.approx(0.6, abs=0.05)
    assert world.scores(teaching)[0] > 0.9


def test_a_reader_gets_a_random_sample_and_then_the_hard_rows_within_its_budget():
    world = World(noise=0.45)
    reader = Reader(world, "prompts", 0.95)
    world.taught([reader])
    _, sample, unsure = reader.asked

    def margin(texts):
        distances = ((world.points[[int(text.split()[1]) for text in texts], None] - world.centres) ** 2).sum(2)
        return np.diff(np.sort(distances)[:, :2]).mean()

    assert sample == world.development.texts[:210]
    assert len(set(sample + unsure)) == pytest.approx(300, abs=10)
    assert margin(unsure) < 0.5 * margin(sample)
    assert reader.closed


def test_of_many_labels_a_reader_is_offered_three_and_the_residual_one():
    world = World([f"topic{number}" for number in range(30)] + ["other"])
    reader = Reader(world, "entailment", 0.9)
    world.taught([reader])

    assert {tuple(np.unique(each.sum(1))) for each in reader.shortlists} == {(4,)}
    assert all(each[:, -1].all() for each in reader.shortlists)


def test_a_label_that_nothing_resembles_does_not_make_the_others_look_skewed():
    world = World([f"topic{number}" for number in range(30)] + ["other"], noise=0.15)
    meanings = meanings_of(world.development.labels, None)
    similarity = Similarity.of([Encoder(world)], meanings, world.development.texts, ROWS)

    np.testing.assert_allclose(similarity.shares, 1 / 31, rtol=1e-5)


def test_a_held_out_row_changes_no_other_rows_answer():
    """A certificate of agreement needs the teacher to be one fixed function of a held-out row."""
    world = World()
    same = world.held_out[np.flatnonzero(np.arange(100) < 10)]
    others = world.held_out[np.arange(10, 100)]
    food = np.flatnonzero(world.truth_of(others.texts) == 0)[:20]
    sport = np.flatnonzero(world.truth_of(others.texts) == 1)[:20]

    runs = [
        world.taught([Reader(world, "prompts", 0.8)], held_out=world.held_out[np.r_[: len(same), 10 + rows]])
        for rows in (food, sport)
    ]
    np.testing.assert_allclose(*(teaching.answers.opinions.mean() for teaching, _ in runs), atol=1e-4)
    np.testing.assert_allclose(*(opinions[:10].mean() for _, opinions in runs), atol=1e-4)


def test_the_members_disagree_more_where_the_teacher_is_wrong():
    world = World(noise=0.5)
    teaching, _ = world.taught([Reader(world, "entailment", 0.8), Reader(world, "prompts", 0.8, seed=2)], rows=10**4)
    opinions = teaching.answers.opinions
    wrong = OneLabel.decide(opinions.mean()) != world.truth_of(world.development.texts)

    assert opinions.epistemic()[wrong].mean() > 1.5 * opinions.epistemic()[~wrong].mean()
    assert all(len(set(row["members"])) > 1 for row in teaching.findings.disputed)
    assert not teaching.findings.objections


def test_a_label_that_is_never_given_is_objected_to():
    world = World(shares=(0.5, 0.5, 0))

    (objection,) = world.taught([Reader(world, "prompts", 1.0)])[0].findings.objections
    assert 'never gave the label "weather"' in objection


def test_members_that_share_nothing_are_said_to_contradict_each_other():
    world = World()
    readers = [Reader(world, "entailment", 0.0), Reader(world, "prompts", 0.0, seed=2)]

    assert "contradict each other" in world.taught(readers)[0].findings.objections[-1]


def test_two_labels_that_the_members_cannot_tell_apart_are_named():
    world = World(["food", "meals", "sport"])
    world.centres[1] = world.centres[0]
    world.points = world.centres[world.truth] + 0.2 * np.random.default_rng(1).normal(size=world.points.shape)
    reader = Reader(world, "prompts", 0.95)
    reader.answers = np.where(reader.answers < 2, np.random.default_rng(2).integers(2, size=len(world.truth)), 2)
    findings = world.taught([reader])[0].findings

    assert findings.confusable == [("food", "meals")]
    assert "descriptions" in findings.requests[0]


def test_a_member_that_fails_is_left_out_unless_the_user_named_it():
    world = World()
    broken = Reader(world, "broken", 1.0)

    def fail(texts, shortlists):
        raise StillroomError("It cannot be downloaded.")

    broken.read = fail
    teaching, _ = world.taught([broken, Reader(world, "prompts", 0.9)])

    assert list(weights(teaching)) == ["similarity", "prompts"]
    assert teaching.warning == "The teacher went without broken. It cannot be downloaded."
    with pytest.raises(StillroomError, match="cannot be downloaded"):
        world.taught([broken], optional=False)


def test_each_labels_share_and_three_rows_are_shown_first_on_a_sample_and_then_on_the_table(capsys):
    world = World()
    findings = world.taught([Reader(world, "prompts", 0.9)])[0].findings
    first, last = capsys.readouterr().err.split("The teacher's answers:")

    assert "A first look, at 300 rows." in first
    assert first.count("  row ") == last.count("  row ") == 9
    assert f"{findings.shares['food']:.1%}  food" in last
    assert set(world.truth_of(findings.examples["food"])) == {0}
