"""The steps of segmenting, each against an answer that was reached another way."""

import numpy as np
import pytest
import rasterio
import tifffile
import timm
import torch
from PIL import Image

from directcopy.data import open_collection
from directcopy.data.items import Region, file_item
from directcopy.data.raster import Raster, Rasters
from directcopy.encoder.model import open_model
from directcopy.encoder.networks.feature_maps import FeatureMaps
from directcopy.tasks.drawing.legend import Fonts, draw_legend
from directcopy.tasks.segment import fitting
from directcopy.tasks.segment.clicks import read_clicks
from directcopy.tasks.segment.fine import guided_filter, upsampled
from directcopy.tasks.segment.grid import Grid, PatchRange, blended
from directcopy.tasks.segment.learning import class_shares
from directcopy.tasks.segment.marks import Marks, with_strokes
from directcopy.tasks.segment.patches import Patches, frozen_encoder


def raster(file):
    return Raster(file.name, file_item(file))


def test_a_transformer_gives_timms_own_tokens_at_any_size():
    options = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 4, "num_classes": 0}
    network = timm.create_model("vit_tiny_patch16_224", **options).eval()
    dynamic = timm.create_model("vit_tiny_patch16_224", dynamic_img_size=True, **options).eval()
    dynamic.load_state_dict(network.state_dict())
    x = torch.randn(1, 3, 24, 56)
    (tokens,) = FeatureMaps(network, "vit", 3, 32)(x)
    assert tokens.shape == (1, 3, 7, 24)
    assert torch.allclose(tokens.flatten(1, 2), dynamic.forward_features(x)[:, 1:], atol=1e-5)
    assert network(torch.zeros(1, 3, 32, 32)).shape == (1, 24)  # it is as it was


def test_windows_cover_the_grid_and_blend_back_to_one_map(tmp_path):
    Image.new("L", (1000, 470)).save(tmp_path / "a.png")
    grid = Grid(raster(tmp_path / "a.png"), 10)
    whole, windows = torch.rand(47, 100, 2), grid.windows()
    assert len(windows) == 6
    for part in (grid.whole, PatchRange(30, 20, 9, 27)):
        blend = blended(windows, lambda region: whole[region.slices], part)
        assert torch.allclose(blend, whole[part.slices].permute(2, 0, 1))
    # Windows that disagree by 1 do so by small steps.
    steps = blended(
        windows,
        lambda region: torch.full((region.rows, region.columns, 1), float(region.top > 0)),
        grid.whole,
    )
    assert steps.diff(dim=1).abs().max() <= 0.21


def test_enlarging_is_bilinear():
    maps, places = torch.rand(2, 5, 7), [(torch.arange(n) + 0.5) / n for n in (30, 11)]
    expected = torch.nn.functional.interpolate(maps[None], (11, 30), mode="bilinear")[0]
    assert torch.allclose(upsampled(maps, *places), expected, atol=1e-5)


def test_the_guided_filter_moves_a_blurred_step_to_the_images_edge():
    step = (torch.arange(70) >= 35).float().expand(1, 28, 70)
    ramp = ((torch.arange(70) - 30) / 9).clamp(0, 1).expand(1, 28, 70)
    assert guided_filter(ramp, step, 8)[0, 9].diff().max() > 0.5
    assert guided_filter(ramp, torch.zeros_like(step), 8)[0, 9].diff().max() < 1 / 9


def test_shares_are_recovered_from_probabilities_that_assume_equal_ones():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(1, 1, 1000), rng.normal(-1, 1, 9000)])
    probabilities = torch.from_numpy(np.stack([x, -x], 1)).float().softmax(1)  # exact, for equal shares
    assert (probabilities.argmax(1) == 0).float().mean() > 0.2
    assert float(class_shares(probabilities)[0]) == pytest.approx(0.1, abs=0.02)


def test_a_small_stroke_is_not_crowded_out(tmp_path):
    Image.new("L", (200, 200)).save(tmp_path / "a.png")
    x, y = np.r_[np.arange(200), 5, 6, 100], np.r_[np.zeros(200, int), 90, 90, 150]
    own = with_strokes(raster(tmp_path / "a.png"), x, y, np.r_[np.zeros(202, int), 1])
    assert np.bincount(own.strokes).tolist() == [200, 2, 1]
    assert np.bincount(Marks([], [], [own]).thinned(9)[0].strokes).tolist() == [6, 2, 1]


