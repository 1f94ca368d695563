import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from directcopy import InputError
from directcopy.data import open_collection

EXPECTED = {"i/b, c;d.png": ("train", "café"), "i/a.png": ("test", "big dog"), "ü.png": ("train", None)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, make):
    folder = tmp_path_factory.mktemp("manifest")
    make(folder, *EXPECTED)
    return folder


@pytest.fixture
def read(folder, table):
    def rows(text):
        (folder / "list.csv").write_text(text, encoding="utf-8")
        return table(open_collection(folder / "list.csv"))

    return rows


@settings(max_examples=100)
@given(
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from([("path", "label", "split"), (" File Name", "CLASS", "Subset ")]),
    order=st.permutations(range(3)),
    title=st.sampled_from([[], ["Images"], ["Our survey, 2024; file"], ["File", "", ""]]),
    blank=st.sampled_from([[], ["", "", ""]]),
    path_of=st.sampled_from([str, "./{}".format, lambda path: path.replace("/", "\\")]),
)
def test_every_dialect_reads_the_same(
    folder, table, separator, encoding, newline, quoting, header, order, title, blank, path_of
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting)
    writer.writerow(title)
    for row in [header, *((path_of(path), name, split) for path, (split, name) in EXPECTED.items())]:
        writer.writerows([[row[column] for column in order], blank])
    (folder / "list.csv").write_bytes(text.getvalue().encode(encoding))
    assert list(table(open_collection(folder / "list.csv")).items()) == list(EXPECTED.items())


def test_paths_alone_and_absolute(read, folder):
    assert list(read(f"Images\n\npath\ni/b, c;d.png\n{folder}/i/a.png\ni/a.png\n")) == [
        "i/b, c;d.png",
        "i/a.png",
    ]


def test_numbers_as_spreadsheets_write_them(read):
    rows = read('path,label\ni/a.png,3.0\nü.png,3.00e+00\0\n"i/b, c;d.png",NaN\n')
    assert [name for _, name in rows.values()] == ["3", "3", None]
    assert [name for _, name in read("path,y\ni/a.png,-1\nü.png,1").values()] == ["-1", "1"]


def test_a_missing_file_is_skipped_and_makes_no_class(read, folder, load):
    read("path,label\ni/a.png,cat\nTotal,1\n")
    pixels = load(folder / "list.csv")
    assert (pixels.classes, pixels.skipped) == (("cat",), [("Total", "does not exist")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,class,category\ni/a.png,a,b\n", "`class` and `category` could each be the label"),
        ("file,image\ni/a.png,ü.png\n", "`file` and `image` could each be the path"),
        ("path,split\ni/a.png,train\nü.png,fold 2\n", "Line 3 .* 'fold 2'"),
        ("path,label\ni/a.png,a\ni\\a.png,b\n", "Lines 2 and 3"),
        ("path,label\ni/b, c;d.png,a\n", "Line 2 .* 3 values"),
        ('path,label\ni/a.png,"a\nü.png,b\n', "quote near line 2"),
        ("path,label\n", "lists no images"),
        ("path\nnowhere.png\n", "None of the files"),
    ],
)
def test_ambiguity_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_caption_may_have_commas_and_lines(read):
    rows = read('path,label,caption\ni/a.png,cat,"Small, grey, asleep.\nOn a mat."\nü.png,dog,\n')
    assert rows == {"i/a.png": ("", "cat"), "ü.png": ("", "dog")}


def test_a_coordinate_is_no_label(read):
    assert read("path,x,y\ni/a.png,3,4\n") == {"i/a.png": ("", None)}
    assert read("path,X,Y,class\ni/a.png,3,4,cat\n") == {"i/a.png": ("", "cat")}


@pytest.mark.parametrize("rows", [1, 10, 30])
@pytest.mark.parametrize("name", ["猫", "cèpe", "Ångström", "кот"])
def test_a_short_utf8_file_is_never_taken_for_another_encoding(read, caplog, name, rows):
    assert read("path,label\n" + f"i/a.png,{name}\n" * rows) == {"i/a.png": ("", name)}
    assert not caplog.text
