import numpy as np
import polars as pl
import pytest
import tiny

from stillroom import StillroomError
from stillroom.data.split import split_labelled
from stillroom.distillation import syllabus
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.syllabus import LaplaceSyllabus, PromptSyllabus
from stillroom.distillation.teaching import further_texts, plan_teaching
from stillroom.modeling.devices import choose_hardware
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.teachers.perturbation import perturbed


@pytest.fixture
def plan(toy_settings):
    """Gives the syllabus, the reason for it and the rows."""

    def planned(table, **changes):
        settings = DistillSettings(**toy_settings | changes)
        rows = read_rows(table, settings)
        return *plan_teaching(PretrainedLearner(settings.student, rows, settings, choose_hardware("cpu"))), rows

    return planned


def test_a_large_table_costs_no_more_than_the_budget(plan, monkeypatch):
    monkeypatch.setattr(syllabus, "CPU_BUDGET_FLOPS", 5e8)
    small, large = (plan(tiny.table(rows, labelled=0))[0] for rows in (100, 5000))

    assert (len(small.rows), small.per_row, large.per_row) == (100, 3, 2)
    assert 0.99 * 5e8 < len(large.rows) * 2 * large.flops_per_answer <= 5e8


def test_the_pilot_sees_no_certifying_label(plan):
    planned, _, rows = plan(tiny.table(900, labelled=300), teacher_rows=500)
    certifying = split_labelled(rows.labelled, rows.lots)[0]

    assert not set(planned.pilot) & set(certifying)
    assert set(planned.pilot) | set(certifying) <= set(planned.rows)


@pytest.mark.parametrize(
    ("rows", "labelled", "kind", "why"),
    [
        (50, 50, LaplaceSyllabus, "cover the table"),
        (9000, 2000, LaplaceSyllabus, "a class, are plenty"),
        (900, 300, PromptSyllabus, "unless a pilot finds the labels better"),
        (50, 0, PromptSyllabus, "no labels"),
    ],
)
def test_auto_chooses_by_the_number_of_labels_and_says_why(plan, rows, labelled, kind, why):
    planned, reason, _ = plan(tiny.table(rows, labelled=labelled))

    assert type(planned) is kind
    assert why in reason


def test_many_labels_are_not_plenty_while_a_class_has_none(plan):
    table = tiny.table(9000, labelled=4000).with_columns(pl.col("label").replace("sport", None))

    assert "0 in the rarest" in plan(table)[1]


def test_a_teacher_that_is_asked_for_is_the_one_used(plan, teacher, encoder):
    assert type(plan(tiny.table(50), teacher="prompts")[0]) is PromptSyllabus
    assert plan(tiny.table(50), teacher="labels")[0] is None
    assert plan(tiny.table(50), teacher="laplace")[0].tutor.model.name == teacher
    assert plan(tiny.table(50))[0].tutor.model.name == encoder
    assert type(plan(tiny.table(500, labelled=50), teacher_model=encoder)[0]) is LaplaceSyllabus


def test_annotations_that_cover_the_table_do_not_take_the_teacher_away(plan, tmp_path):
    tiny.table(50).write_csv(tmp_path / "sheet.csv")

    assert type(plan(tiny.table(50, labelled=20), annotations=tmp_path / "sheet.csv")[0]) is PromptSyllabus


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


@pytest.mark.parametrize("teacher_kind", ["prompts", "laplace"])
def test_further_texts_share_the_budget_and_never_repeat_a_row(plan, tmp_path, teacher_kind):
    table = tiny.table(400, labelled=100)
    copies = table["text"].str.to_uppercase().to_list()
    (tmp_path / "more.txt").write_text("\n".join([*copies, *tiny.table(300, seed=1)["text"]]))
    changes = {"teacher": teacher_kind, "transfer": tmp_path / "more.txt", "teacher_rows": 200, "perturbations": 60}
    planned, _, rows = plan(table, **changes)
    further = further_texts(rows, planned, np.arange(50), seed=0)

    assert len(planned.rows) + len(planned.transfer) == 200
    assert len(planned.transfer) > 25
    assert len(set(further)) == len(further) > len(planned.transfer) + 45
    assert not {text.lower() for text in further} & set(rows.texts)


@pytest.mark.parametrize(
    "texts", [["the soup was cold", "our new coach left today"], ["快递员送错了地址", "发票金额不对"]]
)
def test_perturbations_change_a_text_with_only_the_pieces_of_the_rows(texts):
    made = perturbed(texts, 30, seed=0)

    assert made == perturbed(texts, 30, seed=0)
    assert sum(text not in texts for text in made) > 20
    assert set("".join(made)) <= set("".join(texts))
