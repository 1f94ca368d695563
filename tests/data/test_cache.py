import errno
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from directcopy import InputError
from directcopy.core.errors import RunError
from directcopy.data import PixelFormat, load_pixels, open_collection, pixels, store, survey, workers
from directcopy.data.cache import holding

NAMES = [f"{number:02}.png" for number in range(12)]


def test_rows_stay_aligned_past_bad_files(tmp_path, make, load, caplog):
    made = make(tmp_path, "train/cat/a.png", "train/cat/cut.png", "train/dog/z.png", "test/dog/a.png")
    cut = tmp_path / "train/cat/cut.png"
    cut.write_bytes(cut.read_bytes()[:100])
    (tmp_path / "train/dog/empty.jpg").touch()
    Image.new("RGB", (30, 10), "red").save(tmp_path / "train/dog/wide.png")
    with pytest.raises(InputError, match=r"train/cat/cut\.png is a damaged.*--strict"):
        load(tmp_path, strict=True)
    for _ in ("built", "cached"):
        caplog.clear()
        found = load(tmp_path)
        assert found.paths == ["test/dog/a.png", "train/cat/a.png", "train/dog/wide.png", "train/dog/z.png"]
        assert found.labels.tolist() == [1, 0, 1, 1]
        assert found.splits.tolist() == ["test", "train", "train", "train"]
        assert found.aspects.tolist() == [1, 1, 3, 1]
        assert isinstance(found.images, np.memmap)
        np.testing.assert_array_equal(
            found.images[[3, 1]], [made["train/dog/z.png"], made["train/cat/a.png"]]
        )
        assert [path for path, _ in found.skipped] == ["train/cat/cut.png", "train/dog/empty.jpg"]
        assert [message[:20] for message in caplog.messages] == ["Skipped 2 of 6 files"]
    with pytest.raises(InputError, match=r"cut\.png"):
        load(tmp_path, strict=True)


def test_nothing_readable(tmp_path, load):
    (tmp_path / "a.jpg").write_text("<html>")
    with pytest.raises(InputError, match=r"no readable image.*a\.jpg is not an image"):
        load(tmp_path)


def test_digests_depend_on_pixels_only(tmp_path, make, load):
    make(tmp_path, "a.png", "b.png")
    Image.open(tmp_path / "a.png").save(tmp_path / "c.bmp")
    a, b, c = load(tmp_path).digests
    assert a == c != b


def test_only_what_changed_is_decoded_again(tmp_path, make, load, decoded, cache):
    made = make(tmp_path, *NAMES)
    for name in ("00", "01"):
        Image.fromarray(made[f"{name}.png"]).save(tmp_path / f"{name}.png", "BMP")
    before = load(tmp_path)
    decoded.clear()
    load(tmp_path)
    subset = load_pixels(open_collection(tmp_path).select([7, 2]), 8, PixelFormat.plain(3))
    np.testing.assert_array_equal(subset.images, [made["07.png"], made["02.png"]])
    assert decoded == []

    changed, was = tmp_path / "00.png", (tmp_path / "00.png").stat()
    changed.write_bytes((tmp_path / "01.png").read_bytes())  # the same size, and below the same time
    os.utime(changed, ns=(was.st_atime_ns, was.st_mtime_ns))
    (tmp_path / "07.png").unlink()
    (tmp_path / "03b.png").touch()
    now = made | make(tmp_path, "05b.png") | {"00.png": made["01.png"]}
    after = load(tmp_path)
    assert [Path(file).name for file in decoded] == ["00.png", "03b.png", "05b.png"]
    assert after.paths == sorted(set(now) - {"07.png"})
    np.testing.assert_array_equal(after.images, [now[path] for path in after.paths])
    assert len(list((cache / "pixels").iterdir())) == 1
    np.testing.assert_array_equal(before.images, list(made.values()))  # a running job keeps its pixels


def test_selections_do_not_pile_up_or_push_out_the_whole(tmp_path, make, load, decoded, cache):
    make(tmp_path, *NAMES)
    load(tmp_path)
    for row in range(len(NAMES)):
        load_pixels(open_collection(tmp_path).select([row]), 8, PixelFormat.plain(3))
    assert len(list((cache / "pixels").iterdir())) == 7
    assert len(decoded) == len(NAMES)


