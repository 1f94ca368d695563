"""Clicks on objects, through the real server."""

import shlex
import time

import numpy as np
import pytest
from browsing import expect, listed, press, saved
from PIL import Image, ImageDraw

import directcopy
from directcopy.data import open_collection

SPOTS = [(20, 22), (70, 18), (104, 40), (44, 60), (84, 84), (22, 102)]


@pytest.fixture
def spotted(tmp_path):
    """Image n lacks spot n."""
    (folder := tmp_path / "spotted").mkdir()
    for index in range(3):
        image = Image.fromarray(np.random.default_rng(index).normal(220, 4, (128, 128, 3)).astype(np.uint8))
        for x, y in spots_of(index):
            ImageDraw.Draw(image).ellipse((x - 11, y - 11, x + 11, y + 11), (150, 40, 60))
        image.save(folder / f"{index}.png")
    return folder


def spots_of(image):
    return [spot for at, spot in enumerate(SPOTS) if at != image]


def spots_near(points):
    """Return the spot that each point lies in, or None."""
    distances = np.linalg.norm(np.reshape(points, (-1, 1, 2)) - SPOTS, axis=2)
    return [SPOTS[own.argmin()] if own.min() < 8 else None for own in distances]


def test_from_clicks_to_counts_and_to_the_objects_in_the_grid(
    start, spotted, visit, cli, tinted_run, tmp_path
):
    def point(x, y):
        frame = page.locator("#canvas").bounding_box()
        return frame["x"] + frame["width"] * (x + 0.5) / 128, frame["y"] + frame["height"] * (y + 0.5) / 128

    def confirm(text):
        expect(page.locator("#primary")).to_contain_text(text)
        expect(page.locator("#primary")).to_be_enabled()
        page.clock.fast_forward(700)
        press(page, "Enter")
        saved(page)

    client = start(spotted)
    for spot in spots_of(0):
        client.click("object", 0, spot)
    page = visit("about:blank")
    page.clock.install()
    page.goto(f"{client.address}count")
    expect(page.locator("#title")).to_have_text("0.png")
    for count in (6, 5):  # the second click removes the first
        page.mouse.click(*point(112, 112))
        expect(page.locator(".clicked")).to_have_count(count)
    page.get_by_label("Width").fill("24")
    press(page, "Enter")
    confirm("Confirm 5 objects")
    confirm("Next image")

    expect(page.locator(".found")).to_have_count(5)
    page.mouse.move(*point(2, 2)), page.mouse.down(), page.mouse.move(*point(60, 80)), page.mouse.up()
    confirm("Confirm 2 objects in the rectangle")
    page.mouse.click(*point(*SPOTS[5]))
    expect(page.locator(".give small")).to_have_text("4")
    press(page, "Control+z")
    expect(page.locator(".give small")).to_have_text("5")
    saved(page)
    rows = [row for row in client.rows("clicks.csv") if row["path"] == "1.png"]
    assert [rows[0][title] for title in ("label", "left", "top", "right", "bottom")] == [
        "(area)",
        "2",
        "2",
        "61",
        "81",
    ]
    assert spots_near([(int(row["x"]), int(row["y"])) for row in rows[1:]]) == [SPOTS[0], SPOTS[3]]

    page.get_by_role("button", name="Export").click()
    assert cli(*shlex.split(page.locator(".command code").inner_text())[1:]).status == 0
    again = directcopy.count(
        tinted_run, spotted, client.folder / "clicks.csv", tmp_path / "again", width=24, quiet=True
    )
    objects = [(float(row["x"]), float(row["y"])) for row in client.rows("counted/objects.csv")]
    assert objects == [*zip(*again.to_frame()[["x", "y"]].to_numpy().T, strict=True)]
    assert sorted(spots_near(objects)) == sorted(spot for image in range(3) for spot in spots_of(image))

    press(page, "Escape")
    page.get_by_role("button", name="Label the objects").click()
    assert len(listed(page)) > 5
    expect(page.locator("#totals")).to_have_text("0 of 15 labelled")
    page.get_by_role("link", name="Back to the clicks").click()
    expect(page.locator("#totals")).to_have_text("7 clicks on 2 images")


def test_a_labelled_object_keeps_its_box_when_the_objects_are_found_anew(start, spotted, client_of):
    def objects_page():
        page = client_of(client.address + client.ask("count/label", {}).json, client.folder / "objects")
        for _ in range(3000):
            if {"project", "failure"} & (state := page.ask("start").json).keys():
                break
            time.sleep(0.02)
        assert "project" in state, state
        return page

    client = start(spotted)
    for spot, name in zip(spots_of(0), "aabbb", strict=True):
        client.click(name, 0, spot)
    assert "confirm an image" in client.ask("count/label", {}).body.decode()
    client.click("(area)", 0, (0, 0), (128, 128)), client.edit("clicks", width=24)
    client.click("a", 0, (60, 110), found=True)  # as from a tab that confirms the same image later
    client.click("(none)", 1, SPOTS[0])
    first = objects_page()
    assert sorted(first.on_disk().values()) == [*"aabbb"]
    assert [row["path"] for row in first.rows("boxes.csv")].count("1.png") == 4
    first.label("odd", last := len(first.ask("ids").json) - 1)
    labels, path, narrow = first.on_disk(), first.path(last), first.rows("boxes.csv")

    client.edit("clicks", width=30)
    second = objects_page()
    assert (first.ask("ids").status, second.on_disk(), len(second.labels())) == (403, labels, 6)
    assert (boxes := second.rows("boxes.csv")) != narrow
    second.label("a", 0, chosen="audit", drawn_from=14, position=1), client.edit("clicks", width=24)
    assert sorted(map(str, objects_page().rows("boxes.csv"))) == sorted(map(str, boxes))
    (spotted / "2.png").rename(spotted / "moved.png")
    client = start(spotted)
    third = objects_page()
    assert (third.on_disk()[path.replace("2.png", "moved.png")], len(third.labels())) == ("odd", 6)
    assert len(third.rows("boxes.csv")) == 14
    for spot in spots_of(2):  # a box that is clicked away goes, and its image still counts, as 0
        client.click("(none)", 2, spot)
    assert len(objects_page().ask("ids").json) == 9
    assert open_collection(third.folder / "boxes.csv").empty.paths == ["moved.png"]
