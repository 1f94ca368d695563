"""Labels and layouts as other tools write them."""

import errno
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import directcopy
from directcopy import InputError
from directcopy.data import PixelFormat, ReadOptions, load_pixels, open_collection

NAMES = ["cat", "dog", "cat", "dog"]
ROWS = [("path", "label"), *((f"set/photos/p{at}.jpg", name) for at, name in enumerate(NAMES))]


@pytest.fixture(autouse=True)
def photos(tmp_path, make):
    return make(tmp_path, *(path for path, _ in ROWS[1:]))


def labels(data, **flags):
    return open_collection(data, reading=ReadOptions().but(flags)).label_names()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,breed", "p{0},{1}"),
        ("Path,label", "set/photos/p{0}.jpg,{1}"),
        ("", "photos/p{0}.jpg {1}"),
        ("", "photos/p{0}.jpg,{1}"),
        ("filename, cat, dog", "photos/p{0}.jpg, {2}, {3}"),
        ("filename,cat,dog,note", "photos/p{0}.jpg,{2}.0,{3}.0,number {0}"),
        ("annotator,choice,id,image", "1,{1},{0},/data/upload/1/0a1b2c3{0}-p{0}.jpg"),
        ("choice,image", "{1},http://127.0.0.1/data/local-files/?d=photos%2Fp{0}.jpg"),
    ],
)
def test_other_tools_tables(tmp_path, load, photos, header, row):
    rows = (row.format(at, name, 1 - at % 2, at % 2) for at, name in enumerate(NAMES))
    (file := tmp_path / "set/list.txt").write_text("\n".join([header, *rows]))
    assert labels(file) == NAMES
    np.testing.assert_array_equal(load(file, strict=True).images, list(photos.values()))


def write_workbook(file):
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def rows(row, cell):
        return "".join(row.format("".join(map(cell.format, cells))) for cells in ROWS)

    def links(kind, target):
        link = f'<Relationship Id="r" Type="{office}/{kind}" Target="{target}"/>'
        return f"<Relationships>{link}</Relationships>"

    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    ods = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": '<office:document-content><table:table table:name="a">'
        f"{rows('<table:table-row>{}</table:table-row>', cell)}</table:table></office:document-content>",
    }
    cells = rows("<row>{}</row>", '<c t="inlineStr"><is><t>{}</t></is></c>')
    xlsx = {
        "_rels/.rels": links("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{office}">'
        '<sheets><sheet name="a" r:id="r"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links("worksheet", "worksheets/a.xml"),
        "xl/worksheets/a.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in (ods if file.suffix == ".ods" else xlsx).items():
            archive.writestr(name, text)


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_workbooks(tmp_path, name):
    write_workbook(file := tmp_path / name)
    assert labels(file) == NAMES
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        labels(file)


def test_a_table_that_is_not_understood_prints_a_flag_that_works(cli, tmp_path):
    rows = (f"{at},{path},{name}" for at, (path, name) in enumerate(ROWS[1:]))
    (file := tmp_path / "a.csv").write_text("\n".join(["Nr,Bild,Art des Tiers", *rows]))
    for said in (cli("check", tmp_path).err, cli("check", file).refusal):
        assert "Its columns are Nr, Bild, Art des Tiers" in " ".join(said.split())
    flag = shlex.split(re.search("--columns .*", " ".join(said.split()))[0])
    assert cli("check", file, *flag, "--json").json["class_counts"] == {"cat": 2, "dog": 2}
    assert "no column `Tier`" in cli("check", file, "--columns", "path=Bild,label=Tier").refusal


def test_columns_name_those_of_parquet_files_and_data_sets(tmp_path, photos):
    files = [(tmp_path / path).read_bytes() for path in photos]
    columns = {"left": files, "right": files[::-1], "kind": NAMES, "label": ["x"] * 4}
    parquet.write_table(pa.table(columns), file := tmp_path / "a.parquet")
    rows = datasets.Dataset.from_dict(columns).cast_column("left", datasets.Image())
    assert labels(rows, columns="label=kind") == NAMES
    for column, step in (("left", 1), ("right", -1)):
        found = open_collection(
            file, reading=ReadOptions().but({"columns": {"path": column, "label": "kind"}})
        )
        assert found.label_names() == NAMES
        images = load_pixels(found, 8, PixelFormat.plain(3)).images
        np.testing.assert_array_equal(images, list(photos.values())[::step])


def test_a_saved_data_set_with_its_scratch_files_and_a_split_of_class_labels(tmp_path, photos, table):
    features = {"image": datasets.Image(), "split": datasets.ClassLabel(names=["test", "train"])}
    columns = {"image": [str(tmp_path / path) for path in photos], "split": [1, 1, 0, 1]}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).save_to_disk(tmp_path / "saved")
    saved = datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"other": 1})
    assert list((tmp_path / "saved").glob("cache-*.arrow"))
    saved.to_parquet(tmp_path / "a.parquet")
    expected = [(features["split"].int2str(number), None) for number in saved["split"]]
    for data in ("saved", "a.parquet"):
        assert list(table(open_collection(tmp_path / data)).values()) == expected


