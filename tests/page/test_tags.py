"""Several tags an image, on the page."""

import shlex

import numpy as np
import pytest
from browsing import add_class, expect, listed, look, press, saved, tile
from PIL import Image

import directcopy

TAGS = "blue", "green", "red"


@pytest.fixture
def mixed(tmp_path):
    """Textures in which each of three colours is strong or weak. A file's name tells which."""
    (folder := tmp_path / "mixed").mkdir()
    for index in range(64):
        strong = [index >> bit & 1 for bit in (2, 1, 0)]
        pixels = np.random.default_rng(index).normal(60 + 130 * np.array(strong), 6, (32, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index:02}.png")
    return folder


def tags_of(image):
    return [tag for bit, tag in enumerate(TAGS) if image >> bit & 1]


def truth(images):
    return {f"{image:02}.png": ";".join(tags_of(image)) or "none" for image in images}


def test_tags_by_keys_and_clicks_to_an_audit_and_an_export(start, mixed, visit, cli):
    client = start(mixed, task="tags", labels=truth(range(32, 64)))
    page = visit(f"{client.address}#view=all")
    listed(page), look(page)
    press(page, "t", "3", "1", "3", "ArrowRight")  # a second press takes the tag away
    tile(page, 3).click(modifiers=["Shift"])
    page.locator(".give", has_text="green").click()
    tile(page, 3).click()
    press(page, "1")
    add_class(page, "4", "odd; one")
    expect(tile(page, 3)).to_have_accessible_name("Labelled blue, green, odd one")
    press(page, "Control+z", "ArrowRight")
    look(page)
    press(page, "Enter")
    expect(tile(page, 4)).to_have_accessible_name("Labelled red")
    assert client.on_disk() == truth([*range(5), *range(32, 64)])

    press(page, "f")
    page.get_by_label("Value").select_option(label="red")
    expect(page.locator("#filter output")).to_have_text("32 of 64")
    assert listed(page)[:5] == [4, 5, 6, 7, 12]
    page.get_by_label("Remove the filter").click()

    sample = client.ask("audit?count=21").json
    ids = {name: details["id"] for name, details in client.classes().items()}
    client.edit(
        items=[
            [
                {"class": ";".join(map(ids.get, tags_of(image))) or ";", **origin},
                [client.project.catalog("labels").ids[image]],
            ]
            for image, origin in sample[:20]
        ]
    )
    page.goto(f"{client.address}#view=audit")
    expect(page.locator(".stage img")).to_have_attribute("data-image", str(last := sample[20][0]))
    before = client.on_disk()
    press(
        page, "Enter", "1", "2", "3", *(str(1 + TAGS.index(tag)) for tag in TAGS if tag not in tags_of(last))
    )
    assert client.on_disk() == before  # half an answer is none
    press(page, "Enter", "Escape")
    saved(page)
    assert [row["label"] for row in client.rows() if row["position"] == "21"] == [*truth([last]).values()]
    for heading in ("Share of the collection", "Precision", "Recall"):
        expect(
            page.locator(".card", has=page.get_by_role("heading", name=heading)).locator("tr")
        ).to_have_count(3)

    page.get_by_role("button", name="Export").click()
    command = shlex.split(page.locator(".command code").inner_text().replace("NEW_IMAGES", str(mixed)))
    assert cli(*command[1:]).status == 0
    for table in ("classes.csv", next((client.folder / "batches").glob("*.csv"))):
        assert {row["path"]: row["label"] for row in client.rows(table)} == truth(range(64))


def test_a_project_keeps_its_task_and_a_saved_classifier_its_tags(start, mixed, tinted_run, tmp_path):
    with pytest.raises(directcopy.InputError, match="pick --task number"):
        directcopy.label(tinted_run, mixed, tmp_path / "project", task="number")
    with pytest.raises(directcopy.InputError, match="add --task tags"):
        start(mixed, labels=truth(range(16)))
    client = start(mixed, task="tags", labels=truth(range(16)))
    assert "as one tag" in client.change_class("red", name="red, or pink").body.decode()
    with pytest.raises(directcopy.InputError, match="were given with --task tags"):
        start(mixed, task="class")
    (client.folder / "project.sqlite").unlink()
    client = start(mixed)
    assert (list(client.classes()), client.on_disk()) == (list(TAGS), truth(range(16)))

    client.ask("export", {}), client.stop()
    client = start(mixed, client.folder.rename(tmp_path / "earlier") / "classifier.safetensors")
    client.change_class("green", deleted=True), client.change_class("blue", name="sky")
    answers = client.ask("answers").json
    assert [answers["classes"][guess] for guess in answers["guesses"][16:24]] == [
        *["none", "sky"] * 2,
        *["red", "red;sky"] * 2,
    ]


def test_a_stale_sheet_adds_and_removes_only_its_own_tags(start, mixed):
    client = start(mixed, task="tags", labels={"00.png": "a;b", "01.png": "a"})
    stale = (file := client.folder / "labels.csv").read_text()
    client.label("c", 0, 1, change="add")
    file.write_text(stale.replace('"a;b"', '"d, b"').replace('"a"', '"a;N/A"'))
    assert "00.png: a;b;c → b;c;d" in client.changes()["reports"][0]["examples"]
    assert client.on_disk() == {"00.png": "b;c;d", "01.png": "a;N/A"}
