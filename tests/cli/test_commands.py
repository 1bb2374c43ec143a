import io
import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import tiny

import stillroom as sr
from stillroom.inference import streaming
from stillroom.modeling.pretrained import Pretrained
from stillroom.teachers.local import LocalEnsemble

NEW = tiny.table(120, seed=1).with_columns(
    id=pl.format("00{}", pl.int_range(120)), shop=pl.Series(["A", "b", "a"] * 40)
)


@pytest.fixture
def files(tmp_path, monkeypatch, encoder, teacher):
    monkeypatch.chdir(tmp_path)
    NEW.write_csv("new.csv")
    NEW.select("text").write_csv("texts.csv")
    (tmp_path / "toy.toml").write_text(
        f"student = {json.dumps(encoder)}\nteacher-model = {json.dumps(teacher)}\nteacher-rows = 50\n"
        f"labels = {json.dumps(list(tiny.TOPICS))}\n[prompts]\ntemplates = {json.dumps(tiny.TEMPLATES)}\n"
    )
    return tmp_path


def test_help_imports_nothing_heavy():
    script = "import sys; from stillroom.cli import main; main(['distill', '--help']);"
    script += "print({'torch', 'numpy', 'polars'} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert "--max-error" in printed
    assert printed.endswith("set()\n")


def test_predict_keeps_every_row_and_column_across_chunks(command, files, toy_run, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 50)
    status, printed, notices = command("predict", toy_run, "new.csv", "--probabilities")
    result = pl.read_csv(io.StringIO(printed), infer_schema=False)

    assert status == 0
    assert result.select(NEW.columns).equals(NEW)
    assert result["prediction"].equals(sr.Classifier.from_pretrained(toy_run).predict(NEW)["prediction"])
    assert result.columns[-3:] == ["p_food", "p_sport", "p_bad weather"]
    assert json.loads(result["candidates"][0]) == [result["prediction"][0]]
    assert "of 120 rows" in notices


def test_predict_reads_standard_input_and_prints_json(toy_run):
    line = [sys.executable, "-m", "stillroom", "predict", toy_run, "-", "--json"]
    done = subprocess.run(
        line, input='id,text\n1,the soup was rice\n2,""\n', capture_output=True, text=True, check=True
    )
    first, second = map(json.loads, done.stdout.splitlines())

    assert (first["id"], first["prediction"], second["reason"]) == ("1", "food", "empty")


def test_a_clash_of_names_stops_predict_and_a_prefix_cures_it(command, files, toy_run):
    command("predict", toy_run, "new.csv", "--out", "first.parquet")
    status, _, message = command("predict", toy_run, "first.parquet", "--out", "second.xlsx")
    assert (status, "--prefix" in message, (files / "second.xlsx").exists()) == (2, True, False)

    _, printed, _ = command("predict", toy_run, "first.parquet", "--out", "second.xlsx", "--prefix", "b_", "--json")
    result = pl.read_excel("second.xlsx", columns=["prediction", "b_prediction"])
    assert result["b_prediction"].equals(result["prediction"])
    assert json.loads(printed)["rows"] == 120


def test_predict_never_replaces_its_input_and_says_what_is_certified(command, files, toy_run):
    status, _, message = command("predict", toy_run, "new.csv", "--out", files / "new.csv")

    assert (status, "another name" in message) == (2, True)
    assert "certified to agree with its teacher" in command("predict", toy_run, "new.csv")[2]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="No device stands for a full disk.")
def test_a_full_disk_under_standard_output_gets_one_message(files, toy_run):
    with Path("/dev/full").open("w") as full:
        line = [sys.executable, "-m", "stillroom", "evaluate", toy_run, "new.csv"]
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True)

    assert done.returncode == 2
    assert done.stderr.endswith("Free some space and run the same command again.\n")


