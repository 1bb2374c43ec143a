"""The labelling page, in a browser, by keyboard alone."""

import polars as pl
import pytest
import served
import tiny
from labellers import answer, copied, session_of, wrong_topic
from playwright.sync_api import expect

import stillroom as sr
from stillroom.serving.labelling.app import application

pytestmark = pytest.mark.slow

MANY = {f"{topic} {word}": f"Texts about {word}." for topic, words in tiny.TOPICS.items() for word in words[:4]}
MANY[tiny.MARKED_LABELS[1]] = tiny.MARKUP


@pytest.fixture(scope="module")
def many_labels(shared, encoder):
    """A run with thirteen described labels, and markup in its texts, its columns and its labels."""

    def build(folder):
        names = list(MANY)
        table = tiny.marked_table(600).with_columns(
            label=pl.Series([names[row % 13] if row < 90 else None for row in range(600)])
        )
        labels = {name: {"description": description} for name, description in MANY.items()}
        settings = {"student": encoder, "teacher": "labels", "training": {"epochs": 1}}
        sr.distill(table, folder / "run", text_column=tiny.MARKED_COLUMNS, labels=labels, **settings)

    return shared("many labels", build) / "run"


def press(page, key):
    """Press a key that answers or undoes, and wait for the text that follows."""
    count = page.inner_text("#count")
    page.keyboard.press(key)
    expect(page.locator("#count")).not_to_have_text(count)


def press_right_key(page):
    press(page, str(1 + list(tiny.TOPICS).index(tiny.topic_of(page.inner_text("#text")))))


def test_from_the_first_text_to_a_certificate(page, assert_sound, toy_run, tmp_path):
    run = copied(toy_run, tmp_path)
    with served.running_app(application(session_of(run))) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#count")).to_contain_text("0 of")
        first = page.inner_text("#text")
        press(page, "?")
        expect(page.locator("#aim")).to_contain_text("You could not tell 1.")
        assert_sound("labelling")
        press(page, "Control+z")
        assert page.inner_text("#text") == first

        for _ in range(3):
            press_right_key(page)
        fourth = page.inner_text("#text")
        page.reload()
        expect(page.locator("#text")).to_have_text(fourth)

        session = session_of(run)
        answer(session, session.state()["certify"]["wanted"] - 4)
        page.reload()
        expect(page.locator("#text")).not_to_be_empty()
        press_right_key(page)
        expect(page.get_by_role("button", name="Test the model")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#usable")).to_contain_text("Yes, for the rows that it answers.")
        assert_sound("verdict")

        page.goto(f"{client.base_url}/report")
        expect(page.locator("h1")).to_have_text("Yes, for the rows that it answers.")


def test_many_labels_are_typed_ahead_and_markup_is_text(page, assert_sound, many_labels, tmp_path):
    session = session_of(copied(many_labels, tmp_path))
    with served.running_app(application(session)) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#next")).to_contain_text("must improve")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("combobox")).to_be_focused()
        assert tiny.MARKUP in page.inner_text("#text")
        assert page.locator("#choices small").all_inner_texts() == list(MANY.values())
        assert_sound("type-ahead")

        page.keyboard.type("\nnothing like it\n")
        expect(page.locator("#choices")).to_have_text("No label matches that.")
        page.keyboard.press("Control+a")
        page.keyboard.type("SPO")
        page.keyboard.press("ArrowDown")
        press(page, "Enter")
        page.keyboard.type("r&d")
        press(page, "Enter")
        assert_sound("typed")

    given = [session.run.manifest.labels.names[each.truth] for each in session.run.store.read().values()]
    assert given == [f"sport {tiny.TOPICS['sport'][1]}", tiny.MARKED_LABELS[1]]


def test_two_tabs_a_held_key_and_a_stopped_server_double_nothing_under_the_pages_own_policy(browser, toy_run, tmp_path):
    run = copied(toy_run, tmp_path)
    with browser.new_page() as first, browser.new_page() as second:
        with served.running_app(application(session_of(run))) as client:
            for tab in (first, second):
                tab.goto(str(client.base_url))
                expect(tab.locator("#count")).to_contain_text("0 of")
            first.keyboard.down("1")
            expect(first.locator("#count")).to_contain_text("1 of")
            for _ in range(5):
                first.keyboard.down("1")
            press(second, "2")
            expect(second.get_by_role("alert")).to_contain_text('answered elsewhere already, with "food"')

        text = second.inner_text("#text")
        second.keyboard.press("2")
        expect(second.get_by_role("alert")).to_contain_text("did not answer")
        assert second.inner_text("#text") == text
    assert session_of(run).state()["certify"]["done"] == 1


def test_a_model_that_cannot_pass_is_improved_and_then_asks_for_fresh_labels(browser, toy_run, tmp_path):
    run = copied(toy_run, tmp_path)
    session = session_of(run)
    tested = answer(session, 100, wrong_topic)
    session.look()

    with served.running_app(application(session)) as client, browser.new_page() as page:
        page.goto(str(client.base_url))
        page.get_by_role("button", name="Improve it").press("Enter")
        for _ in range(3):
            press_right_key(page)
        page.get_by_role("button", name="Retrain now").press("Enter")
        expect(page.locator("#retraining")).to_be_visible()
        page.get_by_role("button", name="to test it").press("Enter", timeout=300_000)
        expect(page.locator("#count")).to_contain_text("until the verdict")

        assert page.inner_text("#text") not in tested
        assert "3 have a label" in (run / "report.html").read_text()


def test_several_labels_are_ticked_and_then_saved(page, assert_sound, several_run, tmp_path):
    run = copied(several_run, tmp_path)
    session = session_of(run)
    with served.running_app(application(session)) as client:
        page.goto(str(client.base_url))
        page.click("#to-certify")
        for key in "1323":
            page.keyboard.press(key)
        expect(page.locator("#submit")).to_contain_text("Save: bad weather; food")
        assert_sound("labelling several")
        press(page, "Enter")
        expect(page.locator("#submit")).to_contain_text("Save: no label")
        press(page, "Enter")

    assert [each.truth for each in session.run.store.read().values()] == [0b11, 0]
