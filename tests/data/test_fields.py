"""Maps, slides, scans and videos, against the arrays that were written and against their fields' readers."""

import io
import struct
import subprocess
import sys
import tarfile
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import rasterio
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

import directcopy
from directcopy import InputError
from directcopy.data import PixelFormat, ReadOptions, decoding, limits, load_pixels, open_collection
from directcopy.data.decoding import regions, video
from directcopy.data.items import iter_items

SCENE = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(30, 226, (6, 8, 3), "u1")).resize((96, 64))
)
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 4_000_000)}
RIGHT = np.tile(np.arange(96) >= 32, (64, 1))


def pictures(data, **flags):
    found = open_collection(data, reading=ReadOptions().but(flags))
    return [decoding.decode(item).pixels for item in iter_items(found.items)]


def write_map(file, pixels, mask=None, colours=None, **options):
    form = {"width": 96, "height": 64, "count": pixels.shape[2], "dtype": pixels.dtype}
    with rasterio.open(file, "w", **{"driver": "GTiff"} | form | PLACE | options) as target:
        if colours:
            target.write_colormap(1, colours)
        target.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            target.write_mask(mask)


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_a_maps_mask_is_no_image_but_marks_its_gaps(tmp_path, caplog, inside, dtype):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=inside):
        write_map(tmp_path / "a.tif", SCENE.astype(dtype), RIGHT)
    assert (tmp_path / "a.tif.msk").exists() != inside
    expected = np.where(RIGHT[..., None], SCENE, 0 if dtype == "u1" else np.nan)
    np.testing.assert_array_equal(pictures(tmp_path, planes="each"), [expected])
    assert len(pictures(tmp_path, tile=32)) == 4
    assert not caplog.text


def test_no_data_of_8_bits_takes_all_bands(tmp_path):
    pixels = np.where(RIGHT[..., None], SCENE, 255).astype("u1")
    pixels[0, 40, 0] = 255
    write_map(tmp_path / "a.tif", pixels, nodata=255)
    np.testing.assert_array_equal(pictures(tmp_path), [pixels * RIGHT[..., None]])


def test_maps_are_read_by_windows(tmp_path, monkeypatch):
    colours = {value: (value, 255 - value, 7, 255) for value in range(256)}
    write_map(tmp_path / "a.tif", SCENE[..., :1], colours=colours, photometric="palette")
    write_map(tmp_path / "b.jp2", SCENE.astype("u2") * 9, driver="JP2OpenJPEG", quality=100, reversible=True)
    write_map(
        tmp_path / "c.tif",
        SCENE,
        compress="jpeg",
        photometric="ycbcr",
        tiled=True,
        blockxsize=32,
        blockysize=32,
    )
    monkeypatch.setattr(limits, "MAX_PIXELS", 40 * 40)
    painted = np.array([colours[value][:3] for value in range(256)])[SCENE[..., 0]]
    expected = [painted, SCENE.astype("u2") * 9, tifffile.imread(tmp_path / "c.tif")]
    np.testing.assert_array_equal(pictures(tmp_path, tile=32)[5::6], np.array(expected)[:, 32:, 64:])


@pytest.mark.parametrize("mode", ["L", "RGBA", "YCbCr", "CMYK"])
def test_a_jpeg_2000_photo_is_what_pillow_shows(tmp_path, mode):
    Image.fromarray(np.dstack([SCENE, RIGHT * np.uint8(255)])).convert(mode).save(tmp_path / "a.jp2")
    shown = Image.alpha_composite(
        Image.new("RGBA", (96, 64), "white"), Image.open(tmp_path / "a.jp2").convert("RGBA")
    )
    np.testing.assert_array_equal(pictures(tmp_path)[0], np.asarray(shown)[..., : 1 if mode == "L" else 3])


