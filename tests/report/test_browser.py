import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import suppress

import pytest

from directcopy.encoder.run_folder import RunFolder


@pytest.fixture(scope="module")
def visit(trained_run, planted, write_report, tmp_path_factory):
    """The full page in Chromium, and all that it asked for or complained of."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    folder = shutil.copytree(trained_run.path, tmp_path_factory.mktemp("browser") / trained_run.path.name)
    address, events = write_report(RunFolder.open(folder), planted).as_uri(), []
    with playwright.sync_playwright() as driver:
        # Without the page's own content policy, which would hide a missing escape or a stray request.
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True, bypass_csp=True)
        page.on("request", lambda request: request.url == address or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        yield page, events


@pytest.fixture
def page(visit):
    return visit[0]


def test_it_asks_for_nothing_and_every_picture_decodes(visit):
    page, events = visit
    widths = page.evaluate(
        """() => Promise.all([...document.querySelectorAll('img, image')].map(async each => {
            const image = new Image();
            image.src = each.getAttribute('src') || each.getAttribute('href');
            await image.decode();
            return image.naturalWidth;
        }))"""
    )
    assert len(widths) > 150
    assert min(widths) >= 8
    assert [event for event in events if not event.startswith("data:")] == []


def test_sections_come_in_order_and_none_is_absent(page):
    assert page.eval_on_selector_all("section", "all => all.map(each => each.id)") == [
        *("verdict", "views", "history", "spectrum", "neighbours", "map"),
        *("few-labels", "oddities", "skipped", "settings"),
    ]
    assert page.locator(".absent").count() == 0
    assert page.locator(".chart").count() == 4


def test_names_stay_text(page):
    classes = {"<script>alert(1)", "$x$ 細胞", "caf\\xe9"}
    assert page.locator("script, [onerror], h1 i, #skipped b").count() == 0
    assert page.inner_text("h1") == "<i>run"
    assert set(page.locator("#map .legend li").all_inner_texts()) == classes
    assert {title.split("/")[1] for title in page.locator("#map title").all_text_contents()} == classes
    assert classes == set(page.locator("#few-labels td bdi").all_inner_texts())
    assert "<b>broken\\u202elong" in page.inner_text("#skipped")


def test_planted_copies_are_found_and_nothing_else(page):
    found = {
        card.locator("p").inner_text(): {
            path.rpartition("/")[2] for path in card.locator("figcaption").all_inner_texts()
        }
        for card in page.locator("#duplicates .card").all()
    }
    assert found == {
        "7 identical": {f"blank-{index}.png" for index in range(4)},
        "3 nearly identical": {"train-0.png", "enlarged.jpg", '"><img src=x onerror=alert(2)>.png'},
        "2 identical, in both training and held-out images, with different labels": {
            "train-1.png",
            "leaked.png",
        },
    }
    assert "blank-6.png" in page.inner_text("#duplicates details")


def test_planted_outliers_come_first_even_if_they_have_copies(page):
    first = page.locator("#outliers bdi").all_inner_texts()[:3]  # the brightened copy may be among them
    assert {path.rpartition("/")[2] for path in first} >= {"static.png", "blank-0.png"}


def test_no_picture_is_cut_to_a_square(page):
    fits = page.eval_on_selector_all("img", "all => all.map(each => getComputedStyle(each).objectFit)")
    assert set(fits) == {"contain"}


@pytest.mark.parametrize("width", [360, 1280])
def test_it_fits_and_can_be_read(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    boxes = page.eval_on_selector_all(
        ".chart text",
        """all => all.map(each => {
            const own = each.getBoundingClientRect(), frame = each.ownerSVGElement.getBoundingClientRect();
            return [own.height, own.width, Math.min(own.left - frame.left, frame.right - own.right)];
        })""",
    )
    assert min(max(height, breadth) for height, breadth, _ in boxes) >= 9
    assert min(margin for *_, margin in boxes) >= -1
    assert min(page.eval_on_selector_all("img", "all => all.map(each => each.width)")) >= 30


@pytest.mark.skipif(not shutil.which("embedding-atlas"), reason="embedding-atlas is not on PATH")
def test_embedding_atlas_opens_the_printed_command(page, cli, trained_run, planted, tmp_path):
    printed = cli("embed", trained_run.path, planted, "--out", tmp_path / "v.parquet", "--thumbnails").out
    words = [*shlex.split(printed.splitlines()[-1]), "--host", "127.0.0.1"]
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    ) as server:
        try:
            address = next(
                found[0] for line in server.stdout if (found := re.search(r"http://[\w.]+:\d+", line))
            )
            atlas = page.context.browser.new_page()
            for _ in range(60):  # it prints its address before it listens
                with suppress(Exception):
                    atlas.goto(address)
                    break
                time.sleep(0.5)
            atlas.locator('img[src^="data:image"]').first.wait_for(timeout=120_000)
            assert "125 points" in atlas.inner_text("body")
        finally:
            server.kill()
