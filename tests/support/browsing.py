"""Driving the labelling page in a browser, as a person does."""

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=20_000)

in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


def listed(page):
    """Return the images of the grid's tiles, in order."""
    expect(page.locator(".tile").first).to_be_visible()
    tiles = page.eval_on_selector_all(
        ".tile", "all => all.map(each => [+each.id.slice(6), +each.dataset.image])"
    )
    return [image for _, image in sorted(tiles)]


def tile(page, place):
    return page.locator(f"#place-{place}")


def selected(page):
    ids = page.eval_on_selector_all("[aria-selected=true]", "all => all.map(each => each.id)")
    return sorted(int(each.removeprefix("place-")) for each in ids)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def add_class(page, key, name):
    press(page, key)
    page.keyboard.insert_text(name)
    press(page, "Enter")


def saved(page):
    expect(page.locator("#saving")).to_have_text("Saved")


def look(page):
    """Wait until the page counts the guesses as seen, which is 700 ms after they came.

    The wait is on the page's own timers, which fire in order however fast or busy the machine is.
    """
    saved(page)
    expect(page.locator("body.refitting")).to_have_count(0)
    page.evaluate("new Promise(resolve => setTimeout(resolve, 700))")
