"""Whole runs with the teachers that work from the labels' names."""

import json

import polars as pl
import pytest
import tiny
from chat_server import completion

import stillroom as sr
from stillroom import StillroomError
from stillroom.distillation import choice
from stillroom.distillation.plan import plan_run
from stillroom.distillation.settings import DistillSettings
from stillroom.students.learners import pretrained
from stillroom.teachers import budget


@pytest.fixture
def settings(toy_settings, encoder, entailment):
    """The encoder and the entailment model have random weights. Only the prompted model knows the task."""
    return toy_settings | {"teacher": "mixed", "mixed": {"encoders": [encoder], "entailment": entailment}}


@pytest.fixture
def automatic(settings):
    return {name: value for name, value in settings.items() if name not in ("teacher", "prompts")}


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def accuracy(model):
    table = tiny.table(200, seed=5)
    return (model.predict(table["text"].to_list())["prediction"] == table["label"]).mean()


def test_the_student_learns_from_every_row_which_is_embedded_once(settings, tmp_path, monkeypatch):
    read = []
    run_student = pretrained.run_student
    monkeypatch.setattr(pretrained, "run_student", lambda *given: read.extend(given[2]) or run_student(*given))
    model = sr.distill(tiny.table(700, labelled=0), tmp_path / "run", **settings, teacher_rows=400)
    metrics = metrics_of(tmp_path / "run")
    members = {member["kind"]: member for member in metrics["teaching"]["members"]}
    page = (tmp_path / "run" / "report.html").read_text()

    assert metrics["rows"]["taught"] == metrics["rows"]["distinct"]
    assert len(read) == metrics["rows"]["distinct"] + len(tiny.TOPICS)
    assert members["prompts"]["weight"] > 5 * members["entailment"]["weight"]
    assert accuracy(model) > 0.9
    for words in ("Agreement with a teacher is not accuracy", "The teacher's members", "Where the members disagree"):
        assert words in page
    assert str(tmp_path.parent) not in (tmp_path / "run" / "model" / "stillroom.json").read_text()


def test_a_label_that_is_never_given_opens_the_verdict(settings, tmp_path):
    table = tiny.table(400).filter(pl.col("label") != "sport").drop("label")
    sr.distill(table, tmp_path / "run", **settings)

    assert 'never gave the label "sport"' in metrics_of(tmp_path / "run")["verdict"][0]
    assert "<p>The teacher" in (tmp_path / "run" / "report.html").read_text().partition("Can I use it?")[0]


def test_an_endpoint_is_a_member_and_is_called_as_often_as_planned(automatic, server, tmp_path):
    table = tiny.table(300, labelled=0)
    settings = automatic | {"endpoint": server.url, "teacher_model": None, "teacher_rows": 10**4}
    planned = plan_run(table, DistillSettings(**settings))["teacher"]
    model = sr.distill(table, tmp_path / "run", **settings)

    assert [member["kind"] for member in planned["members"]] == ["similarity", "entailment", "endpoint"]
    assert len(server.requests) == planned["questions"] == table["text"].n_unique()
    assert (planned["model"], planned["seconds"]) == ("mock-model", None)
    assert planned["tokens_in"] > 0
    assert json.loads((tmp_path / "run" / "model" / "stillroom.json").read_text())["teacher"].endswith(", mock-model")
    assert accuracy(model) > 0.9


def test_rows_that_an_endpoint_refuses_are_counted_in_the_verdict(automatic, server, tmp_path):
    def behave(request, number):
        return completion(request, "Hm.") if "soup" in request["messages"][-1]["content"] else completion(request)

    server.behave = behave
    table = tiny.table(100, labelled=0).unique("text")
    sr.distill(table, tmp_path / "run", **automatic | {"endpoint": server.url, "teacher_model": None})

    refused = table["text"].str.contains("soup").sum()
    assert f"mock-model gave no label for {refused} rows" in metrics_of(tmp_path / "run")["verdict"][-1]


def test_an_endpoint_that_always_says_the_same_does_not_stop_a_run_with_labels(automatic, server, tmp_path):
    server.behave = lambda request, number: completion(request | {"logprobs": None}, "food")
    settings = automatic | {"endpoint": server.url, "teacher_model": None, "teacher_rows": 60}
    sr.distill(tiny.table(400, labelled=250), tmp_path / "run", **settings)

    assert metrics_of(tmp_path / "run")["teaching"]["members"][-1]["weight"] < 0.05


