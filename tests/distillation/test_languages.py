"""Tables and labels in other languages than English."""

import json

import numpy as np
import polars as pl
import pytest
import tiny

import stillroom as sr
from stillroom.core.labels import declared_labels
from stillroom.data.languages import UNCLEAR, languages_of
from stillroom.distillation import defaults
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.teachers.names.meanings import meanings_of

SENTENCES = {
    "en": "The parcel arrived three days late, and nobody answered my messages.",
    "de": "Das Paket kam drei Tage zu spät, und niemand hat auf meine Nachrichten geantwortet.",
    "ru": "Посылка пришла на три дня позже, и никто не ответил на мои сообщения.",
    "zh": "包裹晚了三天才到，而且没有人回复我的消息。",
}
TOPICS = ["delivery", "refund", "broken item"]


def chosen(texts, labels=TOPICS, **settings):
    settings = DistillSettings(labels=labels, **settings)
    table = pl.DataFrame({"text": [f"{texts[row % len(texts)]} {row}" for row in range(100)]})
    return defaults.default_models(read_rows(table, settings), settings)


def test_a_text_gets_its_language_and_dna_gets_none():
    assert languages_of([*SENTENCES.values(), "ACGTTGCA" * 30]) == [*SENTENCES, UNCLEAR]


@pytest.mark.parametrize("languages", [["de"], ["zh"], ["en", "en", "ru"]], ids=str)
def test_a_table_that_is_not_english_gets_multilingual_models(languages):
    models = chosen([SENTENCES[code] for code in languages])

    assert (models.student, models.prompted) == (defaults.MULTILINGUAL_ENCODER, None)
    assert languages[-1] in models.cause


def test_a_few_foreign_rows_change_nothing():
    assert chosen([SENTENCES["en"]] * 19 + [SENTENCES["de"]]) == defaults.ENGLISH


@pytest.mark.parametrize(
    "labels",
    [
        ["ham", "spam"],
        ["0", "1"],
        ["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"],
        ["a", "b"],
        ["pos", "neg"],
        ["yes", "no"],
    ],
    ids=str,
)
def test_short_english_labels_change_nothing(labels):
    assert chosen([SENTENCES["en"]], labels) == defaults.ENGLISH


@pytest.mark.parametrize(
    "settings",
    [{"labels": ["Lieferung", "Rückerstattung"]}, {"labels": ["да", "нет"], "question": "Это жалоба на доставку?"}],
)
def test_foreign_labels_for_english_texts_change_only_the_teacher(settings):
    models = chosen([SENTENCES["en"]], **settings)

    assert (models.student, models.encoders) == (defaults.ENGLISH.student, (defaults.MULTILINGUAL_ENCODER,))


def test_yes_no_and_other_are_understood_in_other_languages():
    yes, no = meanings_of(declared_labels(["ja", "nein"]), "Ist das eine Beschwerde?")

    assert (yes.phrase, no.residual) == ("Ist das eine Beschwerde?", True)
    assert [each.residual for each in meanings_of(declared_labels(["体育", "政治", "其他"]), None)] == [
        False,
        False,
        True,
    ]


def test_a_run_says_that_it_turns_to_them_and_reports_each_language(encoder, monkeypatch, command, tmp_path, capsys):
    monkeypatch.setattr(defaults, "MULTILINGUAL", defaults.replace(defaults.MULTILINGUAL, student=encoder))

    def table(seed):
        foreign = np.array([SENTENCES["ru"], SENTENCES["de"]] * 150)
        return tiny.table(300, seed).with_columns(text=pl.col("text") + " " + pl.Series(foreign))

    sr.distill(table(0), tmp_path / "run", teacher="labels", training={"epochs": 1})
    assert f"so the student is multilingual: {encoder}" in capsys.readouterr().err
    table(1).write_csv(tmp_path / "test.csv")
    figures = json.loads(command("evaluate", tmp_path / "run", tmp_path / "test.csv", "--json")[1])

    assert {"de", "ru"} <= json.loads((tmp_path / "run" / "metrics.json").read_text())["languages"].keys()
    assert "By language" in (tmp_path / "run" / "report.html").read_text()
    assert [figures["languages"][code]["support"] for code in ("de", "ru")] == pytest.approx([150, 150], abs=5)
