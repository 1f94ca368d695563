import io
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from directcopy import InputError
from directcopy.data import decoding, open_collection, read_image, survey
from directcopy.data.decoding import small_jpeg
from directcopy.data.items import Item, Unreadable

RAMP = np.stack(np.broadcast_arrays(*np.ogrid[10:202:8, 20:180:4], 90), axis=2).astype(np.uint8)  # 24×40


def encoded(pixels, kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def test_all_eight_exif_orientations_come_upright(shared_data):
    images = [read_image(shared_data / f"exif-orientation/Landscape_{n}.jpg") for n in range(1, 9)]
    assert {image.shape for image in images} == {(1200, 1800, 3)}
    assert np.abs(images[0] - images[0][::-1]).mean() > 0.1
    assert max(np.abs(image[::4, ::4] - images[0][::4, ::4]).mean() for image in images) < 0.02


def png_by_the_specification(data):
    """A decoder of files that are not interlaced, sharing nothing with ours. Floats, on white."""
    chunks, at = {}, 8
    while at < len(data):
        length, kind = struct.unpack(">I4s", data[at : at + 8])
        chunks[kind] = chunks.get(kind, b"") + data[at + 8 : at + 8 + length]
        at += 12 + length
    width, height, bits, colour = struct.unpack(">IIBB", chunks[b"IHDR"][:10])
    bands = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    step, stream = max(1, bits * bands // 8), zlib.decompress(chunks[b"IDAT"])
    stride = len(stream) // height
    above, rows = [0] * (stride - 1 + step), []
    for start in range(0, len(stream), stride):
        line = [0] * step
        for x, byte in enumerate(stream[start + 1 : start + stride]):
            a, b, c = line[x], above[x + step], above[x]
            paeth = min((abs(b - c), 0, a), (abs(a - c), 1, b), (abs(a + b - 2 * c), 2, c))[2]
            line.append((byte + (0, a, b, (a + b) // 2, paeth)[stream[start]]) % 256)
        above = line
        digits = np.unpackbits(np.array(line[step:], np.uint8))[: width * bands * bits]
        rows.append(digits.reshape(width, bands, bits) @ 2 ** np.arange(bits)[::-1])
    values, clear = np.array(rows), chunks.get(b"tRNS", b"")
    shown, alpha = values / (2**bits - 1), 1.0
    if colour == 3:
        shown = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)[values[..., 0]] / 255
        alpha = np.frombuffer(clear.ljust(256, b"\xff"), np.uint8)[values] / 255
    elif colour in (4, 6):
        shown, alpha = shown[..., :-1], shown[..., -1:]
    elif clear:
        alpha = (values != np.frombuffer(clear, ">u2")).any(axis=2, keepdims=True)
    return shown * alpha + (1 - alpha * 1.0), 65535 if bits == 16 else 255


def test_the_whole_png_suite(shared_data):
    files = sorted((shared_data / "pngsuite").glob("*.png"))
    assert len(files) == 46
    wrong = []
    for file in files:
        expected, steps = png_by_the_specification(
            file.with_name(file.name.replace("basi", "basn")).read_bytes()
        )
        found = read_image(file)
        assert found.dtype == np.float32
        assert decoding.probe(Item(str(file))).bands == found.shape[2]
        if np.abs(found - expected).max() > 0.51 / steps:
            wrong.append(file.name)
    assert wrong == []


@pytest.mark.parametrize(
    ("kind", "mode", "options", "error"),
    [
        ("JPEG", "RGB", {"progressive": True, "quality": 95}, 0.02),
        ("JPEG", "CMYK", {"quality": 95}, 0.02),
        ("JPEG", "L", {"quality": 95}, 0.02),
        ("WEBP", "RGB", {"lossless": True}, 1e-6),
        ("BMP", "RGB", {}, 1e-6),
        ("BMP", "P", {}, 0.08),
        ("GIF", "RGB", {}, 0.02),
        ("GIF", "L", {}, 1e-6),
        ("PPM", "RGB", {}, 1e-6),
        ("AVIF", "RGB", {}, 0.02),
        ("JPEG2000", "RGB", {}, 1e-6),
        ("HEIF", "RGB", {"quality": 95}, 0.02),
        ("TIFF", "RGB", {"compression": "jpeg"}, 0.02),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}, 1e-6),
        ("TIFF", "P", {}, 0.08),
        ("TIFF", "YCbCr", {}, 0.02),
        ("TIFF", "YCbCr", {"compression": "jpeg"}, 0.02),
    ],
)
def test_formats_are_told_by_content(tmp_path, kind, mode, options, error):
    if mode == "YCbCr" and not options:
        pytest.importorskip("PIL", "13", reason="an earlier Pillow cannot read this file of its own")
    image, file = Image.fromarray(RAMP).convert(mode), tmp_path / "misnamed.TXT"
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    expected = np.asarray(image)[..., None] if mode == "L" else RAMP
    found = read_image(file)
    assert found.shape == expected.shape
    assert np.abs(found - expected / 255).mean() < error
    assert decoding.probe(Item(str(file)))[:3] == (40, 24, expected.shape[2])


def test_heic_without_the_extra_names_the_install_command(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(RAMP)).save(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"pip install .*\[heic\]"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "mode"), [("PNG", "RGB"), ("WEBP", "RGB"), ("TIFF", "RGB"), ("TIFF", "CMYK")]
)
def test_orientation_in_other_formats(tmp_path, kind, mode, orientation):
    image = Image.fromarray(RAMP).convert(mode)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / "a", kind, exif=image.getexif(), lossless=True)
    expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    np.testing.assert_allclose(read_image(tmp_path / "a"), expected / 255, atol=1e-6)


