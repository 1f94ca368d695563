"""The real server, driven through its page in Chromium and Firefox."""

import io
import math
import re

import numpy as np
import pytest
from browsing import (
    add_class,
    expect,
    in_both_browsers,
    in_firefox,
    listed,
    look,
    press,
    saved,
    selected,
    tile,
    with_double_clicks,
)
from PIL import Image

import directcopy


def colour(client, image):
    return client.path(image).split("/")[1]


@in_both_browsers
def test_from_nothing_to_an_export_by_keyboard_alone(start, visit):
    client = start()
    page, keys = visit(client.address), {}
    picks = listed(page)
    for place in range(50):  # a class of very like images may first come below the fold
        expect(tile(page, place)).to_have_class(re.compile("cursor"))
        if (name := colour(client, int(tile(page, place).get_attribute("data-image")))) in keys:
            press(page, "ArrowRight")
        else:
            add_class(page, keys.setdefault(name, str(len(keys) + 1)), name)
        if len(keys) == 3:
            break
    saved(page)
    assert {(row["label"], row["chosen"]) for row in client.rows()} == {(name, "first") for name in keys}

    press(page, "Home")
    expect(tile(page, 0)).to_have_accessible_name(f"Labelled {colour(client, picks[0])}")
    expect(page.locator(".counts i")).to_have_count(3)
    assert listed(page)[:20] == picks[:20]  # the guesses came, and nothing moved
    look(page)
    count = page.locator("#primary").inner_text().split()[1]
    press(page, "a")
    saved(page)
    assert len(client.rows()) == 3 + int(count) > 8
    assert all(label == path.split("/")[1] for path, label in client.on_disk().items())
    assert [row["chosen"] for row in client.rows()[3:]] == ["accepted"] * int(count)
    press(page, "Control+z")
    saved(page)
    assert len(client.rows()) == 3
    press(page, "Control+Shift+z", "Shift+V")
    expect(page.locator("#accuracy")).to_be_focused()
    press(page, "Tab", "Enter")

    expect(page.locator(".stage img")).to_be_visible()
    press(page, "u")
    for _ in range(12):
        image = page.locator(".stage img").get_attribute("data-image")
        assert page.locator(".tag:visible, .compare:visible, .counts i").count() == 0
        press(page, "ArrowRight")  # an audit's images cannot be skipped
        press(page, keys[colour(client, image)])
    press(page, "Escape")
    expect(page.locator(".card").first.locator("tr")).to_have_count(3)
    figure = client.project.session.predictions().estimate.new_images
    expect(page.locator(".figure small")).to_have_text(f"{math.floor(figure.low)}–{math.ceil(figure.high)}%")
    expect(page.locator(".card").nth(1)).to_contain_text(
        re.compile("new images.*12 images.*wider for 1 image")
    )
    audited = [row for row in client.rows() if row["chosen"] == "audit" and row["label"]]
    assert [row["label"] for row in audited] == [row["path"].split("/")[1] for row in audited]
    assert (len(audited), {row["drawn_from"] for row in audited}) == (12, {"210"})

    press(page, "Shift+Tab", "Enter")
    expect(page.locator("dialog .command")).to_contain_text("classifier.safetensors NEW_IMAGES")
    assert len(client.rows("classes.csv")) == 210
    press(page, "Escape")
    expect(page.locator("#accuracy")).to_be_focused()


