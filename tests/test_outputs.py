"""The one rule for outputs, tried on every output of every command."""

import csv
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from forked import Python
from PIL import Image
from pyarrow import parquet

import directcopy
from directcopy.cli import COMMANDS

MOSAIC = "run mosaic.png --tile 32"
CLASSIFY = "classify run data --labels labelled"
SEGMENT = "segment run mosaic.png --marks marks.csv --out out --patch 32"
# For each command line, the files that it writes.
WRITTEN = {
    "embed run data --out v.npz": ["v.npz"],
    "embed run data --out v.parquet": ["v.parquet"],
    "embed run data --out v.csv": ["v.csv"],
    "pick run data --count 3 --out t.csv --sheet s.jpg": ["t.csv", "s.jpg"],
    f"{CLASSIFY} --out t.parquet --save c.safetensors --copy-to sorted --summary s.csv": [
        "s.csv",
        "t.parquet",
        "c.safetensors",
        "sorted/red/red_00.png",
    ],
    f"classify {MOSAIC} --labels tiles.csv --out t.csv --map m.tif": ["m.tif", "m.tif.aux.xml"],
    f"cluster {MOSAIC} --groups 2 --out t.csv --sheet s.png --map m.png": ["t.csv", "s.png", "m.png"],
    "duplicates run labelled --out t.csv": ["t.csv"],
    f"outliers {MOSAIC} --out t.csv --map m.tif": ["t.csv", "m.tif"],
    f"similar {MOSAIC} --query data/red/00.png --sheet s.png --map m.jpg --out t.csv": [
        "s.png",
        "m.jpg",
        "t.csv",
    ],
    f"{SEGMENT} --save s.safetensors": [
        "s.safetensors",
        *(f"out/{name}" for name in ("masks/mosaic.png", "overlays/mosaic.jpg", "classes.txt", "areas.csv")),
    ],
    "outliers run data/red/00.png --normal labelled/red --out t.csv --masks out --patch 16": [
        "t.csv",
        *(f"out/{name}" for name in ("masks/00.png", "heat/00.tif", "overlays/00.jpg", "areas.csv")),
    ],
    "count run mosaic.png --marks marks.csv --out out --width 112 --save c.safetensors": [
        "c.safetensors",
        *(f"out/{name}" for name in ("overlays/mosaic.jpg", "objects.csv", "counts.csv")),
    ],
    "report run labelled --out r.html": ["r.html"],
    "report run labelled": ["run/report.html"],
    "export run --format onnx --out e.onnx": ["e.onnx", "e.onnx.preprocessing.json"],
}
# These write nothing, or are tried by the tests below and by those of their own features.
WITHOUT_FILES = {
    "check",
    "cache",
    "eval",
    "train",
    "adapt",
    "demo",
    "distil",
    "reproduce",
    "label",
    "theory",
}


@pytest.fixture(autouse=True)
def folder(tinted, tinted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tinted_run, "run")
    files = sorted(tinted.glob("train/*/0[0-7].png"))
    for file in files:
        for place in ("data", "labelled")[: 1 + (file.stem < "03")]:
            Path(place, file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path(place, file.parent.name))
    Image.fromarray(np.hstack([np.asarray(Image.open(file)) for file in files])).save("mosaic.png")
    Path("marks.csv").write_text("path,x,y,label\nmosaic.png,9,9,blue\nmosaic.png,740,20,red\n")
    Path("tiles.csv").write_text('path,label\n"mosaic.png#x=0,y=0",blue\n"mosaic.png#x=704,y=0",red\n')


def test_every_command_is_tried():
    assert {line.split()[0] for line in WRITTEN} | WITHOUT_FILES == set(COMMANDS)


@pytest.mark.parametrize("line", WRITTEN)
def test_only_our_own_unchanged_files_are_replaced_unasked(cli, line):
    words, files = line.split(), [Path(name) for name in WRITTEN[line]]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"mine")
        assert "--overwrite" in cli(*words).refusal
        assert file.read_bytes() == b"mine"
        file.unlink()

    for _ in ("new", "our own"):
        assert (done := cli(*words)).status == 0, done.err

    for file in files:
        ours = file.read_bytes()
        file.write_bytes(ours + b" ")
        assert file.name in cli(*words).refusal
        assert file.read_bytes() == ours + b" "
        file.write_bytes(ours)

    for file in files:
        file.write_bytes(b"edited")
    assert (done := cli(*words, "--overwrite")).status == 0, done.err
    assert all(file.read_bytes() != b"edited" for file in files)


def test_the_result_of_evaluate_follows_the_rule():
    Path("e.json").write_text('{"mine": 1}')
    with pytest.raises(directcopy.InputError, match="--overwrite"):
        directcopy.evaluate("run", "data", "e.json", quiet=True)
    directcopy.evaluate("run", "data", "e.json", overwrite=True, quiet=True)
    directcopy.evaluate("run", "data", "e.json", quiet=True)
    assert "verdict" in Path("e.json").read_text()


