"""What a file, or a file beside it, says of an image's place, scale, bands and parts."""

import gzip

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import directcopy
from directcopy import InputError
from directcopy.data import ReadOptions, decoding, open_collection
from directcopy.data.items import file_item, iter_items
from directcopy.data.metadata import metadata_of
from directcopy.data.raster import Raster

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
OVERRULED = "<SRS>EPSG:32633</SRS><GeoTransform>500000, 2, 0, 4000000, 0, -2</GeoTransform>"
NO_DATA = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'


def save_map(file, pixels, names=(), **options):
    bands, height, width = pixels.shape
    with rasterio.open(file, "w", "GTiff", width, height, bands, dtype=pixels.dtype, **options) as opened:
        opened.write(pixels)
        opened.descriptions = names or opened.descriptions
    return file


def raster(file):
    return Raster(file.name, file_item(file))


def pictures(data, **flags):
    images = open_collection(data, reading=ReadOptions().but(flags))
    return [decoding.decode(item).pixels for item in iter_items(images.items)]


@pytest.mark.parametrize("name", ["map.tif", "plain.tif", "plain.png"])
@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_an_aux_xml_overrules_its_image(tmp_path, name, kind):
    pixels, file = np.tile(np.array([7, 3, 100, 101], kind), (8, 2)), tmp_path / name
    save_map(file, pixels[None], nodata=3, **UTM) if name == "map.tif" else Image.fromarray(pixels).save(file)
    (tmp_path / f"{name}.aux.xml").write_text(f"<PAMDataset>{OVERRULED}</PAMDataset>")
    key = file_item(file).key
    assert (raster(file).placement.pixel_area, raster(file).metadata[1:]) == (4, ((2, 2), "m"))
    (tmp_path / f"{name}.aux.xml").write_text(f"<PAMDataset>{OVERRULED}{NO_DATA}</PAMDataset>")
    np.testing.assert_array_equal(raster(file).stored((0, 0, 8, 8)).valid, pixels != 7)
    assert (file_item(file).key != key) == name.endswith(".tif")  # no cache keeps the earlier pixels


@pytest.mark.parametrize(("name", "world"), [("a.tif", "a.tfw"), ("a.png", "a.pgw"), ("a.jpg", "a.wld")])
def test_a_world_file_gives_the_place(tmp_path, name, world):
    Image.new("RGB", (8, 8)).save(tmp_path / name)
    (tmp_path / world).write_text("2\n0\n0\n-2\n101\n199\n")  # of the first pixel's middle
    assert open_collection(tmp_path).paths == [name]
    assert raster(tmp_path / name).placement.profile["transform"] == rasterio.Affine(2, 0, 100, 0, -2, 200)


def test_areas_on_a_polar_map(tmp_path):
    """On a sphere, a polar stereographic map's scale at a distance r from the pole is 1 + (r / 2R)²."""
    place = {
        "crs": "+proj=stere +lat_0=90 +R=6371000",
        "transform": rasterio.Affine(25e3, 0, -38e5, 0, -25e3, 38e5),
    }
    placement = raster(save_map(tmp_path / "a.tif", np.ones((1, 304, 304), "u1"), **place)).placement
    distance = np.hypot(*(np.indices((304, 304)) - 151.5)) * 25e3
    true = (25e3 / (1 + (distance / (2 * 6_371_000)) ** 2)) ** 2
    np.testing.assert_allclose(placement.pixel_areas((0, 0, 304, 304)), true, rtol=0.01)
    np.testing.assert_allclose(placement.pixel_areas((300, 7, 4, 1)), true[7:8, 300:], rtol=0.01)


def test_a_map_whose_corners_lie_off_the_earth(tmp_path):
    place = {"crs": "+proj=ortho +R=6371000", "transform": rasterio.Affine(4e5, 0, -64e5, 0, -4e5, 64e5)}
    placement = raster(save_map(tmp_path / "a.tif", np.ones((1, 32, 32), "u1"), **place)).placement
    areas = placement.pixel_areas((0, 0, 32, 32))
    assert (areas[0, 0], areas[16, 16]) == (0, pytest.approx(16e10, rel=0.02))


@pytest.mark.parametrize(
    ("tags", "side"),
    [
        ({"description": "Aperio Image Library\n64x64|AppMag = 20|MPP = 0,4990"}, 0.499),
        ({"resolution": (50_800, 50_800), "resolutionunit": "INCH"}, 0.5),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
    ],
)
def test_the_scale_of_a_slide(tmp_path, tags, side):
    tifffile.imwrite(tmp_path / "a.svs", np.zeros((64, 64, 3), "u1"), tile=(32, 32), metadata=None, **tags)
    assert raster(tmp_path / "a.svs").metadata.pixel_size == (side and pytest.approx((side, side)))


def test_band_names_and_pixel_sizes(tmp_path):
    pixels, names = np.ones((2, 16, 16), "u2"), ("DAPI", "GFP")
    sizes = {
        f"PhysicalSize{key}": value
        for key, value in {"X": 250, "Y": 500, "XUnit": "nm", "YUnit": "nm"}.items()
    }
    tifffile.imwrite(
        tmp_path / "a.ome.tif", pixels, metadata={"axes": "CYX", "Channel": {"Name": names}, **sizes}
    )
    fiji = {"axes": "ZCYX", "Labels": [*names] * 2, "unit": "um"}
    tifffile.imwrite(
        tmp_path / "b.tif", np.stack([pixels] * 2), imagej=True, resolution=(4, 2), metadata=fiji
    )
    save_map(tmp_path / "c.tif", pixels, names, **UTM)
    Image.new("RGB", (8, 8)).save(tmp_path / "d.png")
    micro = (names, (0.25, 0.5), "µm")
    expected = [micro, micro, (names, (10, 10), "m"), ((), None, "")]
    assert list(map(metadata_of, iter_items(open_collection(tmp_path).items))) == expected
    planes = open_collection(tmp_path / "a.ome.tif", reading=ReadOptions(planes="each"))
    assert list(map(metadata_of, iter_items(planes.items))) == [((), (0.25, 0.5), "µm")] * 2
    assert raster(tmp_path / "b.tif").planes == 2


