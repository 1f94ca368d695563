"""Tiles, planes and frames, against the arrays that were written and against other readers."""

import errno
import io
import sys
from fractions import Fraction

import av
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps, ImageSequence

import directcopy
from directcopy import InputError
from directcopy.data import ReadOptions, decoding, limits, open_collection
from directcopy.data.items import iter_items


def parts(data, **flags):
    found = open_collection(data, reading=ReadOptions().but(flags))
    return {
        path: decoding.decode(item).pixels
        for path, item in zip(found.paths, iter_items(found.items), strict=True)
    }


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, pixels in expected.items():
        np.testing.assert_array_equal(found[name], np.atleast_3d(pixels), name)


def tiles_of(name, pixels, xs, ys, side):
    return {f"{name}x={x},y={y}": pixels[y : y + side, x : x + side] for y in ys for x in xs}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"tile": (32, 48), "compression": "zlib", "predictor": True},
        {"tile": (32, 32), "planarconfig": "separate"},
        {"planarconfig": "separate"},
    ],
    ids=str,
)
def test_tiles_of_a_tiff_are_read_alone_and_cover_the_edges(tmp_path, rng, monkeypatch, options):
    pixels = rng.integers(0, 65536, (100, 130, 3), "u2")
    stored = pixels.transpose(2, 0, 1) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    monkeypatch.setattr(limits, "MAX_PIXELS", 50 * 50)
    assert_same(parts(tmp_path, tile=40), tiles_of("a.tif#", pixels, (0, 40, 80, 90), (0, 40, 60), 40))
    assert "give --tile" in directcopy.check(tmp_path, quiet=True).unreadable[0].reason


def test_a_pyramid_in_jpeg_gives_its_finest_level_as_libtiff_reads_it(tmp_path, rng):
    pixels = np.asarray(Image.fromarray(rng.integers(0, 256, (8, 8, 3), "u1")).resize((128, 128)))
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(pixels, tile=(32, 32), compression="jpeg", subsampling=(1, 1), subifds=1)
        tiff.write(pixels[::2, ::2], tile=(32, 32), compression="jpeg", subfiletype=1)
    expected = tiles_of(
        "a.tif#", np.asarray(Image.open(tmp_path / "a.tif").convert("RGB")), (0, 32, 64), (0, 32, 64), 64
    )
    found = parts(tmp_path, tile=64, overlap=0.5, planes="each")
    assert list(found) == list(expected)
    assert max(np.abs(found[name] - expected[name].astype(int)).max() for name in found) <= 2


def test_tiles_of_a_photo_are_upright_and_take_its_label_and_split(tmp_path, rng):
    (exif := Image.Exif())[274] = 6
    for name in ("train/cat/a.jpg", "test/dog/a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(rng.integers(0, 256, (16, 32, 3), "u1")).save(tmp_path / name, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "train/cat/a.jpg")))
    assert_same(parts(tmp_path / "train/cat", tile=16), tiles_of("a.jpg#", upright, [0], (0, 16), 16))
    found = open_collection(tmp_path, reading=ReadOptions(tile=16))
    assert (found.label_names(), found.splits.tolist()) == (
        ["dog"] * 2 + ["cat"] * 2,
        ["test"] * 2 + ["train"] * 2,
    )


def test_glass_and_no_data_are_blank_but_a_calm_sea_and_a_speck_are_not(cli, tmp_path, rng):
    noise = rng.normal(0, 2, (32, 32, 3))
    speck = 240 + noise
    speck[10:13, 10:13] = 30
    row = [240 + noise, 0 * noise, (40, 60, 90) + noise / 2, speck]
    Image.fromarray(np.hstack(row).clip(0, 255).astype("u1")).save(tmp_path / "a.png")
    assert list(parts(tmp_path, tile=32)) == ["a.png#x=64,y=0", "a.png#x=96,y=0"]
    assert "left out: 2 blank tiles" in cli("check", tmp_path, "--tile", 32).err
    values = np.hstack([np.full((32, 32), -9999.0), noise[..., 0]]).astype("f4")
    tifffile.imwrite(tmp_path / "b.tif", values, extratags=[(42113, "s", 0, "-9999", True)])
    assert list(parts(tmp_path / "b.tif", tile=32)) == ["b.tif#x=32,y=0"]


def write_pages(path, stack):
    first, *others = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=others)


