"""Finding one's way on the page: filters, Back, the selection, the display, and narrow windows."""

import io
import re

import numpy as np
import pytest
import tifffile
from browsing import expect, listed, look, press, saved, selected, tile
from PIL import Image

import directcopy


def expect_colour(locator, colour):
    """A browser may paint a picture some frames after it has come."""
    for _ in range(100):
        # The page's policy would refuse the style with which a screenshot hides the caret.
        shot = Image.open(io.BytesIO(locator.screenshot(caret="initial"))).convert("RGB")
        if (seen := shot.getpixel((shot.width // 2, shot.height // 2))) == pytest.approx(colour, abs=2):
            return
    pytest.fail(f"The screen shows {seen}, and not {colour}.")


def test_filtering_and_sorting_by_folder_name_and_a_column(start, few, visit):
    ages = {"red0": 9, "red1": 100, "red2": "", "red3": 20, "blue0": 35, "green0": 10}
    for name in ages:
        (folder := few / ("a/deep" if name.startswith("red") else "ab")).mkdir(parents=True, exist_ok=True)
        (few / f"{name}.png").rename(folder / f"{name}.png")
    rows = [f"{file.relative_to(few)},,{ages.get(file.stem, '')}" for file in sorted(few.rglob("*.png"))]
    (table := few / "table.csv").write_text("\n".join(["path,label,age", *rows]))
    client = start(table)
    number = {client.path(image).rpartition("/")[2][:-4]: image for image in range(12)}
    page = visit(client.address)

    def shows(names):
        images = [str(number[name]) for name in names.split()]
        expect(page.locator(".tile")).to_have_count(len(images))
        for place, image in enumerate(images):
            expect(tile(page, place)).to_have_attribute("data-image", image)

    listed(page)
    press(page, "f")  # picks cannot be filtered, so All opens
    page.get_by_label("Value").select_option(label="a")
    shows("red0 red1 red2 red3")
    page.get_by_label("Sort by").select_option("age")
    shows("red0 red3 red1 red2")
    page.get_by_label("Direction").select_option("descending")
    shows("red1 red3 red0 red2")
    page.get_by_label("Filter by").select_option("age")
    expect(page.locator(".tile")).to_have_count(12)
    page.get_by_label("Condition").select_option("is at least")
    page.get_by_label("Value").fill("10")
    shows("red1 blue0 red3 green0")
    expect(page.locator("#filter output")).to_have_text("4 of 12")
    expect(page.locator("#target")).to_have_text("a/deep/red1.png · age: 100")

    page.reload()
    shows("red1 blue0 red3 green0")
    press(page, "Control+a", "u")
    saved(page)
    assert set(client.labels()) == {number[name] for name in ("red1", "blue0", "red3", "green0")}
    page.get_by_label("Filter by").select_option("File name")
    expect(page.get_by_label("Condition")).to_have_value("contains")
    page.get_by_label("Value").press_sequentially("PURPLE1")  # these keys are no shortcuts here
    page.locator("#empty").get_by_role("button", name="Remove the filter").click()
    expect(page.locator(".tile")).to_have_count(12)
    assert len(client.labels()) == 4


def test_back_the_large_view_and_the_counts_keep_the_place_and_the_selection(one_wrong, visit):
    client, _ = one_wrong
    page = visit(f"{client.address}#view=class&name=red&order=doubtful")
    listed(page)
    press(page, *["ArrowDown"] * 6, "Shift+ArrowRight", "Shift+ArrowRight")
    images, top = listed(page), page.evaluate("grid.scrollTop")
    assert (selected(page), top > 300) == ([36, 37, 38], True)
    chosen = [int(tile(page, place).get_attribute("data-image")) for place in selected(page)]

    press(page, "m")
    expect(page.locator("#title")).to_have_text("More like this")
    assert listed(page)[0] == chosen[2]
    press(page, "ArrowRight", "2")  # a new list of the class would lack this image
    look(page)
    page.get_by_role("button", name="Back").click()
    expect(page.locator("#title")).to_have_text("red")
    assert (listed(page), selected(page), page.evaluate("grid.scrollTop")) == (images, [36, 37, 38], top)

    # In the large view a key acts on the image that shows, which then leaves the selection.
    before = client.labels()
    press(page, "Space", "u", "Space")
    saved(page)
    assert client.labels() == before | {chosen[2]: ""}
    assert (selected(page), page.evaluate("grid.scrollTop")) == ([36, 37], top)
    counts = page.locator(".class", has_text="green").locator(".counts").bounding_box()
    page.mouse.click(counts["x"] + 20, counts["y"] + 10)
    saved(page)
    assert [client.labels()[image] for image in chosen] == ["green", "green", ""]


def test_accepting_the_screen_passes_over_what_is_left_out(one_wrong, visit):
    client, _ = one_wrong
    page = visit(f"{client.address}#view=class&name=red")
    images, before = listed(page), set(client.labels())
    press(page, "ArrowRight", "o", "o", "ArrowLeft", "o")  # the second is taken back in
    page.reload()
    expect(tile(page, 1)).to_have_accessible_name("Left out")
    expect(page.locator(".tile:not([data-picture])")).to_have_count(0)
    look(page)
    press(page, "a")
    saved(page)
    accepted = set(client.labels()) - before
    assert accepted == set(images[: len(accepted) + 1]) - {images[1]}
    assert len(accepted) > 5


def test_brightness_contrast_and_a_band_change_what_is_seen(start, tmp_path, visit):
    (folder := tmp_path / "plain").mkdir()
    for index in range(4):
        Image.fromarray(np.full((32, 32, 3), (40, 80, 100 + index), np.uint8)).save(folder / f"{index}.png")
    page = visit(f"{start(folder).address}#view=all")
    picture = tile(page, 0).locator("img")
    expect(picture).to_be_visible()
    press(page, "b")
    page.get_by_role("slider", name="Brightness").fill("1")
    expect_colour(picture, (80, 160, 200))
    page.get_by_role("slider", name="Contrast").fill("1")
    page.get_by_label("Show").select_option(label="Green alone")
    expect(picture).to_have_attribute("src", re.compile("band=1"))

    page.goto(page.url.partition("#")[0] + "brush")  # the choice lasts, and holds for the brush too
    expect(page.locator("#title")).to_have_text("0.png")
    expect_colour(page.locator("#canvas"), [2 * 160 - 127.5] * 3)
    page.get_by_role("button", name="Brightness").click()
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#picture")).not_to_have_attribute("src", re.compile("band"))
    expect_colour(page.locator("#canvas"), (40, 80, 100))


def test_any_three_of_five_deep_bands_can_be_shown(start, tmp_path, visit):
    (folder := tmp_path / "bands").mkdir()
    for index in range(4):  # the rim of each band spans 0 to 1000, and band b holds 200 b + 100 within it
        pixels = np.tile(np.arange(100, 1000, 200, np.uint16), (32, 32, 1))
        pixels[: 3 + index], pixels[-3:] = 0, 1000
        tifffile.imwrite(folder / f"{index}.tif", pixels, photometric="minisblack", planarconfig="contig")
    directcopy.train(folder, run := tmp_path / "run", backbone="tiny", steps=0, report=False, quiet=True)
    page = visit(f"{start(folder, run).address}#view=all")

    def shows(picture, *bands):
        expect(picture).to_have_js_property("complete", True)
        expect_colour(picture, [0.255 * (200 * b + 100) for b in bands])

    listed(page)
    shows(picture := tile(page, 0).locator("img"), 0, 2, 4)
    press(page, "b")
    page.get_by_label("Show").select_option(label="Band 4 alone")
    expect(picture).to_have_attribute("src", re.compile("band=3$"))
    shows(picture, 3, 3, 3)
    page.get_by_label("Show").select_option(label="Colour")
    page.locator("#display").get_by_label("Red").select_option(label="Band 2")
    page.get_by_label("Blue").select_option(label="Band 1")
    expect(picture).to_have_attribute("src", re.compile("band=1&band=2&band=0"))
    shows(picture, 1, 2, 0)
    page.goto(page.url.partition("#")[0] + "brush")
    expect(page.locator("#title")).to_have_text("0.tif")
    shows(page.locator("#picture"), 1, 2, 0)


def test_no_window_scrolls_sideways_or_hides_a_button(one_wrong, visit):
    outside = """() => [...document.querySelectorAll("button, a, select, input, dialog, .card")]
        .filter((each) => each.checkVisibility({visibilityProperty: true}))
        .filter((each, _, __, box = each.getBoundingClientRect()) => box.right > innerWidth || box.left < 0)
        .map((each) => each.outerHTML)"""
    client, _ = one_wrong
    page = visit("about:blank")
    for address, keys, shown in (
        ("#view=class&name=red", ["f"], "#filter"),
        ("#view=suspects", ["Space"], ".stage"),
        ("#view=accuracy", ["?"], "dialog"),
        ("brush", ["i"], "dialog"),
        ("count", [], "#width"),
    ):
        if page.goto(client.address + address) is None:  # only the end of the address changed
            page.reload()
        expect(page.locator(".tile, .card, #picture[src]").first).to_be_visible()
        press(page, *keys)
        expect(page.locator(shown)).to_be_visible()
        for width in (961, 701, 360):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(outside) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_my_label_is_right(one_wrong, visit):
    client, wrong = one_wrong
    page = visit(f"{client.address}#view=suspects")
    expect(tile(page, 0)).to_have_accessible_name("Labelled green, but looks like red")
    page.get_by_role("button", name="My label is right").click()
    expect(tile(page, 0)).to_have_accessible_name("Labelled green")
    press(page, "Control+z")
    expect(tile(page, 0)).to_have_accessible_name("Labelled green, but looks like red")
    look(page)  # the refit from before the undo may still come, and has no doubt
    key = page.locator(".give", has_text="green").locator("kbd").inner_text()
    press(page, key)  # giving the same class again says the same
    saved(page)
    page.reload()
    expect(page.locator("#empty")).to_contain_text("No label looks wrong")
    assert client.labels()[wrong] == "green"


def test_an_audit_leads_to_its_confusions_and_to_the_guesses_that_need_a_look(start, visit, monkeypatch):
    client = start()
    paths = client.project.session.images.paths
    sample = client.ask("audit?count=41").json
    names = [paths[image].split("/")[1] for image, _ in sample]
    names[mistake := names.index("red")] = "blue"
    ids = client.ask("ids").json
    answers = zip(names[:40], sample, strict=False)
    client.edit(
        uses={name: {"name": name} for name in names},
        items=[[{"class": name, **origin}, [ids[image]]] for name, (image, origin) in answers],
    )
    client.label(names[40], asked_again := sample[40][0], chosen="accepted")

    page = visit(f"{client.address}#view=audit")
    expect(page.locator(".stage img")).to_have_attribute("data-image", str(asked_again))
    assert page.locator(".tag:visible").count() == 0
    press(page, "Delete", "Enter", "a", "u", "Escape")
    page.get_by_role("button", name="Ask the skipped ones again").click()
    expect(page.locator(".stage img")).to_have_attribute("data-image", str(asked_again))
    assert client.labels()[asked_again] == names[40]
    page.locator(".give", has_text=names[40]).click()
    press(page, "Escape")
    page.get_by_role("link", name="blue taken for red").click()
    assert listed(page)[0] == sample[mistake][0]
    page.get_by_role("button", name="Back").click()

    # These classes are so easy that all guesses would pass together, so half of them are held back.
    predictions = client.project.session.predictions()
    expect(page.locator("#accuracy")).to_contain_text(predictions.more_labels.advice)
    expect(page.locator("#accuracy")).to_contain_text(predictions.accept(95).advice)
    real = predictions.accept(60)  # the planted mistake is a sure guess, which rules out 80
    assert real.accepted.any()
    half = real._replace(accepted=real.accepted & (np.arange(210) % 2 == 0))
    monkeypatch.setattr(type(predictions), "accept", lambda _, percent: {80: half}[percent])
    left = set(np.flatnonzero(~half.accepted).tolist()) - set(client.labels())
    page.get_by_label("The unseen ones must be").select_option("80")
    page.get_by_role("button", name=f"Check the other {len(left)}").click()
    images = listed(page)
    assert set(images) <= left
    assert predictions.confidence[images].tolist() == sorted(predictions.confidence[[*left]])[: len(images)]
    page.get_by_role("button", name="Export").click()
    expect(page.locator("dialog")).to_contain_text("taken unseen at 80%")
    assert [row["accepted"].lower() == "true" for row in client.rows("classes.csv")] == half.accepted.tolist()