def test_a_column_that_a_person_added_to_the_vectors_stays(cli):
    assert cli("embed", "run", "mosaic.png", "--out", "v.parquet").status == 0
    parquet.write_table(parquet.read_table("v.parquet").append_column("label", [["mine"]]), "v.parquet")
    assert cli("embed", "run", "mosaic.png", "--out", "v.parquet").status == 2
    assert parquet.read_table("v.parquet")["label"].to_pylist() == ["mine"]


@pytest.mark.parametrize(
    "line",
    [
        "embed run tiles.csv --tile 32 --out tiles.csv",
        f"classify {MOSAIC} --labels tiles.csv --out tiles.csv",
        f"{CLASSIFY} --out t.csv --save run/encoder.safetensors",
        f"{CLASSIFY} --out t.csv --copy-to labelled",
        f"cluster {MOSAIC} --out t.csv --map mosaic.png",
        "cluster run data --out t.csv --sheet data/red/00.png",
        "cluster run data --out t.csv --sheet link/00.png",
        "pick run data --count 1 --labels labelled --out t.csv --sheet labelled/red/00.png",
        f"outliers {MOSAIC} --normal data --out t.csv --map data/red/00.png",
        "similar run data --query mosaic.png --sheet mosaic.png",
        f"{SEGMENT} --save run/encoder.safetensors",
    ],
)
def test_an_input_is_never_replaced(cli, line):
    Path("link").symlink_to("data/red")
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    assert "--overwrite" not in cli(*line.split(), "--overwrite").refusal
    assert all(file.read_bytes() == content for file, content in before.items())


def test_two_outputs_cannot_share_a_name(cli):
    assert (
        "two outputs"
        in cli("cluster", *MOSAIC.split(), "--out=t.csv", "--sheet=a.png", "--map=a.png").refusal
    )
    assert "two outputs" in cli(*CLASSIFY.split(), "--out=t.csv", "--copy-to=t.csv").refusal


def test_the_copies_of_another_batch_are_not_replaced_unasked(cli):
    assert cli(*CLASSIFY.split(), "--out=t.csv", "--copy-to=sorted").status == 0
    Path("data/red/07.png").unlink()  # so that its copy is the only one
    assert "--overwrite" in cli(*CLASSIFY.split(), "--out=t.csv", "--copy-to=sorted").refusal
    assert list(Path("sorted").glob("*/red_07.png"))


def killed_after(files, line):
    """Run a command in a process that is killed as soon as it has put so many pictures in place."""
    script = (
        "import os, pathlib, signal, sys\n"
        "from directcopy.cli import main\n"
        f"os.chdir({str(Path.cwd())!r})\n"
        "placed, replace = [], pathlib.Path.replace\n"
        "def counted(partial, target):\n"
        "    replace(partial, target)\n"
        "    placed.extend([target] * (target.suffix == '.png'))\n"
        f"    if len(placed) == {files}: os.kill(os.getpid(), signal.SIGKILL)\n"
        "pathlib.Path.replace = counted\n"
        "main(sys.argv[1:])\n"
    )
    process = Python("-c", script, *line.split())
    _, said = process.communicate()
    assert process.returncode == -signal.SIGKILL, said


def test_guesses_that_were_half_copied_are_no_labels(cli):
    line = f"{CLASSIFY} --out t.csv --copy-to outer/sorted"
    killed_after(20, line)
    with Path("t.csv").open() as table:
        given = sum(row["given"] == "true" for row in list(csv.DictReader(table))[:20])
    assert len(list(Path("outer").rglob("*.png"))) == 20 > given
    for labels in ("outer/sorted", "outer"):
        assert directcopy.classify("run", "data", labels, quiet=True).labelled == given
    assert cli(*line.split()).status == 0
    assert len(list(Path("outer").rglob("*.png"))) == 24


@pytest.mark.parametrize(
    "line",
    [
        "segment run labelled --marks marks.csv --out out --patch 16",
        "outliers run labelled --normal data/red --out t.csv --masks out --patch 16",
    ],
)
def test_masks_that_were_half_written_agree_with_their_areas(cli, line):
    assert cli(*line.replace("16", "8").split()).status == 0
    killed_after(3, line)
    with Path("out/areas.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == 2 * 2  # the third mask has only just appeared
    assert len(list(Path("out/masks").rglob("*.png"))) == 3
    assert not Path("t.csv").exists()
    for row in rows:
        mask = np.asarray(Image.open(Path("out", row["mask"])))
        assert (mask == int(row["value"])).sum() == int(row["pixels"])
    assert cli(*line.split()).status == 0
    assert len(Path("out/areas.csv").read_text().splitlines()) == 1 + 2 * 9


def test_picks_that_were_half_copied_keep_how_they_were_chosen():
    killed_after(9, "pick run data --count 12 --out t.csv --copy-to picks")
    for file in list(Path("picks").glob("*.png")):
        (place := file.parent / file.name.split("_")[0]).mkdir(exist_ok=True)
        file.rename(place / file.name)
    table = directcopy.classify("run", "data", "picks", quiet=True).to_frame()
    assert table["chosen"][table["given"]].tolist() == ["first"] * 9
