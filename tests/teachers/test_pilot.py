import numpy as np
import pytest

from stillroom.core.labels import declared_labels
from stillroom.data.opinions import Opinions
from stillroom.data.task import OneLabel
from stillroom.teachers.pilot import judge_teacher

TASK = OneLabel(declared_labels(["ham", "spam"]))


def judge(accuracy, rival=0.7, rare=0.5, lean=0.0, labelled=True):
    random = np.random.default_rng(0)
    truth = (random.random(200) < rare).astype(int)
    answers, rivals = (np.where(random.random(200) < share, truth, 1 - truth) for share in (accuracy, rival))
    second = 1 / (1 + np.exp(-lean - 2.0 * (2 * answers - 1)))
    opinions = Opinions(np.log(np.stack([1 - second, second], 1))[:, None], np.ones((200, 1)))
    if not labelled:
        truth, rivals = np.full(200, -1), rivals[:0]
    return judge_teacher(TASK, "big-model", opinions, truth, rivals)


def test_a_good_teacher_passes():
    assert judge(0.9) is None
    assert judge(0.9, labelled=False) is None


def test_a_teacher_at_chance_is_named_and_dismissed_even_if_the_labels_do_no_better():
    objection = judge(0.5, rival=0.4)

    assert objection.dismissed
    assert "big-model is failing: it is no better than chance" in objection.message
    assert "--teacher-model" in objection.message


def test_a_teacher_weaker_than_the_labels_is_dismissed():
    objection = judge(0.75, rival=0.9)

    assert objection.dismissed
    assert "weaker than your labels" in objection.message


def test_a_leaning_that_labels_can_correct_is_forgiven():
    assert judge(0.92, lean=3.0) is None


def test_with_no_labels_one_answer_for_every_row_draws_a_warning():
    objection = judge(0.9, lean=3.0, labelled=False)

    assert not objection.dismissed
    assert 'gives 100% of a sample of 200 rows one label, "spam"' in objection.message


def test_on_a_skewed_table_a_teacher_that_finds_the_rare_label_beats_labels_that_never_do():
    random = np.random.default_rng(0)
    truth = (np.arange(200) < 10).astype(int)
    answers = np.where(random.random(200) < 0.92, truth, 1 - truth)
    opinions = Opinions(np.log(np.eye(2)[answers] * 0.8 + 0.1)[:, None], np.ones((200, 1)))

    assert judge_teacher(TASK, "big-model", opinions, truth, np.zeros(200, int)) is None


@pytest.mark.parametrize(("right", "dismissed"), [(7, True), (12, False), (15, False)])
def test_a_few_labels_dismiss_only_a_teacher_that_they_prove_bad(right, dismissed):
    truth = np.arange(16) % 2
    answers = np.where(np.arange(16) < right, truth, 1 - truth)
    opinions = Opinions(np.log(np.eye(2)[answers] * 0.8 + 0.1)[:, None], np.ones((16, 1)))
    objection = judge_teacher(TASK, "big-model", opinions, truth, np.full(16, -1))

    assert bool(objection and objection.dismissed) == dismissed