@pytest.mark.parametrize("name", ["pixels.u8", "rows.npz"])
def test_a_damaged_entry_is_rebuilt(tmp_path, make, load, cache, name):
    made = make(tmp_path, *NAMES)
    load(tmp_path)
    os.truncate(next(cache.rglob(name)), 100)
    np.testing.assert_array_equal(load(tmp_path).images, list(made.values()))


@pytest.mark.parametrize("fault", ["on opening", "while reading", "away"])
def test_a_passing_fault_is_not_remembered(tmp_path, make, load, monkeypatch, fault):
    make(tmp_path, "a.png", "b.png")
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    collection = open_collection(tmp_path)

    def failing(file, *words, **options):
        if not str(file).endswith("b.png"):
            return open(file, *words, **options)  # noqa: PTH123
        if fault == "while reading" and options:  # the head is read, and the rest is not
            return io.BytesIO((tmp_path / "b.png").read_bytes()[:140])
        raise OSError(errno.ENOENT if fault == "away" else errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr("directcopy.data.decoding.files.open", failing, raising=False)
        assert [path for path, _ in load(collection).skipped] == ["b.png"]
        assert survey(collection).format.channels == 1
    assert (load(collection).skipped, survey(collection).format.channels) == ([], 3)


def test_a_file_that_goes_missing_from_an_unpacked_archive_comes_back(tmp_path, make, cache):
    make(tmp_path, "in/a.png", "in/b.png")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "in")
    assert len(open_collection(archive)) == 2
    next(cache.rglob("b.png")).unlink()
    assert len(open_collection(archive)) == 2


def script(tmp_path, body):
    """A user's script with no `__main__` guard, which caches `data` two images at a time."""
    (tmp_path / "script.py").write_text(
        "import os, sys, time\n"
        "from directcopy.data import PixelFormat, decoding, load_pixels, open_collection\n"
        "from directcopy.data import pixels, store, workers\n"
        f"pixels._BLOCK_BYTES = 2 * 8 * 8 * 3\n{body}\n"
        "found = load_pixels(open_collection('data'), 8, PixelFormat.plain(3))\n"
        "print(found.images.sum(), 'torch' in sys.modules)\n"
    )
    return subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True)


SPY = """workers.TRIAL_SECONDS = 1e9
real = decoding.decode
decoding.decode = lambda item, size: {} or real(item, size)"""


def test_a_killed_build_continues(tmp_path, make, load, decoded, cache):
    made = make(tmp_path / "data", *NAMES)
    kill = SPY.format("item.file.endswith('07.png') and os.kill(os.getpid(), 9)")
    with script(tmp_path, f"store.SECONDS_BETWEEN_SAVES = 0\n{kill}") as process:
        assert process.wait() == -signal.SIGKILL
    with next(cache.rglob("pixels.u8")).open("ab") as file:
        file.write(b"half an image")
    np.testing.assert_array_equal(load(tmp_path / "data").images, list(made.values()))
    assert [Path(file).name for file in decoded] == NAMES[6:]


def test_processes_at_once_build_once_and_without_torch(tmp_path, make):
    total = sum(image.sum() for image in make(tmp_path / "data", *NAMES).values())
    processes = [script(tmp_path, SPY.format("print('decoded') or time.sleep(0.05)")) for _ in range(3)]
    lines = [line for process in processes for line in process.communicate()[0].splitlines()]
    assert sorted(lines) == [f"{total} False"] * 3 + ["decoded"] * len(NAMES)


