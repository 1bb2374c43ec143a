import numpy as np
import polars as pl
import pytest

from stillroom import StillroomError
from stillroom.data.supervision import Supervision
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.teachers.votes import VotesTeacher

TEXTS = [f"this is text number {row}" for row in range(12)]
EXPECTED = [[2, 1], [0, 2], [0, 0]] * 4


def table(**columns):
    return pl.DataFrame({"text": TEXTS} | {name: cells * 4 for name, cells in columns.items()}, strict=False)


def votes(source, **settings):
    rows = read_rows(source, DistillSettings(teacher="votes", **settings))
    return rows.labels.values, rows.votes[rows.positions.argsort()].tolist()


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"votes_no": [2, 0, 0], "votes_yes": [1, 2, 0], "votes_total": [3, 2, 0], "source": ["a", "b", "a"]}, {}),
        ({"no Votes": ["2", "", None], "yes Votes": ["1.0", " 2 ", ""]}, {}),
        ({"big_p_no": [1, 0, 0], "big_p_yes": [0.5, 1, 0], "p_no": ["1", "0", ""], "p_yes": ["0,5", "1", ""]}, {}),
        ({"rater_1": ["no", "yes", None], "Rater 2": ["NO ", None, ""], "rater_3": ["yes", "yes", None]}, {}),
        ({"votes": [["no", "yes", "no"], ["yes", None, "yes"], []]}, {}),
        ({"votes": ["['no', 'yes', 'no']", "['yes', None, 'yes']", "[]"]}, {}),
        ({"m_a": ["no", "yes", ""], "m_b": ["no", "yes", ""], "judge": ["yes", "", ""]}, {"votes": ["M_*", "judge"]}),
        ({"no": [2, 0, 0], "yes": [1, 2, 0]}, {"votes": ["no", "yes"], "labels": ["no", "yes"]}),
        ({"n_no": [2, 0, 0], "n_yes": [1, 2, 0]}, {"votes": ["n_*"]}),
    ],
)
def test_every_layout_of_the_same_votes_gives_the_same_counts(columns, settings):
    assert votes(table(**columns), **settings) == (["no", "yes"], EXPECTED)


def test_raters_may_use_numbers_as_labels_and_rows_may_stop_short(tmp_path):
    lines = [f"{text};{cells}".rstrip(";") for text, cells in zip(TEXTS, ["1;1;2", "2;2", ""] * 4, strict=True)]
    (tmp_path / "votes.csv").write_text("\n".join(["Text;Rater_1;Rater_2;Rater_3", *lines]))

    assert votes(tmp_path / "votes.csv") == (["1", "2"], EXPECTED)


def test_copies_of_a_text_pool_their_votes():
    once = table(votes_no=[2, 0, 0], votes_yes=[1, 2, 0])

    assert votes(pl.concat([once, once]))[1] == (2 * np.array(EXPECTED)).tolist()


def test_votes_set_the_target_where_there_are_any_and_the_label_elsewhere():
    given = table(votes_no=[3, 0, 0], votes_yes=[1, 2, 0], label=["no", "yes", "no"])
    rows = read_rows(given, DistillSettings(teacher="votes"))
    answers = VotesTeacher().answer(rows, rows)[0].answers
    targets = Supervision(rows, answers.without_refusals(), roles=None).targets(rows.positions.argsort()[:3])

    np.testing.assert_allclose(targets.mean, [[0.75, 0.25], [0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"stars": [1, 2, 3]}, {}, "Found no votes.*votes_<label>"),
        ({"votes_no": [2, -1, 0], "votes_yes": [1, 2, 0]}, {}, '"-1" in the column "votes_no", data row 2'),
        ({"votes_no": ["2", "1", "n/a"], "votes_yes": [1, 2, 0]}, {}, '"n/a" in the column "votes_no", data row 3'),
        ({"votes_no": ["1,000", "1", "1"], "votes_yes": [1, 2, 0]}, {}, '"1,000"'),
        ({"votes_no": [2, 1, 0], "votes_maybe": [1, 2, 0]}, {"labels": ["no", "yes"]}, 'votes for "maybe"'),
        ({"rater_1": ["no", "yse", "no"]}, {"labels": ["no", "yes"]}, '"yse" in the column "rater_1", data row 2'),
        ({"votes": [[3, 0], [1, 2], [0, 3]]}, {}, "counts or labels"),
        ({"label_0": [1, 0, 1], "label_1": [0, 1, 0]}, {"labels": ["0", "1"]}, "counts or labels"),
        ({"votes": ["no;yes", "no", "yes"]}, {}, 'holds "no;yes"'),
        ({"rater_1": ["no", "NA", "yes"]}, {}, 'holds "na"'),
        ({"rater_1": ["no", "no", "yes"], "helpful_votes": [40, 1, 0]}, {}, "shares no label"),
        ({"label_1": ["no", "no", "yes"], "annotator_1": ["w1", "w2", "w1"]}, {}, "shares no label"),
        ({"a": [1, 2, 1], "b": [2, 2, 1]}, {"votes": ["a", "b"]}, "counts or labels"),
        ({"rater_1": ["no", "yes", "no"]}, {"votes": ["ratr_*"]}, "no column.*--votes"),
    ],
)
def test_votes_that_cannot_be_read_are_refused_with_their_place(columns, settings, message):
    with pytest.raises(StillroomError, match=message):
        votes(table(**columns), **settings)


def test_a_column_is_the_truth_only_by_its_name_or_by_the_flag():
    given = table(label_1=["no", "yes", "no"], label_2=["no", "yes", "yes"], model=["no", "no", "yes"])

    assert not read_rows(given, DistillSettings(teacher="votes")).labelled.any()
    assert read_rows(given, DistillSettings(teacher="votes", label_column="label_1")).labelled.all()
