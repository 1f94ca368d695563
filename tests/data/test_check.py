import shutil

import numpy as np
import tifffile
from PIL import Image


def test_check_finds_what_is_wrong(tmp_path, make, cli):
    made = make(tmp_path, "train/cat/a.png", "train/cat/b.png", "train/dog/a.png", "test/eel/a.png")
    shutil.copy(tmp_path / "train/cat/b.png", tmp_path / "train/dog/b.png")
    Image.fromarray(made["train/cat/a.png"]).save(tmp_path / "test/eel/copy.bmp")
    made["train/dog/a.png"][0, 0, 0] ^= 1
    Image.fromarray(made["train/dog/a.png"]).save(tmp_path / "train/dog/near.png")
    tifffile.imwrite(tmp_path / "train/dog/deep.tif", np.zeros((5, 20, 30), np.uint16))
    (tmp_path / "train/cat/empty.jpg").touch()

    found = cli("check", tmp_path, "--json").json
    bands, unseen, mixed = found.pop("warnings")
    leak = ["test/eel/copy.bmp", "train/cat/a.png"]
    assert found == {
        "images": 8,
        "splits": {"train": 6, "test": 2},
        "classes": ["cat", "dog", "eel"],
        "class_counts": {"cat": 2, "dog": 4, "eel": 2},
        "unreadable": [{"path": "train/cat/empty.jpg", "reason": "is empty"}],
        "duplicates": [leak, ["train/cat/b.png", "train/dog/b.png"]],
        "leaks": [leak],
    }
    assert "train/dog/deep.tif has 5" in bands
    assert "no training image: eel" in unseen
    assert "different labels: 2" in mixed
    text = cli("check", tmp_path).out
    for words in ("3, of 2 to 4 images", "8×8 to 30×20", "8-bit (7), 16-bit (1)", " = ".join(leak)):
        assert words in text


def test_check_on_clean_hopeless_and_missing_data(tmp_path, make, cli):
    make(tmp_path, "clean/a.png", "hopeless/a.png")
    assert "No problems found." in cli("check", tmp_path / "clean").out
    (tmp_path / "hopeless/a.png").write_text("404")
    assert "a.png is not an image" in cli("check", tmp_path / "hopeless").out
    assert "does not exist" in cli("check", tmp_path / "absent").refusal
