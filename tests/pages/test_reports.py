"""Every report, in a browser."""

import json

import polars as pl
import pytest
import tiny
from transformers import AutoModelForCausalLM

import stillroom as sr
from stillroom.generation.review import review_page
from stillroom.generation.sampler import EMPTY_TEXT, Sample, failed

pytestmark = pytest.mark.slow

QUESTIONS = ["Can I use it?", "How often is it wrong?", "What do I do next?"]


@pytest.fixture(scope="module")
def reports(marked_run, several_run, tmp_path_factory):
    from stillroom.cli import main

    folder, table = tmp_path_factory.mktemp("reports"), marked_run.with_name("marked.csv")
    mislabelled = pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.lit(tiny.MARKED_LABELS[0])).otherwise("label")
    tiny.marked_table(900)[400:].with_columns(label=mislabelled).write_csv(new_rows := folder / "new.csv")
    by = ["--by", tiny.MARKED_COLUMNS[0]]
    main(["evaluate", str(marked_run), str(new_rows), *by, "--report", str(folder / "evaluation.html")])
    main(["count", str(marked_run), str(new_rows), *by, "--report", str(folder / "count.html")])
    pl.read_csv(new_rows).with_columns(old=pl.col("label").shift()).write_csv(both := folder / "both.csv")
    against = ["--label-column", "label", "--against", "old"]
    main(["evaluate", str(marked_run), str(both), *against, "--report", str(folder / "comparison.html")])

    value = json.dumps({tiny.MARKED_LABELS[1]: tiny.MARKUP, "size": None})
    spans = {f"/{tiny.MARKED_LABELS[1]}": (5, 5 + len(tiny.MARKUP))}
    sample = Sample(text=value, forced=False, spans=spans, confidence={tiny.MARKED_LABELS[1]: 0.3, "size": 0.9})
    review = review_page("mail.csv", [f"Send {tiny.MARKUP} now.", ""], [sample, failed(EMPTY_TEXT)])
    (folder / "review.html").write_text(review, encoding="utf-8")

    elastic = {"student": "elastic", "elastic": {"channels": 3, "ngrams": 1}, "training": {"epochs": 1}}
    sr.distill(table, folder / "elastic", text_column=tiny.MARKED_COLUMNS, **elastic)

    model = tiny.saved(folder / "base", tiny.model("llama", AutoModelForCausalLM), tiny.tokenizer("<s> $A"))
    pl.read_csv(table).select(text="body").write_csv(corpus := folder / "<b id=bold>.csv")
    sr.pretrain(model, corpus, folder / "adapted", probe={"corpus": corpus, "limit": 20})
    sr.probe(folder / "adapted/model", against=model, corpus=corpus, limit=20, report=folder / "probe.html")
    return {
        "distill": (marked_run / "report.html", [tiny.MARKUP, *tiny.MARKED_LABELS]),
        "elastic": (folder / "elastic/report.html", tiny.MARKED_LABELS),
        "evaluate": (folder / "evaluation.html", [tiny.MARKUP, tiny.MARKED_COLUMNS[0], *tiny.MARKED_LABELS]),
        "several": (several_run / "report.html", list(tiny.TOPICS)),
        "count": (folder / "count.html", tiny.MARKED_LABELS),
        "comparison": (folder / "comparison.html", [tiny.MARKUP, "It is better than"]),
        "review": (folder / "review.html", [tiny.MARKUP, tiny.MARKED_LABELS[1]]),
        "pretrain": (folder / "adapted/report.html", [corpus.name]),
        "probe": (folder / "probe.html", [corpus.name]),
    }


@pytest.mark.parametrize(
    "name", ["distill", "elastic", "evaluate", "several", "count", "comparison", "review", "pretrain", "probe"]
)
def test_a_report_shows_markup_as_text_and_fits_the_screen(page, assert_sound, reports, name):
    path, shown = reports[name]
    page.goto(path.as_uri())

    assert_sound(name)
    assert page.locator("mark" if name == "review" else "img").count() > 0
    assert [text for text in shown if text not in page.inner_text("body")] == []


@pytest.mark.parametrize("name", ["distill", "evaluate"])
def test_a_classifiers_report_opens_with_three_answers(page, screen, reports, name):
    page.goto(reports[name][0].as_uri())
    assert page.locator("h2").all_inner_texts()[:3] == QUESTIONS

    if screen.startswith("1280"):
        box = page.locator("header").bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]


def test_an_evaluation_names_the_weakest_label_and_shows_its_mistakes(page, reports):
    page.goto(reports["evaluate"][0].as_uri())

    assert page.locator("header a").inner_text() == tiny.MARKED_LABELS[0]
    assert [tiny.MARKUP in text for text in page.locator(".mistakes li").all_inner_texts()] == [True] * 5
