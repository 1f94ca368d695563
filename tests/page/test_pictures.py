"""What the page shows of an image, and the columns that it filters by."""

import io

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from directcopy.data import PixelFormat
from directcopy.data.decoding.slides import Slide
from directcopy.data.items import file_item
from directcopy.data.raster import Raster
from directcopy.page import overview, pictures
from directcopy.page.columns import encoded_column


def test_bands_are_chosen_and_a_darker_display_shows_values_that_the_encoder_cuts_off(tmp_path):
    values = np.array([1000, 2001, 5000, 3000, 2500], np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", np.tile(values, (8, 8, 1)), photometric="minisblack", planarconfig=1)
    item, format = file_item(tmp_path / "a.tif"), PixelFormat(5, False, ((1000 / 65535, 3000 / 65535),) * 5)
    for display, expected in (
        ({}, [0, 255, 191]),
        ({"bands": [4, 1, 0]}, [191, 128, 0]),
        ({"bands": [1]}, 128),
        ({"bands": [2, 3, 1], "span": 5}, [102, 51, 26]),
        ({"bands": [4], "black": 0.625, "span": 0.5}, 64),
    ):
        chosen = pictures.Display(**display)
        for shown in (
            pictures.whole(item, format, chosen, 8),
            pictures.window(Raster("a", item), format, chosen, (2, 2, 4, 4), 8),
        ):
            assert np.asarray(shown)[1, 1].tolist() == expected


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("kind", ["pyramid", "slide", "map", "blocks", "samples"])
def test_the_overview_of_a_large_image_has_its_layout(kind, tmp_path, monkeypatch):
    y, x = np.indices((600, 960))
    pixels, file = np.dstack([x // 4, y // 3, np.full_like(x, 90)]).astype(np.uint8), tmp_path / "large.tif"
    if kind == "map":
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
        with rasterio.open(file, "w", "GTiff", 960, 600, 3, dtype="uint8", **place) as written:
            written.write(pixels.transpose(2, 0, 1))
            written.build_overviews([2, 4, 8])
    else:
        with tifffile.TiffWriter(file) as written:
            written.write(pixels, tile=(64, 64), subifds=2 if kind == "pyramid" else None)
            for step in (4, 8) if kind in ("pyramid", "slide") else ():
                written.write(pixels[::step, ::step], tile=(64, 64), subfiletype=1)
    monkeypatch.setattr(overview, "_MOST_AT_ONCE", 100_000)
    monkeypatch.setattr(overview, "_BLOCK", 250)
    monkeypatch.setattr(overview, "_SAMPLES", 24)
    monkeypatch.setattr(overview, "_SAMPLE", 4)
    if kind == "slide":
        monkeypatch.setattr("directcopy.data.decoding.tiff.open_tiff", lambda item, *_: Slide(item))
    if kind == "samples":
        monkeypatch.setattr(overview, "_MOST_IN_BLOCKS", 100_000)
    read, stored = [], Raster.stored
    monkeypatch.setattr(Raster, "stored", lambda self, box: read.append(box[2] * box[3]) or stored(self, box))

    raster = Raster("large", file_item(file))
    shown = np.asarray(overview.overview(raster, PixelFormat.plain(3), pictures.Display(), 96))
    assert np.abs(shown - pixels[5::10, 5::10].astype(int)).max() < (12 if kind == "samples" else 5)
    assert sum(read) <= {"blocks": 600 * 960, "samples": 24 * 15 * 16}.get(kind, 0)


def test_the_brush_gets_every_pixel_of_a_box_and_no_box_beyond_a_view(start, tmp_path):
    (folder := tmp_path / "long").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (300, 1500, 3), np.uint8)
    Image.fromarray(pixels).save(folder / "a.png")
    client = start(folder)
    reply = client.ask("brush/images/0/picture?box=1100,20,280,270&side=512")
    assert np.array_equal(Image.open(io.BytesIO(reply.body)), pixels[20:290, 1100:1380])
    (image,) = client.ask("brush/images").json
    boxes = [client.ask(f"brush/views/{view}").json["box"] for view in range(2)]
    assert (image["size"], image["lefts"]) == ([1500, 300], [box[0] for box in boxes])
    for query in (
        "box=1400,0,200,9",
        "box=0,0,1500,300",
        "box=0,0,9",
        "box=0,0,9,9&span=0",
        "box=0,0,9,9&band=x",
    ):
        assert client.ask(f"brush/images/0/picture?side=64&{query}").status == 400


@pytest.mark.parametrize(
    ("cells", "values", "numbers"),
    [
        (["img10", "", "Img9", "img10", "a"], ["a", "Img9", "img10", ""], None),
        (["10", "-2.5", "NA", "9", "1e2"], ["-2.5", "9", "10", "1e2", ""], [-2.5, 9, 10, 100, None]),
        (["1,5", "1,25", "2"], ["1,25", "1,5", "2"], [1.25, 1.5, 2]),
        (["1,500", "999"], ["999", "1,500"], [999, 1500]),
    ],
)
def test_a_column_is_ordered_as_a_person_would(cells, values, numbers):
    column = encoded_column(cells)
    assert (column["values"], column["numbers"]) == (values, numbers)
    assert [values[code] for code in column["codes"]] == [cell.replace("NA", "") for cell in cells]


def test_a_column_that_is_added_to_the_labels_can_be_filtered_by(start, few):
    client = start(few, labels={"red1.png": "red", "blue0.png": "blue"})
    assert client.ask("columns").json == ["File name"]
    header, *rows = (file := client.folder / "labels.csv").read_text().splitlines()
    rows = [row + (",r" if "red1" in row else ",b") for row in rows]
    file.write_text("\n".join([f"{header},File name", *rows]))
    assert client.ask("columns").json == ["File name", "File name (2)"]
    column = client.ask("columns?title=File+name+(2)").json
    assert "".join(column["values"][code] or "." for code in column["codes"]) == "b........r.."


def test_a_missing_image_is_named_and_stops_no_other_overlay(start, few, monkeypatch):
    monkeypatch.setattr("directcopy.tasks.segment.space._POOL", 2000)
    client = start(few)
    asked = {"patch": client.ask("brush/start").json["patch"]}
    for name, image in (("blue", 0), ("green", 4), ("red", 8)):
        client.paint(name, image, [[x, 16] for x in range(4, 28, 2)])
    (few / "green0.png").unlink()
    assert list(client.ask("brush/views/1/overlay", asked).json["shares"]) == ["blue", "red"]
    assert "green0.png" in client.changes("marks")["notices"][-1]
    for reply in client.ask("brush/views/4/overlay", asked), client.ask("brush/images/4/overview?side=64"):
        assert (reply.status // 100, b"green0.png" in reply.body) == (4, True)
