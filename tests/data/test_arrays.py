import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from directcopy import InputError
from directcopy.data import PixelFormat, load_pixels, open_collection, survey

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), dtype=np.uint8)
STACKS = {
    "NHWC": IMAGES,
    "NCHW": np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2)),
    "Fortran": np.asfortranarray(IMAGES),
    "float": IMAGES / 255,
    "NHW": IMAGES[..., 0],
}


@pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
def test_npy(tmp_path, stack):
    np.save(tmp_path / "x_test.npy", stack)
    np.save(tmp_path / "y_test.npy", [2, 10, 2, -1, 10, 2])
    np.save(tmp_path / "y_train.npy", [0] * 6)
    collection = open_collection(tmp_path / "x_test.npy").training()
    format = survey(collection).format
    assert format == PixelFormat.plain(1 if stack.ndim == 3 else 3)
    pixels = load_pixels(collection, 8, format)
    np.testing.assert_array_equal(pixels.images, IMAGES[..., : format.channels])
    assert pixels.paths == [f"x_test.npy#{row}" for row in range(6)]
    assert (pixels.classes, pixels.labels.tolist()) == (("2", "10"), [0, 1, 0, -1, 1, 0])


@pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("X{}", "Y{}")])
@pytest.mark.parametrize("form", ["npz", "folder"])
def test_splits_and_labels_pair_by_name(tmp_path, load, table, names, form):
    x, y = names
    arrays = {x.format("train"): IMAGES[:4, ..., 0], y.format("train"): np.array([[1], [0], [1], [1]])}
    arrays |= {x.format("test"): IMAGES[4:, ..., 0], y.format("test"): np.eye(2)[[1, 0]]}
    arrays["class_names"] = np.array(["zebra", "ant"])
    if form == "npz":
        np.savez_compressed(tmp_path / "train_set.npz", **arrays)
    else:
        for name, array in arrays.items():
            np.save(tmp_path / name, array)
    pixels = load(tmp_path / "train_set.npz" if form == "npz" else tmp_path, channels=1)
    expected = [
        ("test", "ant"),
        ("test", "zebra"),
        *(("train", name) for name in ("ant", "zebra", "ant", "ant")),
    ]
    assert list(table(pixels).values()) == expected
    np.testing.assert_array_equal(pixels.images, IMAGES[[4, 5, 0, 1, 2, 3], ..., :1])
    assert pixels.skipped == []


def test_unnamed_arrays_and_masks(tmp_path):
    np.savez(tmp_path / "a.npz", IMAGES, np.array(list("ababab")))
    assert open_collection(tmp_path / "a.npz").labels.tolist() == [0, 1] * 3
    np.savez(tmp_path / "b.npz", images=IMAGES, masks=IMAGES[..., 0] > 9)
    assert open_collection(tmp_path / "b.npz").labels.tolist() == [-1] * 6