def write_one_by_one(path, stack):
    for plane in stack:
        tifffile.imwrite(path, plane, append=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda path, stack: tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX"}),
        lambda path, stack: tifffile.imwrite(path, stack, ome=True, metadata={"axes": "TYX"}, tile=(16, 16)),
        write_pages,
        write_one_by_one,
    ],
    ids=["ImageJ", "OME", "Pillow", "appended"],
)
def test_planes(tmp_path, rng, caplog, write):
    stack = rng.integers(0, 65536, (5, 20, 24), "u2")
    write(tmp_path / "a.tif", stack)
    assert_same(parts(tmp_path, planes="first"), {"a.tif": stack[0]})
    assert_same(
        parts(tmp_path, planes="each"), {f"a.tif#plane={at}": plane for at, plane in enumerate(stack)}
    )
    assert_same(parts(tmp_path, planes="max"), {"a.tif": stack.max(0)})
    assert_same(parts(tmp_path, planes="bands"), {"a.tif": stack.transpose(1, 2, 0)})
    assert_same(parts(tmp_path, planes="max", tile=16), tiles_of("a.tif#", stack.max(0), (0, 8), (0, 4), 16))
    np.testing.assert_array_equal(
        parts(tmp_path, planes="each", tile=16)["a.tif#plane=3,x=8,y=4"], stack[3, 4:, 8:, None]
    )
    assert not caplog.text
    assert_same(parts(tmp_path), {"a.tif": stack[0]})
    assert "4 planes of 1 file went unread" in caplog.text


def test_a_hyperstack_keeps_its_channels_and_a_saved_array_gives_planes_when_asked(tmp_path, rng):
    stack = rng.integers(0, 256, (2, 3, 2, 20, 24), "u1")
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True)  # TZCYX
    planes = stack.reshape(6, 2, 20, 24).transpose(0, 2, 3, 1)
    assert_same(
        parts(tmp_path, planes="each"), {f"a.tif#plane={at}": plane for at, plane in enumerate(planes)}
    )
    tifffile.imwrite(tmp_path / "a.tif", stack.reshape(12, 20, 24))
    assert parts(tmp_path)["a.tif"].shape == (20, 24, 12)
    assert_same(parts(tmp_path, planes="max"), {"a.tif": stack.max((0, 1, 2))})


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_animations(tmp_path, rng, name):
    write_pages(tmp_path / name, rng.integers(0, 256, (3, 16, 16, 3), "u1"))
    frames = [
        np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(tmp_path / name))
    ]
    assert_same(
        parts(tmp_path, planes="each"), {f"{name}#plane={at}": frame for at, frame in enumerate(frames)}
    )


def write_video(path, codec="libx264", rotation=0, **options):
    """Six seconds at ten frames a second. Brightness is four times the number, but for a white corner."""
    with av.open(str(path), "w", options=options) as video:
        stream = video.add_stream(codec, rate=10, options={"g": "12", "bf": "2"})
        stream.width, stream.height = 64, 48
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(60):
            pixels = np.full((48, 64, 3), 4 * number, "u1")
            pixels[:16, :16], pixels[40:] = 255, np.random.default_rng(number).integers(0, 256, (8, 64, 1))
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 10)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.mts", "libx264")]
)
def test_frames_are_those_of_a_plain_decoding_in_any_order(tmp_path, caplog, name, codec):
    write_video(tmp_path / name, codec)
    with av.open(str(tmp_path / name)) as video:
        every_frame = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    found = parts(tmp_path, every=0.5)
    assert_same(found, {f"{name}#t={at / 2:g}": every_frame[5 * at] for at in range(12)})
    assert found[f"{name}#t=2.5"][28, 40, 0] == pytest.approx(100, abs=3)
    collection = open_collection(tmp_path, reading=ReadOptions(every=0.01))
    assert len(collection) == 60
    for row in np.random.default_rng(0).permutation(60)[:20]:
        np.testing.assert_array_equal(
            decoding.decode(next(iter_items(collection.items[[row]]))).pixels, every_frame[row]
        )
    assert not caplog.text