def test_a_heic_photo_is_turned_once(tmp_path):
    image = Image.fromarray(RAMP)
    image.getexif()[0x0112] = 6
    heif = pytest.importorskip("pillow_heif").from_bytes("RGB", image.size, image.tobytes())
    heif.save(tmp_path / "a.heic", exif=image.getexif().tobytes(), quality=95)
    assert np.abs(read_image(tmp_path / "a.heic") - np.rot90(RAMP, -1) / 255).mean() < 0.02


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "f4"])
@pytest.mark.parametrize(
    ("bands", "first", "options"),
    [
        (1, False, {"compression": "packbits"}),
        (3, False, {"photometric": "rgb", "compression": "lzw", "predictor": True}),
        (3, True, {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}),
        (13, False, {"photometric": "minisblack", "planarconfig": "contig", "tile": (16, 16)}),
        (13, True, {"photometric": "minisblack", "planarconfig": "separate", "compression": "zstd"}),
        (13, False, {}),
        (13, True, {"bigtiff": True}),
        (2, True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (5, True, {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_tiff_keeps_every_value(tmp_path, rng, dtype, bands, first, options):
    full = {"u1": 255, "f4": 1}.get(dtype, 65535)
    pixels = (rng.random((24, 40, bands)) * full).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.tif", (np.moveaxis(pixels, 2, 0) if first else pixels).squeeze(), **options
    )
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), pixels / full, atol=1e-7)
    assert decoding.probe(Item(str(tmp_path / "a.tif"))) == (40, 24, bands, bands == 3, dtype != "u1")


def test_tiff_oddities(tmp_path, rng):
    file, stack = tmp_path / "a.tif", rng.integers(0, 256, (4, 2, 24, 40), dtype=np.uint8)
    tifffile.imwrite(file, stack, imagej=True, metadata={"axes": "TCYX"})
    np.testing.assert_allclose(read_image(file) * 255, stack[0].transpose(1, 2, 0), atol=1e-3)
    tifffile.imwrite(file, stack[0, 0], photometric="miniswhite")
    np.testing.assert_allclose(read_image(file)[..., 0] * 255, 255 - stack[0, 0], atol=1e-3)
    Image.fromarray(stack[0, 0] > 99).save(file, compression="group4")
    np.testing.assert_array_equal(read_image(file)[..., 0], stack[0, 0] > 99)
    Image.new("RGBA", (4, 4), (255, 0, 0, 51)).save(file)
    np.testing.assert_allclose(read_image(file)[0, 0], [1, 0.8, 0.8], atol=1e-6)
    tifffile.imwrite(file, rng.integers(0, 4000, (8, 8, 4), dtype=np.uint16), photometric="rgb")
    assert read_image(file).shape == (8, 8, 4)
    heights = np.array([[-9999, 100], [200, 300]], np.int16)
    tifffile.imwrite(file, heights, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_allclose(read_image(file)[..., 0], [[0, 0], [0.5, 1]])


def test_three_bands_are_rgb_only_if_the_file_says_so(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RAMP, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(tmp_path / "b.tif", RAMP, photometric="rgb")
    assert [survey(open_collection(tmp_path / name)).format.rgb for name in ("a.tif", "b.tif")] == [
        False,
        True,
    ]


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.booleans(),
    st.fixed_dictionaries(
        {"quality": st.integers(5, 100), "subsampling": st.integers(0, 2), "progressive": st.booleans()}
    ),
)
def test_the_short_cut_for_small_jpegs_gives_pillows_pixels(height, width, grey, options):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    data = encoded(pixels[..., 0] if grey else pixels, "JPEG", comment="\xff\xc0 decoy", **options)
    assert small_jpeg.probe(data)[:3] == (width, height, 1 if grey else 3)
    expected = np.atleast_3d(np.asarray(Image.open(io.BytesIO(data))))
    np.testing.assert_array_equal(small_jpeg.decode(data).pixels, expected)


def test_a_large_jpeg_is_decoded_reduced_but_keeps_its_size(shared_data):
    picture = decoding.decode(Item(str(shared_data / "exif-orientation/Landscape_6.jpg")), 64)
    assert picture.pixels.shape == (150, 225, 3)
    assert (picture.width, picture.height) == (1800, 1200)


SAMPLES = {kind: encoded(RAMP, kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")}
SAMPLES["PNG16"] = bytes(imagecodecs.png_encode(RAMP.astype(np.uint16) * 200))


@pytest.mark.parametrize("kind", SAMPLES)
def test_truncated_files_are_refused(tmp_path, kind):
    (tmp_path / "a").write_bytes(SAMPLES[kind][: len(SAMPLES[kind]) * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a")


@pytest.mark.parametrize("kind", SAMPLES)
@given(damage=st.lists(st.tuples(st.integers(0, 199), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_pixels_or_a_reason(tmp_path_factory, kind, damage):
    data, file = bytearray(SAMPLES[kind]), tmp_path_factory.getbasetemp() / "damaged"
    for at, byte in damage:
        data[at % len(data)] = byte
    file.write_bytes(data)
    try:
        pixels = decoding.decode(Item(str(file)), 8).pixels
    except Unreadable:
        return
    assert pixels.ndim == 3
    assert pixels.size


def test_limits_are_applied_to_the_header(tmp_path):
    head = b"IHDR" + struct.pack(">II", 20_000, 20_000) + SAMPLES["PNG"][24:29]
    file = tmp_path / "a"
    file.write_bytes(SAMPLES["PNG"][:12] + head + struct.pack(">I", zlib.crc32(head)) + SAMPLES["PNG"][33:])
    with pytest.raises(InputError, match="20000×20000, over the limit"):
        read_image(file)
    tifffile.imwrite(file, np.zeros((2, 2, 600), np.uint8), photometric="minisblack", planarconfig="contig")
    with pytest.raises(InputError, match="600 bands, over the limit"):
        read_image(file)