def test_evaluate_gives_the_figures_of_predict(command, files, toy_run):
    pl.DataFrame({"text": [" ".join(tiny.STRANGE[i:]) for i in range(4)]}).write_csv("strange.csv")
    flags = ["--unfamiliar", "strange.csv", "--by", "SHOP", "--report", "page.html"]
    figures = json.loads(command("evaluate", toy_run, "new.csv", "--json", *flags)[1])
    predicted = NEW.hstack(sr.Classifier.from_pretrained(toy_run).predict(NEW))
    answered = predicted.filter(~pl.col("abstain"))

    assert figures["rows"] == 120
    assert figures["accuracy"] == pytest.approx((predicted["prediction"] == predicted["label"]).mean())
    assert figures["coverage"] == pytest.approx(len(answered) / 120)
    assert figures["accepted_error"] == pytest.approx((answered["prediction"] != answered["label"]).mean())
    assert figures["novelty_auroc"] > 0.95
    assert {name: group["support"] for name, group in figures["by"]["groups"].items()} == {"A": 80, "b": 40}
    assert set(figures) - set(figures["intervals"]) == {"rows", "per_class", "by", "intervals"}
    assert "By shop" in (files / "page.html").read_text()


def test_evaluate_names_a_group_that_goes_wrong(command, files, toy_run):
    NEW.with_columns(label=pl.when(shop="b").then(pl.lit("food")).otherwise("label")).write_csv("skewed.csv")
    _, printed, _ = command("evaluate", toy_run, "skewed.csv", "--by", "shop")

    assert printed.startswith("It answers ")
    assert 'Do not rely on it where shop is "b"' in printed


def test_plan_spends_nothing_and_flags_override_the_config(command, files, empty_cache, monkeypatch):
    monkeypatch.setattr(Pretrained, "load", None)
    line = ["distill", "texts.csv", "--out", "run", "--config", "toy.toml", "--plan"]
    plan = json.loads(command(*line, "--teacher-rows", 40, "--json")[1])

    assert (plan["teacher"]["rows"], plan["teacher"]["questions"]) == (40, 120)
    assert "50 rows, 3 prompts each" in command(*line)[1]
    assert not (files / "run").exists()


def test_distill_leads_with_the_verdict(command, files):
    status, printed, _ = command("distill", "texts.csv", "--out", "run", "--config", "toy.toml")

    assert status == 0
    assert printed.splitlines()[0] == json.loads((files / "run/metrics.json").read_text())["verdict"][0]
    assert "--annotations run/to_label.xlsx" in printed


def test_ctrl_c_says_what_was_kept(command, files, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LocalEnsemble, "ask", interrupt)
    status, _, message = command("distill", "texts.csv", "--out", "run", "--config", "toy.toml")

    assert status == 130
    assert message.endswith("run the same command to go on.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("new.csv --text-column txt", 'no column "txt"'),
        ("new.csv --labels food sport", '"bad weather"'),
        ("texts.csv --labels food", "only one label"),
        ("texts.csv --labels 0 1", "bare numbers"),
        ("texts.csv --teacher labels", "Label more rows"),
        ("texts.csv --teacher-model ./absent/model", "Cannot load the model"),
        ("texts.csv --student ./absent/model", "Cannot load the model"),
        ("texts.csv --teacher-model {encoder}", "cannot answer prompts"),
        ("texts.csv --teacher votes", "Found no votes"),
        ("texts.csv --teacher-rows 2", "at least 10"),
        ("texts.csv --seed 99999999999999999999", "below 4294967296"),
        ("texts.csv --max-error 5", "below 1"),
        ("texts.csv --max-error few", "--max-error"),
        ("texts.csv --colour red", "--colour"),
        ("texts.csv --annotations absent.xlsx", "absent.xlsx"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(command, files, encoder, teacher, arguments, message):
    arguments = arguments.format(encoder=encoder, teacher=teacher).split()
    status, printed, notices = command("distill", *arguments, "--out", "run", "--config", "toy.toml")

    assert (status, printed) == (2, "")
    assert notices.count("Error: ") == 1
    assert message in notices.split("Error: ")[1]
    assert not (files / "run").exists()


@pytest.mark.parametrize(("content", "message"), [("max-eror = 0.1", "max-eror"), ("= broken", "TOML")])
def test_a_bad_config_is_refused(command, files, content, message):
    (files / "bad.toml").write_text(content)
    status, _, notices = command("distill", "texts.csv", "--out", "run", "--config", "bad.toml")

    assert (status, message in notices) == (2, True)


def test_somebody_elses_report_is_never_replaced(command, files):
    (files / "report.html").write_text("mine")
    status, _, message = command("distill", "texts.csv", "--out", ".", "--config", "toy.toml")

    assert (status, (files / "report.html").read_text()) == (2, "mine")
    assert "another folder" in message