def test_selecting_and_changing_classes(start, visit):
    client = start()
    page = visit(f"{client.address}#view=all")
    tile(page, 1).click()
    tile(page, 3).click(modifiers=["Shift"])
    tile(page, 8).click(modifiers=["ControlOrMeta"])
    assert selected(page) == [1, 2, 3, 8]
    add_class(page, "1", "first")
    tile(page, 4).hover()
    page.mouse.down()
    tile(page, 11).hover()  # there are six columns
    page.mouse.up()
    assert selected(page) == [4, 5, 10, 11]
    add_class(page, "/", "second")
    press(page, "Home", "u")
    saved(page)
    labels = {0: ""} | dict.fromkeys([1, 2, 3, 8], "first") | dict.fromkeys([4, 5, 10, 11], "second")
    assert client.labels() == labels

    def change(name):
        page.get_by_label(f"Rename, merge or delete {name}").click()
        return page.locator("dialog")

    change("second").get_by_label("Name").fill("other")
    page.locator("dialog").get_by_label("Key").select_option("1")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".give")).to_have_text(["1other", "2first"])
    change("other").get_by_label("Merge into").select_option("first")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator(".counts span")).to_have_text(["8 labelled"])
    change("first").get_by_role("button", name="Delete it and its 8 labels").click()
    saved(page)
    assert (client.labels(), list(client.classes())) == ({0: ""}, [])
    press(page, *["Control+z"] * 3)
    saved(page)
    assert (client.labels(), list(client.classes())) == (labels, ["first", "second"])

    press(page, "Control+a", "/", "c", "o", "Enter")  # `co` is in `second`
    saved(page)
    assert list(client.on_disk().values()) == ["second"] * 210
    assert page.locator(".tile").count() < 100
    press(page, "End", "Delete")
    expect(tile(page, 209)).to_be_in_viewport()
    saved(page)
    assert 209 not in client.labels()

    names = ["copepod_cyclopoid_oithona", "copepod_cyclopoid_oithona_eggs"]
    add_class(page, "3", names[1])
    press(page, "ArrowLeft")
    add_class(page, "4", names[0])
    saved(page)
    ending, whole = (tile(page, 209).locator(each).last.bounding_box() for each in ("bdi span", "bdi"))
    assert ending["width"] > 15  # `eggs` shows, although the name is cut short
    assert ending["x"] + ending["width"] <= whole["x"] + whole["width"]
    change("first").get_by_role("button", name="Delete it").click()
    expect(page.locator(".give")).to_have_text(["2second", f"3{names[1]}", f"4{names[0]}"])


@with_double_clicks
def test_each_view_lists_what_the_session_says(one_wrong, visit):
    client, wrong = one_wrong
    session = client.project.session
    answers = session.predictions()
    page = visit(f"{client.address}#view=class&name=red&order=doubtful")
    images = listed(page)
    assert {answers.classes[answers.guesses[image]] for image in images} == {"red"}
    assert not set(images) & set(session.labels)
    confidence = answers.confidence[images].round(4).tolist()
    assert confidence == sorted(confidence)

    examples = page.eval_on_selector_all(
        ".examples img", "all => all.map(each => each.src.split('/').at(-2))"
    )
    assert len(examples) == 8
    assert str(wrong) not in examples

    press(page, "Space")
    expect(page.locator(".stage img")).to_have_attribute("data-image", str(images[0]))
    expect(page.locator(".compare h3")).to_have_text(["Your red", "Your green", "Nearest images"])
    press(page, "m")
    expect(page.locator("#title")).to_have_text("More like this")
    assert listed(page)[:9] == [images[0], *session.neighbours(images[0], 8)]

    page.get_by_role("link", name="Looks wrong").click()
    expect(page.locator(".tile")).to_have_count(1)
    expect(tile(page, 0)).to_have_accessible_name("Labelled green, but looks like red")
    look(page)
    press(page, "Enter")
    saved(page)
    assert client.labels()[wrong] == "red"

    press(page, "/", "g", "Shift+Enter")
    expect(page.locator("#title")).to_have_text("green")
    expect(page.locator(".tile:not([data-picture])")).to_have_count(0)
    look(page)
    count = int(page.locator("#primary").inner_text().split()[1])
    page.locator("#primary").dblclick(delay=100)
    saved(page)
    assert len(client.labels()) == 24 + count


def test_a_guess_or_a_suggestion_that_has_only_just_come_is_not_accepted(one_wrong, visit):
    def accepted_only_after_a_look(image):
        before = client.labels()
        press(page, "Enter")
        expect(page.locator("#toast")).to_contain_text("1 guess changed just now")
        saved(page)
        assert client.labels() == before
        page.clock.run_for(700)
        press(page, "Enter")
        saved(page)
        assert client.labels() == before | {image: "red"}

    client, wrong = one_wrong
    page = visit("about:blank")
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    # The first answers doubt no label. So the next bring a suggestion, while that image's class stays.
    answers = client.ask("answers").json | {"suspects": []}
    page.route("**/answers*", lambda route: route.fulfill(json=answers), times=1)
    page.goto(f"{client.address}#view=class&name=red")
    accepted_only_after_a_look(listed(page)[0])
    page.get_by_role("link", name="Looks wrong").click()
    expect(tile(page, 0)).to_have_accessible_name("Labelled green, but looks like red")
    accepted_only_after_a_look(wrong)


