"""The browser's side of saving: its outbox, a second tab, and undo."""

import shutil
import socket
from urllib.parse import urlsplit

from browsing import add_class, expect, in_both_browsers, listed, press, saved, tile

from directcopy.page.folder import remember


def draw(page, height):
    frame = page.locator("#canvas").bounding_box()
    page.mouse.move(frame["x"] + 20, y := frame["y"] + frame["height"] * height)
    page.mouse.down()
    page.mouse.move(frame["x"] + 120, y)
    page.mouse.up()


def change(page, name):
    page.get_by_label(f"Rename, merge or delete {name}").click()
    return page.locator("dialog")


def test_unsaved_labels_outlast_a_full_disk_and_a_reload(start, visit, few, full_disk):
    client = start(few)
    page, other = (visit(f"{client.address}#view=all") for _ in range(2))
    page.on("dialog", lambda dialog: dialog.accept())
    listed(page), listed(other)
    with full_disk():
        add_class(page, "1", "blue")
        expect(page.locator(".banner.failure")).to_contain_text("Make room")
        page.reload()
        expect(tile(page, 0)).to_have_accessible_name("Labelled blue, not saved yet")
        assert client.on_disk() == {}
    tile(other, 8).click()
    add_class(other, "/", "red")
    for tab in (page, other):
        expect(tab.locator(".tag.label:not(.unsaved)")).to_have_count(2)
    assert client.on_disk() == {"blue0.png": "blue", "red0.png": "red"}


@in_both_browsers
def test_work_done_while_stopped_reaches_its_images_in_a_changed_folder(start, visit, few, tinted):
    client = start(few)
    page, brush = visit(f"{client.address}#view=all"), visit(f"{client.address}brush")
    listed(page)
    expect(brush.locator("#title")).to_have_text("blue0.png")
    client.stop()
    add_class(brush, "1", "sky")
    draw(brush, 0.2)
    page.bring_to_front()
    for key, name in (("1", "blue"), ("2", "N/A"), ("3", "navy")):
        add_class(page, key, name)
    change(page, "navy").get_by_label("Name").fill("null")  # which the server will refuse
    press(page, "Enter", "2", "3", "1", "Control+z")
    expect(page.locator(".banner.failure")).to_contain_text("8 changes not saved. The server does not answer")

    (few / "blue0.png").rename(few / "moved.png")
    shutil.copy(tinted / "test/red/00.png", few / "blue0.png")
    shutil.copy(tinted / "test/red/01.png", few / "added.png")
    client = start(few)
    expect(page.locator("#waiting")).to_contain_text("That page saves the 8 changes")
    again = visit(f"{client.address}#view=all")
    expect(again.locator(".tag.label:not(.unsaved)")).to_have_count(5)
    saved(again)
    expect(again.locator(".banner")).to_have_count(2)
    kept = {"moved": "blue", "blue1": "Class 2", "blue2": "navy", "blue3": "Class 2", "green0": "navy"}
    assert client.on_disk() == {f"{name}.png": label for name, label in kept.items()}
    assert {(row["path"], row["label"]) for row in client.rows("marks.csv")} == {("moved.png", "sky")}


def test_undo_leaves_a_newer_label_and_an_edit_of_the_table_can_be_taken_back(start, visit, few):
    client = start(few)
    page = visit(f"{client.address}#view=all")
    tile(page, 0).click()
    tile(page, 1).click(modifiers=["Shift"])
    add_class(page, "7", "blue")
    saved(page)
    client.label("blue", 1)  # as from another tab
    press(page, "Control+z")
    expect(page.locator(".banner")).to_contain_text("Undo left 1 label alone")
    expect(page.locator(".give")).to_have_text(["7blue"])
    assert client.labels() == {1: "blue"}

    (file := client.folder / "labels.csv").write_text(file.read_text().replace('"blue"', '"teal"'))
    expect(page.locator(".report")).to_contain_text("changed 1 label. blue1.png: blue → teal")
    expect(tile(page, 1)).to_have_accessible_name("Labelled teal")
    page.get_by_role("button", name="Take it back").click()
    expect(tile(page, 1)).to_have_accessible_name("Labelled blue")
    expect(page.locator(".report")).to_have_count(0)


def test_a_brush_class_stays_one_through_a_rename_in_another_tab_and_its_undo(start, visit, few):
    def classes(tab):
        return tab.eval_on_selector_all(
            ".class", "all => all.map(row => row.style.getPropertyValue('--colour'))"
        )

    client = start(few)
    page = visit(f"{client.address}brush")
    expect(page.locator("#title")).to_have_text("blue0.png")
    for key, name in (("1", "slip"), ("2", "sky")):
        add_class(page, key, name)
    colour = classes(page)[1]
    change(page, "slip").get_by_role("button", name="Delete it").click()
    saved(page)
    other = visit(f"{client.address}brush")
    expect(other.locator("#title")).to_have_text("blue0.png")
    expect(other.locator(".give")).to_have_text(["2sky"])
    assert classes(other) == [colour]
    other.route("**/changes*", lambda route: route.abort())  # so that it does not hear of the rename
    change(page, "sky").get_by_label("Name").fill("air")
    press(page, "Enter")
    saved(page)
    draw(other, 0.2)
    expect(other.locator(".active .give")).to_have_text("2air")
    press(page, "Control+z")
    draw(page, 0.4)
    saved(page)
    assert {(row["label"], row["value"]) for row in client.rows("marks.csv")} == {("sky", "1")}
    assert len({row["stroke"] for row in client.rows("marks.csv")}) == 2


def test_work_that_waits_on_another_port_is_named_until_it_is_saved(start, visit, few):
    client = start(few)
    page, port = visit(f"{client.address}#view=all"), urlsplit(client.address).port
    listed(page)
    client.stop()
    add_class(page, "1", "blue")
    page.close()
    with socket.create_server(("127.0.0.1", port)):
        client = start(few)
    expect(visit(client.address).locator(".banner")).to_contain_text(f"run it with --port {port}.")
    client.stop()
    remember(client.folder, port=port)
    client = start(few)
    expect(visit(f"{client.address}#view=all").locator(".tag.label:not(.unsaved)")).to_have_count(1)
    assert client.on_disk() == {"blue0.png": "blue"}
    assert page.context.cookies() == []