@pytest.mark.parametrize("kind", ["gaps", "ycbcr"])
def test_a_slide_is_what_openslide_shows(tmp_path, kind):
    stored = np.asarray(Image.fromarray(SCENE).convert("YCbCr")) if kind == "ycbcr" else SCENE
    tiles = [stored[y : y + 32, x : x + 32].copy() for y in (0, 32) for x in (0, 32, 64)]
    if kind == "ycbcr":
        tiles = [imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False) for tile in tiles]
        options = {"compression": 33003, "photometric": "rgb", "description": "Aperio Image Library\n"}
    else:
        tiles[1], options = None, {"compression": "jpeg"}
    file = tmp_path / "a.svs"
    tifffile.imwrite(
        file, iter(tiles), shape=SCENE.shape, dtype="u1", tile=(32, 32), metadata=None, **options
    )
    region = np.asarray(openslide.OpenSlide(file).read_region((0, 0), 0, (96, 64)))
    expected = np.where(region[..., 3:], region[..., :3], 255)
    np.testing.assert_array_equal(pictures(file), [expected])
    np.testing.assert_array_equal(pictures(file, tile=48)[-1], expected[16:, 48:])
    assert np.abs(expected[32:] - SCENE[32:].astype(int)).mean() < 4


@pytest.mark.parametrize(("bands", "bits"), [(3, 12), (4, 8), (1, 15)])
def test_a_jpeg_2000_map_keeps_its_values_and_bands(tmp_path, bands, bits):
    pixels = np.dstack([SCENE, SCENE[::-1]])[..., :bands]
    pixels = pixels if bits == 8 else pixels.astype("u2") * 9
    data = imagecodecs.jpeg2k_encode(pixels.squeeze(), bitspersample=bits, reversible=True)
    data = data.replace(b"cdef", b"free", 1)  # some versions declare a fourth band as alpha in this box
    (tmp_path / "a.jp2").write_bytes(data)
    np.testing.assert_array_equal(pictures(tmp_path), [np.atleast_3d(imagecodecs.jpeg2k_decode(data))])
    np.testing.assert_array_equal(pictures(tmp_path), [pixels])


def test_a_viewers_colours_do_not_replace_the_channels(tmp_path):
    green = np.outer([0, 1, 0], np.arange(256) * 256).astype("u2")
    options = {"imagej": True, "colormap": green, "metadata": {"axes": "CYX"}}
    tifffile.imwrite(tmp_path / "a.tif", SCENE.transpose(2, 0, 1)[:2], **options)
    np.testing.assert_array_equal(
        pictures(tmp_path), [tifffile.imread(tmp_path / "a.tif").transpose(1, 2, 0)]
    )


def test_tifffile_is_told_the_suffix_by_which_it_knows_a_large_ndpi(tmp_path):
    """Such a file has offsets of 64 bits behind the signature of a plain TIFF, and their high halves last."""
    tags = {256: 96, 257: 64, 258: 8, 259: 1, 262: 1, 273: 12, 277: 1, 278: 64, 279: 96 * 64}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags))
    with (tmp_path / "a.ndpi").open("wb") as file:
        file.write(b"II*\0" + struct.pack("<Q", 2**32 + 16) + SCENE[..., 0].tobytes())
        file.seek(2**32 + 16)  # the gap takes no room
        file.write(directory)
    np.testing.assert_array_equal(pictures(tmp_path), [SCENE[..., :1]])


def test_a_maps_place_and_gaps_are_at_hand(tmp_path):
    write_map(tmp_path / "a.tif", SCENE, RIGHT)
    with regions.releasing():
        reader = regions.reader_of(next(iter_items(open_collection(tmp_path).items)))
        assert (reader.size(0), reader.source.transform) == ((96, 64), PLACE["transform"])
        np.testing.assert_array_equal(reader.gaps((24, 8, 16, 4)).all(axis=2), ~RIGHT[8:12, 24:40])


def scan(pixels, bits, **tags):
    data = pydicom.Dataset()
    data.SOPClassUID = uid.CTImageStorage
    data.set_pixel_data(pixels, "RGB" if pixels.shape[-1] == 3 else "MONOCHROME2", bits)
    data.update(tags)
    return data