@pytest.mark.parametrize(
    ("teacher_kind", "members"), [("similarity", ["similarity"]), ("entailment", ["similarity", "entailment"])]
)
def test_each_teacher_runs_alone_on_a_tiny_table(automatic, tmp_path, teacher_kind, members):
    (tmp_path / "more.txt").write_text("\n".join(tiny.table(20, seed=1)["text"]))
    changes = {"teacher": teacher_kind, "teacher_model": None, "transfer": tmp_path / "more.txt"}
    sr.distill(tiny.table(20, labelled=0), tmp_path / "run", **automatic | changes)
    metrics = metrics_of(tmp_path / "run")

    assert [member["kind"] for member in metrics["teaching"]["members"]] == members
    assert metrics["rows"]["further"] == 20


@pytest.mark.parametrize("labelled", [0, 5, 300])
def test_auto_is_mixed_while_the_labels_are_few(automatic, labelled):
    plan = plan_run(tiny.table(900, labelled=labelled), DistillSettings(**automatic))

    assert plan["teacher"]["kind"] == "mixed"
    assert "(mixed)" in plan["reason"]


def test_a_default_member_that_cannot_be_opened_is_left_out(automatic, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(choice, "PROMPTED_MODEL", str(tmp_path / "absent"))
    plan = plan_run(tiny.table(50, labelled=0), DistillSettings(**automatic | {"teacher_model": None}))

    assert [member["kind"] for member in plan["teacher"]["members"]] == ["similarity", "entailment"]
    assert "The teacher went without" in capsys.readouterr().err


def test_with_no_encoder_at_hand_the_prompts_teach_alone(automatic, monkeypatch):
    def refuse(parts, name):
        raise StillroomError(f"Cannot load {name}.")

    monkeypatch.setattr(choice.Parts, "_encoder", refuse)
    settings = {name: value for name, value in automatic.items() if name != "mixed"}

    assert plan_run(tiny.table(50, labelled=0), DistillSettings(**settings))["teacher"]["kind"] == "prompts"
    with pytest.raises(StillroomError, match="has no sentence encoder"):
        plan_run(
            tiny.table(50, labelled=0), DistillSettings(**settings | {"teacher": "similarity", "teacher_model": None})
        )


def test_only_the_embedding_grows_with_the_table(automatic, monkeypatch):
    monkeypatch.setattr(budget, "CPU_FLOPS", 1e9)
    settings = DistillSettings(**automatic | {"training": {}})
    small, large = (plan_run(tiny.table(rows, labelled=0), settings)["teacher"]["members"] for rows in (1000, 10_000))

    assert large[0]["rows"] > 9 * small[0]["rows"]
    for few, many in zip(small[1:], large[1:], strict=True):
        assert many["rows"] == pytest.approx(few["rows"], rel=0.1)


def test_the_plan_has_a_line_for_each_member(command, encoder, entailment, teacher, tmp_path):
    tiny.table(50).drop("label").write_csv(tmp_path / "rows.csv")
    models = ["--student", encoder, "--mixed.encoders", encoder, "--mixed.entailment", entailment]
    models += ["--teacher-model", teacher]
    status, output, _ = command(
        "distill", tmp_path / "rows.csv", "--out", tmp_path / "run", "--plan", *models, "--labels", *tiny.TOPICS
    )

    assert status == 0
    assert output.count("Teacher ") == 3
    assert "Comparing 50 rows with the labels' names" in output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": ["0", "1"]}, "bare numbers"),
        ({"teacher": "similarity"}, "is no sentence encoder"),
        ({"teacher": "entailment"}, "is no entailment model"),
        ({"teacher": "similarity", "teacher_rows": 50}, "cannot use --teacher-rows"),
        ({"teacher": "mixed", "prompts": {"balance": True}}, "cannot use --prompts.balance"),
        ({"prompts": {"per_row": 2}}, "mixed teacher cannot use --prompts.per-row"),
        ({"teacher": "prompts"}, "cannot use --mixed"),
    ],
)
def test_settings_that_cannot_work_are_refused(automatic, changes, message):
    with pytest.raises(StillroomError, match=message):
        plan_run(tiny.table(50, labelled=0), DistillSettings(**automatic | changes))