@pytest.mark.parametrize("names", [("label image", "overview", "tissue"), (None, None, None)])
def test_an_ome_slide_is_its_tissue(tmp_path, rng, caplog, names):
    series = [rng.integers(0, 256, (side, side, 3), "u1") for side in (24, 32, 128)]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for pixels, name in zip(series, names, strict=True):
            tile = (32, 32) if pixels is series[-1] and not name else None
            tiff.write(pixels, tile=tile, metadata={"Name": name} if name else {})
    for flags in ({}, {"planes": "each"}):
        np.testing.assert_array_equal(pictures(tmp_path, **flags), [series[-1]])
    assert not caplog.text


def test_a_colour_table_only_shows_16_bit_values(tmp_path, rng):
    pixels, colours = rng.integers(0, 4000, (8, 8), "u2"), rng.integers(0, 65536, (3, 65536), "u2")
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="palette", colormap=colours)
    np.testing.assert_array_equal(pictures(tmp_path), [pixels[..., None]])


def save_spread(folder, planes, companion=False, names=None, **options):
    """An OME image (Z, C, H, W), with a file for each plane."""
    places = list(np.ndindex(planes.shape[:2]))
    names = names or [f"z{z}c{c}.ome.tif" for z, c in places]
    entries = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}{c}</UUID></TiffData>'
        for (z, c), name in zip(places, names, strict=True)
    )
    sizes = " ".join(f'Size{axis}="{size}"' for axis, size in zip("ZCYXT", (*planes.shape, 1), strict=True))
    image = (
        f'<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" {sizes}>{entries}</Pixels></Image>'
    )
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    xml = f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="{{}}">{{}}</OME>'
    if companion:
        (folder / "set.companion.ome").write_text(xml.format("urn:uuid:set", image))
        image = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>'
    for (z, c), name in zip(places, names, strict=True):
        described = xml.format(f"urn:uuid:{z}{c}", image)
        tifffile.imwrite(folder / name, planes[z, c], description=described, metadata=None, **options)


@pytest.mark.parametrize("options", [{}, {"companion": True, "tile": (16, 16), "compression": "zlib"}])
def test_an_ome_image_in_several_files(tmp_path, rng, caplog, options):
    save_spread(tmp_path, planes := rng.integers(0, 4000, (2, 2, 16, 32), "u2"), **options)
    np.testing.assert_array_equal(pictures(tmp_path, planes="each"), planes.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(
        pictures(tmp_path, planes="max", tile=16)[1], planes.max(0)[..., 16:].transpose(1, 2, 0)
    )
    assert not caplog.text
    (key,) = open_collection(tmp_path).items["key"]
    (tmp_path / "z1c1.ome.tif").write_bytes((tmp_path / "z1c1.ome.tif").read_bytes() + b"\0")
    assert open_collection(tmp_path).items["key"].tolist() != [key]
    (tmp_path / "z1c1.ome.tif").unlink()
    np.testing.assert_array_equal(pictures(tmp_path), planes.reshape(4, 16, 32, 1)[:3])
    assert "is read alone" in caplog.text


def test_an_ome_file_cannot_name_one_in_another_folder(tmp_path, rng):
    (tmp_path / "data").mkdir()
    planes = rng.integers(0, 4000, (1, 2, 8, 8), "u2")
    save_spread(tmp_path / "data", planes, names=["a.ome.tif", "../b.ome.tif"])
    np.testing.assert_array_equal(pictures(tmp_path / "data"), planes[0, :1, ..., None])


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_one_small_stack_among_many_plain_files(tmp_path, rng, caplog, suffix):
    for number in range(150):
        Image.fromarray(rng.integers(0, 256, (8 + 56 * (number % 2), 40), "u1")).save(
            tmp_path / f"{number}.{suffix}"
        )
    first, *others = (Image.fromarray(plane) for plane in rng.integers(0, 256, (3, 16, 16), "u1"))
    first.save(tmp_path / f"77.{suffix}", save_all=True, append_images=others)
    for _ in range(2):  # the second time from the cache
        caplog.clear()
        open_collection(tmp_path)
        assert caplog.messages[0].startswith(f"2 planes of 1 file went unread: 77.{suffix} has 3")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.nii.gz", gzip.compress(bytes(400), mtime=0), "NIfTI"),
        ("a.nd2", b"?", "Nikon ND2 format, which is not read: convert it to OME-TIFF"),
        ("scan", b"NRRD0004\n", "NRRD"),
        ("a.zarr/0/0", b"?", "Zarr"),
        ("a.png", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.czi", b"ZISRAWFILE" + bytes(600), "only whole colour slides are read.*bfconvert"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, make, load, name, content, reason):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=reason):
        load(tmp_path)
    make(tmp_path, "b.png")
    ((path, why),) = directcopy.check(tmp_path, quiet=True).unreadable
    assert (path, reason.partition(".*")[0] in why) == (name, True)