def test_folders_of_unlabelled_images_and_labels_that_go_unread(tmp_path, make, caplog):
    make(tmp_path / "a", "_unlabeled/a.png", "cat/a.png", "dog/a.png", "no_label/a.png")
    (tmp_path / "a/labels.json").write_text("{}")
    assert labels(tmp_path / "a") == ["", "cat", "dog", ""]
    assert "labels.json seems to hold labels" in caplog.text


def test_shards_with_tables_of_metadata_beside_them(tmp_path, caplog):
    for shard in ("00000", "00001"):
        shutil.make_archive(tmp_path / "a" / shard, "tar", tmp_path / "set/photos")
        parquet.write_table(pa.table({"key": ["p0"], "status": ["success"]}), tmp_path / f"a/{shard}.parquet")
    assert (labels(tmp_path / "a"), caplog.text) == ([""] * 8, "")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_name_that_is_not_utf_8_is_found_again(tinted_run, tmp_path, make, suffix):
    made = make(tmp_path / "a", "d\udcffg/\udce9.png", "b.png", "c.png")
    directcopy.pick(tinted_run, tmp_path / "a", 3, tmp_path / f"todo{suffix}", quiet=True)
    found = open_collection(tmp_path / f"todo{suffix}")
    assert sorted(found.paths) == sorted(made)
    assert found.items["length"].all()


def test_a_full_disk_leaves_no_cut_copy(cli, tinted_run, tmp_path, monkeypatch):
    copy, calls = shutil.copyfileobj, []

    def fills_up(source, target):
        if calls.append(source) or calls[1:]:
            target.write(source.read(20))
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfileobj", fills_up)
    words = ("--count", 3, "--out", tmp_path / "todo.csv", "--copy-to", tmp_path / "sort")
    assert "Make room" in cli("pick", tinted_run, tmp_path / "set", *words).err
    (copied,) = (tmp_path / "sort").iterdir()
    assert copied.read_bytes() == Path(calls[0].name).read_bytes()


@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (8, 8, 3)])
def test_an_edit_through_an_open_memory_map_is_seen(tinted_run, tmp_path, rng, shape):
    (tmp_path / "a").mkdir()
    array, encoder = (
        np.lib.format.open_memmap(tmp_path / "a/x.npy", "w+", "u1", shape),
        directcopy.load(tinted_run),
    )
    for _ in range(2):
        array[:] = rng.integers(0, 256, shape)
        for data in (tmp_path / "a", tmp_path / "a/x.npy", array):
            found = directcopy.embed(encoder, data, quiet=True).vectors
            np.testing.assert_allclose(found, encoder.embed(np.array(array)), atol=1e-5)
