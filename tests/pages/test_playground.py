"""The pages of `serve`, in a browser."""

from dataclasses import replace

import pytest
import served
import tiny
from playwright.sync_api import expect

import stillroom as sr
from stillroom.inference.classifier import Engine
from stillroom.trust.rule import Rule

pytestmark = pytest.mark.slow


def test_the_page_shows_an_answer_and_why_it_abstained(page, assert_sound, marked_run):
    def ask(subject, body):
        page.get_by_label(tiny.MARKED_COLUMNS[0]).fill(subject)
        page.get_by_label("body").fill(body)
        expect(page.locator("#answer")).to_be_hidden()
        page.keyboard.press("Control+Enter")

    table = tiny.marked_table(400)
    predicted = table.hstack(sr.Classifier.from_pretrained(marked_run).predict(table))
    expected = predicted.filter(~predicted["abstain"]).row(0, named=True)
    with served.thread(Engine(marked_run / "model"), api_key="sesame") as client:
        page.goto(str(client.base_url))
        ask(*(expected[column] for column in tiny.MARKED_COLUMNS))
        expect(page.get_by_role("alert")).to_have_text("Enter the API key first.")
        page.keyboard.type("sesam\n")
        expect(page.get_by_role("alert")).to_contain_text("not this server's API key")
        page.keyboard.type("e\n")

        expect(page.locator("#prediction")).to_have_text(expected["prediction"])
        expect(page.get_by_role("alert")).to_be_hidden()
        assert sorted(page.locator("#probabilities td:first-child").all_inner_texts()) == sorted(tiny.MARKED_LABELS)
        page.locator("summary").press("Enter")
        assert page.inner_text("#aleatoric") == f"{expected['aleatoric']:.3f}"
        assert page.inner_text("#novelty") == f"{expected['novelty']:.1%}"
        expect(page.locator("#cut")).to_be_hidden()
        assert_sound("answered")

        page.reload()
        ask("", " ".join(tiny.STRANGE * 100))
        expect(page.locator("#prediction")).to_have_text("Set aside")
        expect(page.locator("#why")).to_contain_text("unlike those that the model knows")
        expect(page.locator("#cut")).to_be_visible()
        assert_sound("unfamiliar")
        ask("", " ")
        expect(page.locator("#why")).to_have_text("There is no text.")

    ask("", "fog")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")


def test_the_api_is_documented_without_the_internet(page, assert_sound, toy_run):
    with served.thread(Engine(toy_run / "model")) as client:
        page.goto(f"{client.base_url}/docs")

    assert all(word in page.inner_text("body") for word in ("/v1/classify", "truncated", "503", "/health"))
    assert_sound("api")


def test_under_its_own_policy_the_page_never_says_that_a_figure_is_under_itself(browser, toy_run):
    engine = Engine(toy_run / "model")
    confidence = float(engine.score(["our goal was the match"])[0].probabilities.max())
    engine.policy = replace(engine.policy, rule=Rule(confidence + 1e-7, 1.0))
    with served.thread(engine) as client, browser.new_page() as page:
        page.goto(str(client.base_url))
        page.get_by_role("textbox").fill("our goal was the match")
        page.get_by_role("button").click()
        expect(page.locator("#why")).to_contain_text("leans to “sport”")
        figures = [float(word.strip("%,")) for word in page.inner_text("#why").split() if "%" in word]

    assert figures[0] < figures[1]