def test_the_marks_choose_a_scale_that_shows_their_difference(scenes, tinted_run, tmp_path):
    """Black and white squares of four pixels, which run together at the usual scale."""
    rng = np.random.default_rng(0)
    white = rng.integers(2, size=(64, 64)).repeat(4, 0).repeat(4, 1)
    Image.fromarray((255 * white).astype("u1")).save(tmp_path / "a.png")
    rows = [("a.png", x, y, "ab"[white[y, x]]) for x, y in rng.integers(256, size=(60, 2))]
    data = open_collection(tmp_path / "a.png")
    marks = read_clicks(scenes.write_table(tmp_path / "m.csv", rows), data)
    patches = Patches(frozen_encoder(open_model(tinted_run), None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "usual_patch", lambda rasters: 56)
        assert fitting.fit(patches, Rasters(data, patches.format), marks)[0].patch < 56


@pytest.mark.parametrize(
    ("crs", "side", "top", "area"),
    [
        ("EPSG:2263", 10, 200_000, (10 * 1200 / 3937) ** 2),  # US feet
        ("EPSG:4326", 1e-4, 60, 11.1412 * 5.5800),  # the lengths of a degree at 60° north
        ("EPSG:3857", 10, 8_399_738, 25.0 * 1.0034),  # there Mercator doubles each side
    ],
)
def test_areas_are_those_on_the_ground(scenes, tmp_path, crs, side, top, area):
    place = rasterio.Affine(side, 0, 10 if side < 1 else 1e6, 0, -side, top)
    placement = raster(scenes.write_map(tmp_path / "a.tif", np.ones((8, 8, 1), "u1"), crs, place)).placement
    assert placement.unit == "m²"
    assert placement.pixel_areas((0, 0, 8, 8)).ravel() == pytest.approx([area] * 64, rel=1e-3)


def test_the_scales_of_microscopes_and_scanners(tmp_path):
    pydicom = pytest.importorskip("pydicom")
    pixels = np.arange(64, dtype="u2").reshape(8, 8)
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25})
    tifffile.imwrite(tmp_path / "print.tif", pixels, resolution=(72, 72))
    (scan := pydicom.Dataset()).set_pixel_data(pixels, "MONOCHROME2", 16)
    scan.PixelSpacing, scan.SOPClassUID = [0.5, 0.8], pydicom.uid.CTImageStorage
    scan.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    ome, dicom, plain = (raster(tmp_path / name).placement for name in ("a.ome.tif", "a.dcm", "print.tif"))
    assert [(ome.pixel_area, ome.unit), (dicom.pixel_area, dicom.unit)] == [(0.125, "µm²"), (0.4, "mm²")]
    assert plain.unit == ""


def test_an_imagej_file_with_a_lookup_table_keeps_its_scale(tmp_path):
    green = np.outer([0, 257, 0], np.arange(256)).astype("u2")
    scale = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}
    tifffile.imwrite(tmp_path / "a.tif", np.eye(8, dtype="u1"), colormap=green, **scale)
    placement = raster(tmp_path / "a.tif").placement
    assert (placement.pixel_area, placement.unit) == (1 / 16, "µm²")


def test_each_image_of_an_ome_file_has_its_own_scale_or_none(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for side, size in ((8, 2), (16, 0.5), (12, 1), (12, 3)):
            tiff.write(np.eye(side, dtype="u1"), metadata={"PhysicalSizeX": size, "PhysicalSizeY": size})
    planes = [Raster("a", file_item(tmp_path / "a.ome.tif").cut(Region(at))) for at in range(4)]
    assert [each.placement.pixel_area for each in planes] == pytest.approx(
        [4, 0.25, np.nan, np.nan], nan_ok=True
    )


def test_a_drone_maps_transparent_rim_is_no_data(scenes, tmp_path):
    pixels = np.full((40, 40, 4), 255, "u1")
    pixels[:, :10, 3] = 0
    file = scenes.write_map(tmp_path / "a.tif", pixels, photometric="RGB", alpha="yes")
    assert (raster(file).stored((0, 0, 40, 40)).valid == (pixels[..., 3] > 0)).all()
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "a.png", exif=exif)
    assert (raster(tmp_path / "a.png").stored((5, 0, 30, 40)).valid == (pixels[:, 5:35, 3] > 0)).all()


def test_a_legend_shows_the_ends_of_long_names_and_tells_any_two_apart(caplog):
    def drawn(name):
        return draw_legend([name, "b"], [(0, 0, 0)] * 2).tobytes()

    assert drawn("_" + "very long " * 9 + "α") != drawn("_" + "very long " * 9 + "ω")
    assert drawn("水田") != drawn("森林")
    assert not [record for record in caplog.records if record.name.startswith("matplotlib")]
    assert Fonts(["Пшеница $x$"])("Пшеница $x$") == "Пшеница $x$"