@pytest.mark.parametrize("values", ["grey", "signed", "colour"])
@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.HTJ2KLossless])
def test_compressed_dicom(tmp_path, syntax, values):
    pixels = {"grey": SCENE[..., 0].astype("u2") * 9, "signed": SCENE[..., 0].astype("i2") * 9 - 999}.get(
        values, SCENE
    )
    data, unsigned = scan(pixels, 8 * pixels.itemsize), pixels.view(f"u{pixels.itemsize}")
    if syntax == uid.JPEGLosslessSV1:
        frame = imagecodecs.jpeg8_encode(unsigned, lossless=True, bitspersample=8 * pixels.itemsize)
    elif syntax == uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(unsigned)
    else:
        frame = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, mct=False)
    data.file_meta.TransferSyntaxUID, data.PixelData = syntax, encapsulate([bytes(frame)])
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    found = pictures(tmp_path)[0] * (65535 if values == "signed" else 1)
    np.testing.assert_allclose(found, np.atleast_3d(pixels), atol=0.01)


@pytest.mark.parametrize("implicit", [True, False])
def test_dicom_without_a_header_and_with_a_range_of_padding(tmp_path, implicit):
    pixels = np.where(RIGHT, SCENE[..., 0], -2000 - SCENE[..., 1].astype(int)).astype("i2")
    data = scan(pixels, 16)
    data.add_new("PixelPaddingValue", "SS", -2000)
    data.add_new("PixelPaddingRangeLimit", "SS", -2300)
    del data.file_meta
    data.save_as(tmp_path / "IM0001", implicit_vr=implicit, little_endian=True)
    np.testing.assert_allclose(
        pictures(tmp_path)[0][..., 0] * 65535, np.where(RIGHT, pixels, np.nan), atol=0.01
    )