def test_a_phones_video_comes_upright(tmp_path):
    pytest.importorskip("av", "18", reason="an earlier PyAV reads a rotation, but cannot write one")
    write_video(tmp_path / "a.mp4", rotation=-90)  # to be shown turned clockwise
    frame = parts(tmp_path)["a.mp4#t=1"]
    assert frame.shape == (64, 48, 3)
    assert frame[8, 40, 0] > 240


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_short_keeps_its_good_frames(cli, tmp_path, name, options):
    write_video(tmp_path / name, **options)
    whole, data = parts(tmp_path, every=0.5), (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    found = parts(tmp_path, every=0.5)
    assert 4 <= len(found) < 12
    assert_same(found, {path: whole[path] for path in found})
    assert "is cut short" in cli("check", tmp_path / name).err


def test_a_video_among_photos_names_the_flag(tmp_path, make):
    make(tmp_path, "a.png")
    write_video(tmp_path / "b.mp4")
    assert "--every" in directcopy.check(tmp_path, quiet=True).unreadable[0].reason
    assert directcopy.check(tmp_path, every=2, quiet=True).images == 4


def write_dicom(path, pixels, kind="MONOCHROME2", **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID = (
        pydicom.uid.SecondaryCaptureImageStorage,
        pydicom.uid.generate_uid(),
    )
    scan.set_pixel_data(pixels, kind, 12)
    scan.update(tags)
    scan.save_as(path, enforce_file_format=True)


def test_dicom_is_rescaled_inverted_and_has_frames(tmp_path, rng):
    frames = rng.integers(0, 4096, (3, 12, 16), "u2")
    write_dicom(tmp_path / "ct", frames, RescaleSlope=2, RescaleIntercept=-1024)
    found = parts(tmp_path / "ct", planes="each")
    assert list(found) == ["ct#plane=0", "ct#plane=1", "ct#plane=2"]
    np.testing.assert_allclose(65535 * np.stack(list(found.values()))[..., 0], 2.0 * frames - 1024, atol=0.01)
    write_dicom(tmp_path / "xray.dcm", frames[0], "MONOCHROME1")
    assert_same(parts(tmp_path / "xray.dcm"), {"xray.dcm": 4095 - frames[0]})


def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4")
    write_dicom(tmp_path / "a.dcm", np.ones((8, 8), "u2"))
    for module in ("av", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install ".[video]"' in cli("check", tmp_path / "a.mp4").refusal
    assert "is DICOM, and reading it needs the package pydicom" in cli("check", tmp_path / "a.dcm").out


def test_a_manifest_names_parts_and_whole_files(tmp_path, rng):
    pixels = rng.integers(0, 256, (32, 48, 3), "u1")
    for name in ("a.png", "b.png"):
        Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / "m.csv").write_text('path,label\n"a.png#x=5,y=7",cat\nb.png,dog\n')
    found = parts(tmp_path / "m.csv", tile=24)
    assert_same(
        found, {"a.png#x=5,y=7": pixels[7:31, 5:29]} | tiles_of("b.png#", pixels, (0, 24), (0, 8), 24)
    )
    with pytest.raises(InputError, match="Add the --tile"):
        parts(tmp_path / "m.csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--tile", 9], "larger than every image: a.png is 8×8. Give --tile 8"),
        (["--tile", 8, "--overlap", 1], "--overlap cannot be 1"),
        (["--overlap", 0.5], "Add --tile"),
        (["--tile", -1], "--tile cannot be"),
        (["--every", 0], "--every cannot be"),
        (["--size", "3x"], "WIDTHxHEIGHT"),
    ],
)
def test_refusals(cli, tmp_path, make, words, message):
    make(tmp_path, "a.png")
    assert message in cli("check", tmp_path, *words).refusal


def test_too_many_parts_are_refused_before_any_is_read(cli, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(40_000, 40_000), dtype="u1")  # sparse on the disk
    assert (
        "25,000,000 parts, over the limit"
        in cli("train", tmp_path, "--tile", 8, "--out", tmp_path / "run").refusal
    )
    assert not (tmp_path / "run").exists()


def test_bands_that_come_last_stay_bands(tmp_path, rng):
    pixels = rng.integers(0, 256, (48, 64, 5), "u1")
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    assert_same(parts(tmp_path, planes="bands"), {"a.tif": pixels})


def test_a_named_frame_is_cut_into_tiles(tmp_path):
    write_video(tmp_path / "a.mp4")
    (tmp_path / "m.csv").write_text("path,label\na.mp4#t=2,cat\n")
    frame = parts(tmp_path / "a.mp4")["a.mp4#t=2"]
    assert_same(parts(tmp_path / "m.csv", tile=48), tiles_of("a.mp4#t=2,", frame, (0, 16), [0], 48))


def test_a_failing_drive_is_no_damaged_video(tmp_path, monkeypatch, load):
    class Failing(io.BytesIO):
        def read(self, *_):
            raise OSError(errno.EIO, "Input/output error")

    for name in ("a.mp4", "b.mp4"):
        write_video(tmp_path / name)
    collection, opened = open_collection(tmp_path), decoding.files.opened
    with monkeypatch.context() as patch:
        patch.setattr(
            decoding.files,
            "opened",
            lambda item, head: Failing() if "b.mp4" in item.file else opened(item, head),
        )
        assert len(load(collection)) == 6
    assert len(load(collection)) == 12
