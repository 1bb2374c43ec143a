"""Which teacher a run gets, and what it is asked."""

from typing import NamedTuple

import polars as pl
import pytest
import tiny

from stillroom import StillroomError
from stillroom.data.rows import Rows
from stillroom.data.split import split, split_for_agreement
from stillroom.data.task import OneLabel
from stillroom.distillation.choice import TEACHERS, choose
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.teachers import budget
from stillroom.teachers.labels import LabelsTeacher
from stillroom.teachers.laplace import LaplaceTeacher
from stillroom.teachers.perturbation import perturbed
from stillroom.teachers.prompts import PromptTeacher
from stillroom.teachers.protocol import Teacher


class Chosen(NamedTuple):
    teacher: Teacher
    reason: str
    development: Rows
    held_out: Rows

    def asked(self):
        rows, audited = self.teacher.select(self.development, self.held_out)
        return self.development.texts_at(rows) + audited


@pytest.fixture
def plan(toy_settings, tmp_path):
    def planned(table, **changes):
        settings = DistillSettings(**toy_settings | changes)
        development, audit = split(read_rows(table, settings))
        _, teacher, reason = choose(OneLabel(development.labels), development, settings, tmp_path)
        if audit is None:
            development, audit = split_for_agreement(development, teacher.max_rows)
        return Chosen(teacher, reason, development, audit.rows.without_labels())

    return planned


def test_every_value_of_the_flag_has_its_teacher():
    assert {"auto", *TEACHERS} - {"logged", "live"} == set(DistillSettings.__annotations__["teacher"].__args__)


def test_a_large_table_costs_no_more_than_the_budget(plan, monkeypatch):
    monkeypatch.setattr(budget, "CPU_FLOPS", 5e8)
    small, large = (plan(tiny.table(rows, labelled=0)) for rows in (100, 5000))
    flops_per_answer = large.teacher.ensemble.flops_per_answer(large.asked())

    assert (len(small.asked()), small.teacher.per_row, large.teacher.per_row) == (100, 3, 2)
    assert len(large.asked()) * 2 * flops_per_answer == pytest.approx(5e8, rel=0.03)
    assert set(large.held_out.texts) <= set(large.asked())


def test_filling_in_the_sheet_changes_nothing_that_the_teacher_is_asked(plan, monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "CPU_FLOPS", 5e8)
    table = tiny.table(5000, labelled=0)
    sheet = read_rows(table, DistillSettings(labels=list(tiny.TOPICS))).texts[:300]
    pl.DataFrame({"text": sheet, "label": map(tiny.topic_of, sheet)}).write_csv(tmp_path / "sheet.csv")

    assert sorted(plan(table).asked()) == sorted(plan(table, annotations=tmp_path / "sheet.csv").asked())


@pytest.mark.parametrize(
    ("rows", "labelled", "kind", "why"),
    [
        (50, 50, LaplaceTeacher, "cover the table"),
        (9000, 2000, LaplaceTeacher, "a class, are plenty"),
        (900, 300, PromptTeacher, "unless a pilot finds the labels better"),
        (50, 0, PromptTeacher, "no labels"),
    ],
)
def test_auto_chooses_by_the_number_of_labels_and_says_why(plan, rows, labelled, kind, why):
    chosen = plan(tiny.table(rows, labelled=labelled))

    assert type(chosen.teacher) is kind
    assert why in chosen.reason


def test_many_labels_are_not_plenty_while_a_class_has_none(plan):
    table = tiny.table(9000, labelled=4000).with_columns(pl.col("label").replace("sport", None))

    assert "0 in the rarest" in plan(table).reason


def test_a_teacher_that_is_asked_for_is_the_one_used(plan, teacher, encoder):
    assert type(plan(tiny.table(50), teacher="prompts").teacher) is PromptTeacher
    assert type(plan(tiny.table(50), teacher="labels").teacher) is LabelsTeacher
    assert plan(tiny.table(50), teacher="laplace").teacher.learner.name == teacher
    assert plan(tiny.table(50)).teacher.learner.name == encoder
    assert type(plan(tiny.table(500, labelled=50), teacher_model=encoder).teacher) is LaplaceTeacher


def test_annotations_that_cover_the_table_do_not_take_the_teacher_away(plan, tmp_path):
    tiny.table(50).write_csv(tmp_path / "sheet.csv")

    assert type(plan(tiny.table(50, labelled=20), annotations=tmp_path / "sheet.csv").teacher) is PromptTeacher


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (tiny.table(50).with_columns(label=pl.lit("food")), {}, "only 1 label in use"),
        (tiny.table(50, labelled=3), {"teacher": "laplace"}, "3 labelled texts"),
        (tiny.table(50), {"teacher": "labels", "transfer": "more.csv"}, "labels teacher cannot use --transfer"),
        (tiny.table(50), {"teacher": "laplace", "endpoint": "http://127.0.0.1:1"}, "cannot use --endpoint"),
    ],
)
def test_a_teacher_that_cannot_work_is_refused(plan, table, changes, message):
    with pytest.raises(StillroomError, match=message):
        plan(table, **changes)


@pytest.mark.parametrize("kind", ["prompts", "laplace"])
def test_further_texts_share_the_budget_and_never_repeat_a_row(plan, tmp_path, kind):
    table = tiny.table(400, labelled=100)
    copies = table["text"].str.to_uppercase().to_list()
    (tmp_path / "more.txt").write_text("\n".join([*copies, *tiny.table(300, seed=1)["text"]]))
    chosen = plan(table, teacher=kind, transfer=tmp_path / "more.txt", teacher_rows=200, perturbations=60)
    teaching, opinions = chosen.teacher.answer(chosen.development, chosen.held_out)
    further = teaching.answers.further_texts
    transfer = set(further) & set(chosen.development.transfer)

    assert len(teaching.answers.rows) + len(opinions) + len(transfer) == 200
    assert len(transfer) > 25
    assert len(set(further)) == len(further) > len(transfer) + 45
    assert not {text.lower() for text in further} & set(table["text"])


@pytest.mark.parametrize(
    "texts", [["the soup was cold", "our new coach left today"], ["快递员送错了地址", "发票金额不对"]]
)
def test_perturbations_change_a_text_with_only_the_pieces_of_the_rows(texts):
    made = perturbed(texts, 30, seed=0)

    assert made == perturbed(texts, 30, seed=0)
    assert sum(text not in texts for text in made) > 20
    assert set("".join(made)) <= set("".join(texts))