@with_double_clicks
def test_a_refit_takes_neither_the_focus_nor_a_click_from_a_button(one_wrong, visit):
    def refit(image):
        client.label("blue", image)  # as from another tab
        expect(page.locator("#totals")).to_have_text(f"{25 + image} of 210 labelled")
        look(page)

    client, _ = one_wrong
    page = visit(f"{client.address}#view=accuracy")
    button = page.get_by_role("button", name="Start an audit")
    button.focus()
    refit(0)
    expect(button).to_be_focused()

    page.goto(f"{client.address}#view=all")
    tile(page, 20).dblclick()
    expect(page.locator(".facts .path")).to_contain_text(".png")
    page.get_by_role("button", name="Actual size").hover()
    page.mouse.down()
    refit(1)
    page.mouse.up()
    expect(page.locator(".stage.actual")).to_be_visible()


@in_firefox
def test_names_stay_text_and_faults_show(start, visit, few):
    markup = "<img src=x onerror=alert(1)>"
    (few / "blue0.png").rename(few / f"{markup}.png")
    client = start(few)
    (few / "blue1.png").unlink()
    page = visit(f"{client.address}#view=all")
    expect(page.locator("#target")).to_have_text(f"{markup}.png")
    add_class(page, "1", f"{markup} قط")
    expect(tile(page, 0).locator("bdi")).to_have_text(f"{markup} قط")
    expect(tile(page, 1)).to_have_attribute("data-picture", "failed")
    add_class(page, "2", "NA")
    expect(page.locator(".banner")).to_contain_text("A table would not keep “NA”")
    expect(page.locator(".give bdi")).to_have_text([f"{markup} قط", "Class 2"])
    tile(page, 1).click()
    press(page, "Space")
    expect(page.locator(".stage")).to_contain_text("blue1.png")
    assert page.locator("[onerror]").count() == 0


def test_a_start_that_fails_says_why_on_the_page(start, visit, few):
    (few / "red0.png").write_bytes(b"no image")
    pages = []

    def show(address):
        pages.append(visit(address))
        expect(pages[0].locator("#waiting h1")).to_have_text("Looking at your images")

    with pytest.raises(directcopy.InputError, match=r"red0\.png"):
        start(few, show=show, strict=True)
    expect(pages[0].locator("#waiting .advice")).to_contain_text("red0.png")


@in_firefox
def test_the_brush_paints_where_the_pointer_is_and_the_overlay_follows(start, few, visit):
    client = start(few)
    page = visit(client.address)
    page.get_by_role("link", name="Brush").click()
    expect(page.locator("#title")).to_have_text("blue0.png")
    frame = page.locator("#canvas").bounding_box()
    for key, name, row in (("1", "<b>top", 4), ("2", "bottom", 27)):
        add_class(page, key, name)
        x, y = frame["x"] + frame["width"] * 4.5 / 32, frame["y"] + frame["height"] * (row + 0.5) / 32
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + frame["width"] / 2, y)
        page.mouse.up()
    expect(page.locator("#overlay")).to_be_visible()
    rows = client.rows("marks.csv")
    assert {(row["path"], row["y"], row["label"]) for row in rows} == {
        ("blue0.png", "4", "<b>top"),
        ("blue0.png", "27", "bottom"),
    }
    assert (rows[0]["x"], rows[-1]["x"]) == ("4", "20")
    page.locator(".give").first.press("Enter")
    expect(page.locator(".active .give")).to_contain_text("<b>top")
    press(page, "Control+z")
    expect(page.locator("#overlay")).to_be_hidden()
    expect(page.locator(".give").first).to_be_focused()
    assert {row["label"] for row in client.rows("marks.csv")} == {"<b>top"}


def strike(page, key, code, **more):
    """Send a key as another keyboard, or an input method, does."""
    send = """(sent) => document.activeElement.dispatchEvent(
        new KeyboardEvent("keydown", {...sent, bubbles: true, cancelable: true}))"""
    page.evaluate(send, {"key": key, "code": code, **more})


