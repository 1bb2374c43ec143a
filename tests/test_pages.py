"""The page at / and every report, in headless Chromium. STILLROOM_SCREENSHOTS names a folder to keep pictures in."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest
import served
import tiny
from playwright.sync_api import expect, sync_playwright
from transformers import AutoModelForCausalLM

import stillroom as sr
from stillroom.inference.classifier import Engine

pytestmark = pytest.mark.slow

QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the path.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(params=[360, 1280], ids=["phone", "desktop"])
def page(request, browser):
    """The pages' own policy would stop a script, so it is lifted: markup must be harmless without it."""
    opened, problems = browser.new_page(viewport={"width": request.param, "height": 800}, bypass_csp=True), []
    opened.on("pageerror", problems.append)
    opened.on("request", lambda asked: asked.url.startswith(("file:", "http://127.0.0.1")) or problems.append(asked))
    yield opened
    opened.close()
    assert problems == []


def assert_sound(page, name):
    if folder := os.environ.get("STILLROOM_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}-{page.viewport_size['width']}.png"), full_page=True)
    assert page.evaluate("window.ran") is None
    assert page.locator("#bold, #italic, img[src=x]").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture(scope="module")
def reports(marked_run, tmp_path_factory):
    from stillroom.cli import main

    folder, table = tmp_path_factory.mktemp("reports"), marked_run.with_name("marked.csv")
    by = ["--by", tiny.MARKED_COLUMNS[0]]
    main(["evaluate", str(marked_run), str(table), *by, "--report", str(folder / "evaluation.html")])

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
        "pretrain": (folder / "adapted/report.html", [corpus.name]),
        "probe": (folder / "probe.html", [corpus.name]),
    }


@pytest.mark.parametrize("name", ["distill", "elastic", "evaluate", "pretrain", "probe"])
def test_a_report_shows_markup_as_text_and_fits_the_screen(page, reports, name):
    path, shown = reports[name]
    page.goto(path.as_uri())

    assert_sound(page, name)
    assert page.locator("img").count() > 0
    assert [text for text in shown if text not in page.inner_text("body")] == []


def test_the_page_shows_an_answer_and_why_it_abstained(page, marked_run):
    def ask(subject, body):
        page.get_by_label(tiny.MARKED_COLUMNS[0]).fill(subject)
        page.get_by_label("body").fill(body)
        page.get_by_role("button").click()

    expected = sr.Classifier.from_pretrained(marked_run).predict(f"{tiny.MARKUP}\nthe soup was rice").row(0, named=True)
    with served.thread(Engine(marked_run / "model"), api_key="sesame") as client:
        page.goto(str(client.base_url))
        ask(tiny.MARKUP, "the soup was rice")
        expect(page.get_by_role("alert")).to_contain_text("API key")

        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#prediction")).to_have_text(expected["prediction"])
        expect(page.get_by_role("alert")).to_be_hidden()
        assert sorted(page.locator("#probabilities td:first-child").all_inner_texts()) == sorted(tiny.MARKED_LABELS)
        assert page.inner_text("#aleatoric") == f"{expected['aleatoric']:.3f} nats"
        assert page.inner_text("#epistemic") == f"{expected['epistemic']:.3f} nats"
        assert page.inner_text("#novelty") == f"{expected['novelty']:.1%}"
        assert_sound(page, "answered")

        ask("", " ".join(tiny.STRANGE))
        expect(page.locator("#why")).to_contain_text("Set aside as unfamiliar")
        assert_sound(page, "unfamiliar")
        ask("", " ")
        expect(page.locator("#why")).to_have_text("There is no text.")

    ask("", "fog")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")


def test_the_page_works_under_its_own_policy(browser, toy_run):
    with served.thread(Engine(toy_run / "model")) as client, browser.new_page() as page:
        page.goto(str(client.base_url))
        page.get_by_label("text").fill("our goal was the match")
        page.get_by_role("button").click()
        expect(page.locator("#prediction")).to_have_text("sport")