def test_a_folder_with_one_array_per_image(tmp_path, load, rng):
    patches = rng.integers(0, 256, (2, 13, 16, 16), dtype=np.uint8)
    for name, patch in zip(("forest", "river"), (patches[0], patches[1].transpose(1, 2, 0)), strict=True):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "image_1.npy", patch)
    np.savez(tmp_path / "vectors.npz", embeddings=np.zeros((2, 4)))
    pixels = load(tmp_path, 16, 13)
    np.testing.assert_array_equal(pixels.images, patches.transpose(0, 2, 3, 1))
    assert pixels.classes == ("forest", "river")
    assert [path for path, _ in pixels.skipped] == ["vectors.npz"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": np.arange(5)}, "6 images but 5 labels"),
        ({"x": IMAGES, "y": np.array([None] * 6)}, "never unpickled"),
        ({"x": IMAGES.reshape(6, -1)}, r"x has shape \(6, 192\)"),
        ({"x": np.zeros((0, 8, 8))}, "no images"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        open_collection(tmp_path / "a.npz")


@pytest.mark.parametrize("array", [IMAGES.reshape(6, -1), np.arange(4), IMAGES.astype(object)])
def test_a_npy_file_without_images(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match="holds no array of images"):
        open_collection(tmp_path / "a.npy")


def idx(array, code=8):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@given(
    st.integers(1, 5),
    st.integers(6, 12),
    st.sampled_from([(8, "u1"), (11, ">i2"), (13, ">f4")]),
    st.booleans(),
)
def test_idx(tmp_path_factory, count, side, kind, zipped):
    folder, rng = tmp_path_factory.mktemp("idx"), np.random.default_rng(count)
    images, labels = rng.integers(0, 256, (count, side, side)), rng.integers(0, 10, count, dtype=np.uint8)
    files = {
        "t10k-images.idx3-ubyte": idx(images.astype(kind[1]), kind[0]),
        "t10k-labels-idx1-ubyte": idx(labels),
    }
    for name, data in files.items():
        (folder / (name + ".gz" * zipped)).write_bytes(gzip.compress(data) if zipped else data)
    pixels = load_pixels(open_collection(folder), side, PixelFormat(1, False, ((0, 255),)))
    np.testing.assert_array_equal(pixels.images[..., 0], images)
    assert [int(pixels.classes[label]) for label in pixels.labels] == labels.tolist()
    assert set(pixels.splits) == {"test"}


@given(st.integers(0, 16 + 6 * 64 - 1), st.booleans())
def test_idx_cut_anywhere_is_refused(tmp_path_factory, length, zipped):
    file, data = tmp_path_factory.mktemp("idx") / "images-idx3-ubyte", idx(IMAGES[..., 0])
    file.write_bytes((gzip.compress(data) if zipped else data)[:length])
    with pytest.raises(InputError):
        open_collection(file)


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def test_parquet_as_the_hub_stores_it(tmp_path, load, table):
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["zebra", "ant"]}}
    cells = [{"bytes": png(image), "path": None} for image in IMAGES] + [None]
    rows = pa.table({"img": cells, "label": [-1, 1, 0, 1, None, 0, 0]})
    rows = rows.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("# A data set")
    pq.write_table(rows[:2], tmp_path / "data/test-00000-of-00001.parquet")
    pq.write_table(rows[2:], tmp_path / "data/train-00000-of-00002.parquet", row_group_size=2)
    pixels = load(tmp_path)
    np.testing.assert_array_equal(pixels.images, IMAGES)
    assert (pixels.classes, pixels.labels.tolist()) == (("zebra", "ant"), [-1, 1, 0, 1, -1, 0])
    assert pixels.splits.tolist() == ["test"] * 2 + ["train"] * 4
    assert pixels.skipped[0] == ("data/train-00000-of-00002.parquet#4", "is empty")

    damaged = tmp_path / "data/train-00001-of-00002.parquet"
    damaged.write_bytes(b"PAR1 and no more")
    assert f"data/{damaged.name}" in open_collection(tmp_path).training().paths
    with pytest.raises(InputError, match="damaged or incomplete Parquet"):
        open_collection(damaged)


def test_plain_parquet(tmp_path, table):
    file, images = tmp_path / "a.parquet", [png(image) for image in IMAGES[:2]]
    pq.write_table(pa.table({"photo": images, "Class": ["b", "a"], "split": ["Training", "dev"]}), file)
    assert table(open_collection(file)) == {"a.parquet#0": ("train", "b"), "a.parquet#1": ("val", "a")}
    pq.write_table(pa.table({"left": images, "right": images}), file)
    with pytest.raises(InputError, match="several image columns: left, right"):
        open_collection(file)
    pq.write_table(pa.table({"url": ["a"]}), file)
    with pytest.raises(InputError, match="Its columns are url"):
        open_collection(file)


def test_images_in_no_split_get_a_warning(tmp_path, make, caplog):
    np.savez(tmp_path / "a.npz", x_train=IMAGES, x_extra=IMAGES[:2])
    assert len(open_collection(tmp_path / "a.npz").training()) == 6
    assert "not trained on: 2 images, such as a.npz/x_extra#0" in caplog.text

    make(tmp_path / "photos", "cat/a.png", "dog/a.png", "dog/b.png")
    np.save(tmp_path / "photos/features_train.npy", IMAGES)
    open_collection(tmp_path / "photos")
    assert "not trained on: 3 images, such as cat/a.png" in caplog.text


def test_a_stack_that_is_named_is_read_whatever_it_is_called(tmp_path):
    np.save(tmp_path / "face_mask_images.npy", IMAGES)
    np.save(tmp_path / "face_mask_labels.npy", [0, 1] * 3)
    assert open_collection(tmp_path / "face_mask_images.npy").labels.tolist() == [0, 1] * 3


def test_a_listed_class_is_never_taken_for_a_missing_label(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=[0, 1, 2] * 2, classes=["ki", "na", "-"])
    found = open_collection(tmp_path / "a.npz")
    assert (found.classes, found.labels.tolist()) == (("ki", "na", "-"), [0, 1, 2] * 2)