@in_both_browsers
def test_other_keyboards_and_input_methods(start, few, visit):
    client = start(few)
    page = visit(f"{client.address}#view=all")
    listed(page)
    for digit in "12345":
        add_class(page, digit, f"class {digit}")
    press(page, "6")
    page.keyboard.insert_text("よう")
    strike(page, "Enter", "Enter", keyCode=229)  # Safari, as the characters are confirmed
    page.keyboard.insert_text("せい")
    press(page, "Enter")
    size = int(page.locator("#size").input_value())
    strike(page, "-", "Digit6")  # French
    expect(page.locator("#toast")).to_contain_text("For ようせい, hold Shift")
    assert int(page.locator("#size").input_value()) < size
    strike(page, "+", "Digit1")  # Czech
    assert int(page.locator("#size").input_value()) == size
    strike(page, "6", "Digit6", shiftKey=True)
    strike(page, "&", "Digit1")
    strike(page, "ě", "Digit2")
    strike(page, "г", "KeyU")  # Russian
    strike(page, "#", "Digit3", modifierAltGraph=True)
    strike(page, "4", "Numpad4")
    strike(page, "z", "KeyW", ctrlKey=True)  # French again
    saved(page)
    names = [*(f"class {digit}" for digit in "12345"), "ようせい", "ようせい", "class 1", "class 2", ""]
    assert client.labels() == dict(enumerate(names))

    page.get_by_role("link", name="Brush").click()
    expect(page.locator("#title")).to_have_text("blue0.png")
    for digit in "123":
        press(page, "/")
        page.keyboard.insert_text("class")
        strike(page, "Enter", "Enter", keyCode=229)
        page.keyboard.insert_text(f" {digit}")
        press(page, "Enter")
    for key, digit in (("&", 1), ('"', 3), ("é", 2)):
        strike(page, key, f"Digit{digit}")
        expect(page.locator(".active .give")).to_have_text(f"{digit}class {digit}")


def test_the_brush_on_a_large_image(start, tmp_path, visit):
    def drag(*places):
        page.mouse.move(*places[0])
        page.mouse.down()
        for place in places[1:]:
            page.mouse.move(*place)
        page.mouse.up()
        saved(page)

    (folder := tmp_path / "large").mkdir()
    stripes = np.tile(np.array([0, 255], np.uint8), (1000, 2200))  # grey, unless every pixel shows
    Image.fromarray(stripes).save(folder / "wide.png")
    Image.fromarray(stripes[:40, :40]).save(folder / "small.png")
    client = start(folder)
    page = visit(f"{client.address}brush")
    expect(page.locator("#title")).to_have_text("small.png")
    press(page, "i")
    page.get_by_label("Find an image").press_sequentially("WID")
    press(page, "Enter")
    expect(page.locator("#title")).to_contain_text("wide.png, part")
    add_class(page, "1", "a")

    press(page, *"+++++")
    overview = page.locator("#overview").bounding_box()
    page.mouse.click(overview["x"] + overview["width"] * 0.85, overview["y"] + overview["height"] / 2)
    expect(page.locator("#title")).to_have_text("wide.png, part 2 of 2")
    expect(page.locator("#detail")).to_be_visible()
    box = page.locator("#easel").bounding_box()
    x, y = round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)
    # A browser may paint a picture some frames after it has a place on the page.
    clip = {"x": x, "y": y, "width": 40, "height": 4}
    shots = (page.screenshot(clip=clip, caret="initial") for _ in range(100))
    assert any(np.asarray(Image.open(io.BytesIO(shot)).convert("L")).std() > 40 for shot in shots)

    # Up and out of sight, across above the picture, and back in: two strokes, and nothing between them.
    drag((x, y), (x, 20), (x + 200, 20), (x + 200, y))
    marks = np.array([(int(row["x"]), int(row["y"])) for row in client.rows("marks.csv")])
    zoom = page.locator("#canvas").bounding_box()["width"] / 2200
    assert marks[0] == pytest.approx((3740, 500), abs=20)  # where the overview was clicked
    assert len({row["stroke"] for row in client.rows("marks.csv")}) == 2
    assert np.abs(np.abs(marks[:, 0] - marks[0, 0] - 100 / zoom) - 100 / zoom).max() < 4
    assert marks[0, 1] - marks[:, 1].min() == pytest.approx(box["height"] / 2 / zoom, abs=12)

    press(page, "ArrowLeft")
    expect(page.locator("#title")).to_have_text("wide.png, part 1 of 2")
    press(page, "Control+z")
    expect(page.locator("#title")).to_have_text("wide.png, part 2 of 2")
