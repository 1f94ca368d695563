"""Driving the labelling page in a browser, as a person does."""

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=20_000)

in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)
in_firefox = pytest.mark.parametrize("browser", ["firefox"], indirect=True)
# Firefox's driver sends a double click as two single ones.
with_double_clicks = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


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
    """Wait until the guesses are those of the labels, and have shown for long enough to be accepted."""
    page.evaluate(
        """async () => {
            const part = (name) => import(new URL(`static/${name}.js`, location));
            const [{ answersAreCurrent }, { allSteady, on }] = await Promise.all(["sync", "store"].map(part));
            await answersAreCurrent();
            if (!allSteady()) await new Promise((resolve) => on("steady", resolve));
            await new Promise(requestAnimationFrame);
        }"""
    )
