"""Headless Chromium, at two widths and in both themes. STILLROOM_SCREENSHOTS names a folder to keep pictures in."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
SCREENS = {f"{width}-{theme}": (width, theme) for width in (360, 1280) for theme in ("light", "dark")}

# This gives the lowest contrast of any visible text with what lies behind it, as WCAG defines it.
LOWEST_CONTRAST = """() => {
    const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
        .reduce((sum, part, place) => sum + part * [0.2126, 0.7152, 0.0722][place], 0.05);
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
    };
    const worded = [...document.body.querySelectorAll("*")]
        .filter((each) => each.checkVisibility() && each.innerText?.trim());
    const ratios = worded.map((each) => luminance(getComputedStyle(each).color) / luminance(behind(each)));
    return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the path.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def page(screen, browser):
    """The pages' own policy would stop a script, so it is lifted: markup must be harmless without it."""
    width, theme = SCREENS[screen]
    problems = []
    with browser.new_context(viewport={"width": width, "height": 800}, color_scheme=theme, bypass_csp=True) as context:
        context.on("weberror", problems.append)
        context.on(
            "request", lambda asked: asked.url.startswith(("file:", "http://127.0.0.1")) or problems.append(asked)
        )
        yield context.new_page()
    assert problems == []


@pytest.fixture
def assert_sound(page, screen):
    def check(name):
        if folder := os.environ.get("STILLROOM_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{screen}.png"), full_page=True)
        assert page.evaluate("window.ran") is None
        assert page.locator("#bold, #italic, img[src=x]").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
        is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert is_white == screen.endswith("light")

    return check