def test_a_dicom_slide_is_its_finest_level(tmp_path):
    frames = np.array([SCENE[y : y + 32, x : x + 32] for y in (0, 32) for x in (0, 32, 64)])
    form = {
        "TotalPixelMatrixColumns": 90,
        "TotalPixelMatrixRows": 60,
        "DimensionOrganizationType": "TILED_FULL",
    }
    for name, kind in (("a", ["VOLUME", "NONE"]), ("b", ["VOLUME", "RESAMPLED"]), ("c", ["LABEL", "NONE"])):
        data = scan(frames, 8, ImageType=["ORIGINAL", "PRIMARY", *kind], **form)
        data.save_as(tmp_path / f"{name}.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(pictures(tmp_path / "a.dcm"), [SCENE[:60, :90]])
    np.testing.assert_array_equal(pictures(tmp_path / "a.dcm", tile=40)[-1], SCENE[20:60, 50:90])
    assert [path for path, _ in directcopy.check(tmp_path, quiet=True).unreadable] == ["b.dcm", "c.dcm"]


def write_video(file, start=0, sound=False, prepare=lambda container, stream: None):
    """Six seconds at ten frames a second, each of which is the scene moved by its number."""
    with av.open(str(file), "w") as container:
        container.metadata["title"] = "Groesse"
        stream = container.add_stream(
            "libx264", rate=10, options={"x264-params": "keyint=10:b-adapt=0:log-level=-1"}
        )
        stream.width, stream.height = 96, 64
        prepare(container, stream)
        audio = container.add_stream("pcm_s16le", rate=8000, layout="mono") if sound else None
        for number in range(60):
            frame = av.VideoFrame.from_ndarray(np.roll(SCENE, number, 1), format="rgb24")
            frame.pts, frame.time_base = start + number, Fraction(1, 10)
            container.mux(stream.encode(frame))
            if audio:  # it outlasts the picture
                noise = av.AudioFrame.from_ndarray(np.ones((1, 1000), "i2"), layout="mono")
                noise.rate = 8000
                container.mux(audio.encode(noise))
        container.mux(stream.encode())
    file.write_bytes(file.read_bytes().replace(b"Groesse", "Größe 1".encode("latin-1")))
    return file


def every_frame(file):
    with av.open(str(file), **video.ANY_METADATA) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.flv", "a.avi"])
def test_a_whole_video_is_read_in_any_order_wherever_its_clock_starts(tmp_path, caplog, name):
    file = write_video(tmp_path / name, start=0 if name == "a.avi" else 100)
    expected, found = every_frame(file), open_collection(tmp_path, reading=ReadOptions(every=0.1))
    assert len(found) == 60
    for row in [*range(0, 60, 7), 33, 32, 2, 59]:
        np.testing.assert_array_equal(
            decoding.decode(next(iter_items(found.items[[row]]))).pixels, expected[row]
        )
    assert not caplog.text


def test_a_cut_video_with_sound_is_named_and_refused_if_strict(tmp_path, caplog):
    data = write_video(tmp_path / "a.mkv", sound=True).read_bytes()
    assert (len(open_collection(tmp_path)), caplog.text) == (6, "")
    (tmp_path / "a.mkv").write_bytes(data[: len(data) * 3 // 5])
    found = open_collection(tmp_path)
    assert "a.mkv is cut short" in caplog.text
    with pytest.raises(InputError, match="is cut short"):
        load_pixels(found, 8, PixelFormat.plain(3), strict=True)


def test_a_lost_packet_does_not_end_a_stream(tmp_path, caplog):
    expected, data = every_frame(file := write_video(tmp_path / "a.ts")), file.read_bytes()
    at = next(at for at in range(188 * 20, len(data), 188) if data[at : at + 3] == b"G\1\0")
    file.write_bytes(data[:at] + data[at + 188 :])
    found = open_collection(file)
    assert found.paths[-1] == "a.ts#t=5"
    np.testing.assert_array_equal(decoding.decode(next(iter_items(found.items[-1:]))).pixels, expected[50])
    assert "has lost some of its data" in caplog.text


def test_stamps_that_match_no_frame_cost_no_decoding(tmp_path, monkeypatch):
    file, decoded, real = write_video(tmp_path / "a.mp4"), [], video.Video._decoded

    def some_lost(self, packets):
        for stamp, frame in real(self, packets):
            decoded.append(stamp)
            yield from [(stamp, frame)] * (self._stamps.index(stamp) % 2)

    monkeypatch.setattr(video.Video, "_decoded", some_lost)
    assert len(pictures(file, every=0.1)) == 60
    assert len(decoded) < 70


@pytest.mark.parametrize(("degrees", "mirrored"), [(0, True), (90, True), (90, False), (180, False)])
def test_a_video_is_shown_as_its_matrix_and_pixel_shape_say(tmp_path, degrees, mirrored):
    pytest.importorskip("av", "18", reason="an earlier PyAV cannot write a display matrix")

    def prepare(container, stream):
        stream.set_display_rotation(degrees, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    expected = np.rot90(Image.fromarray(SCENE).resize((144, 64)), degrees // 90)[:, :: -1 if mirrored else 1]
    found = pictures(write_video(tmp_path / "a.mp4", prepare=prepare))[0]
    assert found.shape == expected.shape
    assert np.abs(found - expected.astype(int)).mean() < 8


def test_a_samples_array_is_no_image_and_its_label_may_have_another_name(tmp_path):
    np.save(features := io.BytesIO(), np.zeros((4, 8)))
    members = {
        "x.input.png": imagecodecs.png_encode(SCENE),
        "x.output.cls": b"3",
        "x.features.npy": features.getvalue(),
    }
    members |= {"y.1.png": members["x.input.png"], "y.1.cls": b"4", "y.2.png": members["x.input.png"]}
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    found = open_collection(tmp_path / "a.tar")
    assert (found.paths, found.label_names()) == (["x.input.png", "y.1.png", "y.2.png"], ["3", "4", ""])


def test_plain_photos_import_none_of_these_libraries(tmp_path, make):
    make(tmp_path, "a/a.jpg", "b/b.png")
    code = "import sys, directcopy; directcopy.check(sys.argv[1], quiet=True); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True
    )
    libraries = {"av", "fsspec", "openslide", "pydicom", "python_calamine", "rasterio", "tifffile"}
    assert {"PIL"} == set(loaded.stdout.split()) & {"PIL", *libraries}