def test_workers_do_not_run_the_callers_script(tmp_path, make):
    total = sum(image.sum() for image in make(tmp_path / "data", *NAMES).values())
    eager = "workers.TRIAL_SECONDS = workers.WORTHWHILE_SECONDS = 0\nworkers.cpu_count = lambda: 2"
    spy = "real = decoding.decode\ndecoding.decode = lambda *given: print('here') or real(*given)"
    out, _ = script(tmp_path, f"print('started')\n{eager}\n{spy}").communicate()
    assert out.splitlines() == ["started", "here", "here", f"{total} False"]


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(workers, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(workers, "WORTHWHILE_SECONDS", 0)
    monkeypatch.setattr(workers, "cpu_count", lambda: 2)
    monkeypatch.setattr(pixels, "_BLOCK_BYTES", 1)


@pytest.mark.usefixtures("eager")
def test_workers_keep_the_order_and_pass_on_refusals(tmp_path, make, load):
    made = make(tmp_path, *NAMES)
    np.testing.assert_array_equal(load(tmp_path).images, list(made.values()))
    np.save(tmp_path / "last.npy", np.zeros((9, 9, 5)))
    with pytest.raises(InputError, match=r"last\.npy has 5 bands"):
        load(tmp_path, 4)


@pytest.mark.usefixtures("eager")
def test_a_worker_that_dies_is_reported():
    with pytest.raises(RunError, match="status 7"):
        list(workers.in_parallel(eval, ["1", "2", "__import__('os')._exit(7)", "4"]))


def test_a_full_disk_is_found_before_decoding(tmp_path, make, load, decoded, monkeypatch):
    make(tmp_path, *NAMES)
    usage = shutil.disk_usage(tmp_path)._replace(free=70_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"needs 86\.0 MB.*70\.0 MB free.*DIRECTCOPY_CACHE"):
        load(tmp_path, 1000)
    assert decoded == []


def test_a_cache_folder_that_cannot_be_made(tmp_path, make, load, monkeypatch):
    make(tmp_path, "a.png")
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "a.png/cache"))
    with pytest.raises(InputError, match="Set DIRECTCOPY_CACHE"):
        load(tmp_path)


def test_the_cache_command(tmp_path, make, load, cache, cli):
    assert cli("cache", "--json").json == {"folder": str(cache), "bytes": 0, "entries": []}
    make(tmp_path, *NAMES)
    load(tmp_path, 100)
    make(cache, f"embeddings/{'0' * 16}-{'1' * 16}/vectors", "embeddings/mine.png")
    make(cache, "datasets/mnist/a", "pixels/holiday/a.png", "mine.png")
    listed = cli("cache", "--json").json["entries"]
    assert [entry["kind"] for entry in listed] == ["pixels", "embeddings", "datasets"]
    assert listed[0]["bytes"] == pytest.approx(12 * 100 * 100 * 3, rel=0.01)
    assert str(tmp_path) in cli("cache").out

    with holding("pixels", "0" * 16, "busy"):
        cleared = cli("cache", "--clear", "--json").json
    assert cleared["freed"] == listed[0]["bytes"] + listed[1]["bytes"]
    assert [entry["source"] for entry in cleared["entries"]] == ["busy", "mnist"]
    assert len(list(cache.rglob("*.png"))) == 3


def test_a_mapped_file_is_never_cut_short_or_needed_gone(tmp_path, monkeypatch):
    """As on Windows, which refuses both."""

    def block(*values):
        rows = np.zeros(len(values), store.ROW)
        rows["readable"] = True
        return store.Block(rows, np.uint8(values).reshape(-1, 1, 1, 1), {})

    def unlink(path, missing_ok=False, real=Path.unlink):
        if path.suffix == ".u8" and path.exists():
            raise PermissionError
        real(path, missing_ok)

    shape = (1, 1, 1)
    monkeypatch.setattr(Path, "unlink", unlink)
    store.extend(tmp_path, store.nothing(shape), [block(1, 2)])
    (tmp_path / "pixels.u8").write_bytes(bytes([1, 2, 9, 9, 9]))  # as a killed build leaves it
    store.extend(tmp_path, store.read(tmp_path, shape), [block(3)])
    assert (tmp_path / "pixels.u8").stat().st_size == 5
    earlier = store.read(tmp_path, shape)
    store.extend(tmp_path, store.nothing(shape), [block(7, 8)])
    assert earlier.images.ravel().tolist() == [1, 2, 3]
    assert store.read(tmp_path, shape).images.ravel().tolist() == [7, 8]
