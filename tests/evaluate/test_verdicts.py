"""Verdicts that would be wrong in silence."""

import shutil

import numpy as np
import pytest
from PIL import Image

import directcopy
from directcopy.encoder.file import save_encoder
from directcopy.encoder.run_folder import RunFolder


def test_weights_that_have_not_moved_are_the_same_as_their_start(tinted, train_tiny, tmp_path, caplog):
    trained = train_tiny(tinted, tmp_path, lr=1e-12, steps=20, batch_size=64)
    files, start = sorted(tinted.rglob("*.png"))[::5], RunFolder(tmp_path).start()
    after, before = trained.embed(files), start.embed(files)
    assert np.linalg.norm(after - before) < 0.1 * np.linalg.norm(after)
    assert directcopy.evaluate(tmp_path, tinted, quiet=True).verdict == "same"
    assert "statistics" not in caplog.text

    for layer in start.modules():
        getattr(layer, "reset_running_stats", lambda: None)()
    assert np.linalg.norm(after - start.embed(files)) > 0.5 * np.linalg.norm(after)
    save_encoder(start, tmp_path / "start.safetensors")  # as an earlier release left it
    directcopy.evaluate(tmp_path, tinted, quiet=True)
    assert "no batch-norm statistics" in caplog.text


def bursts(scenes, frames):
    rng = np.random.default_rng(0)
    still = [Image.fromarray(rng.integers(30, 220, (5, 5, 3), "u1")).resize((32, 32)) for _ in range(scenes)]
    images = np.repeat(np.stack(still), frames, axis=0) + rng.normal(0, 2, (scenes * frames, 32, 32, 3))
    return images.clip(0, 255).astype("u1"), np.repeat(np.arange(scenes) % 4, frames)


@pytest.mark.parametrize("frames", [8, 30])
def test_near_copies_stay_on_one_side(tinted_run, tmp_path, frames):
    images, labels = bursts(40, frames)
    np.savez(tmp_path / "a.npz", images=images, labels=labels)
    assert directcopy.evaluate(tinted_run, tmp_path / "a.npz", quiet=True).trained.knn < 55


def test_the_shared_bursts_score_as_chance(tinted_run, shared_data):
    found = directcopy.evaluate(tinted_run, shared_data / "awkward/bursts.npz", quiet=True).trained
    assert max(found.knn, found.linear) < 45


def test_near_copies_across_a_given_split_get_a_warning(tinted, tinted_run, tmp_path, caplog):
    directcopy.evaluate(tinted_run, tinted, quiet=True)
    assert not caplog.text
    images, labels = bursts(40, 2)
    np.savez(
        tmp_path / "a.npz", x_train=images[::2], y_train=labels[::2], x_test=images[1::2], y_test=labels[1::2]
    )
    directcopy.evaluate(tinted_run, tmp_path / "a.npz", quiet=True)
    assert "40 of 40 test images that were searched have a near-copy" in caplog.text


def test_a_manifests_group_stays_together(tinted_run, tmp_path, caplog):
    rng, rows = np.random.default_rng(0), []
    for patient in range(32):
        tint = rng.uniform(20, 200, 3)
        for scan in range(5):
            Image.fromarray((tint + rng.uniform(0, 40, (32, 32, 3))).astype("u1")).save(
                tmp_path / f"{patient}-{scan}.png"
            )
            rows.append(f"{patient}-{scan}.png,{patient % 4},p{patient},{'test' if scan else 'train'}")

    def knn(header):
        (tmp_path / "m.csv").write_text("\n".join([header, *rows]))
        return directcopy.evaluate(tinted_run, tmp_path / "m.csv", quiet=True).trained.knn

    assert knn("path,label,group,other") < 55 < 80 < knn("path,label,note,other")
    knn("path,label,group,split")
    assert "128 test images share their group" in caplog.text
    result = directcopy.evaluate(tinted_run, tmp_path / "m.csv", quiet=True)
    assert (result.test_images, result.test_groups) == (128, 32)


def test_few_labels_are_cross_validated_beside_the_majority(cli, tinted, tinted_run, tmp_path):
    for name, count in (("red", 35), ("green", 12), ("blue", 3)):
        (tmp_path / name).mkdir()
        for file in sorted((tinted / "train" / name).iterdir())[:count]:
            shutil.copy(file, tmp_path / name)
    found = cli("eval", tinted_run, tmp_path, "--json").json
    assert (found["test_images"], found["folds"], found["majority"], found["too_small"]) == (
        50,
        5,
        70,
        ["blue"],
    )
    said = cli("eval", tinted_run, tmp_path).out
    assert "commonest class scores 70.0%" in said
    assert "Too small to score, with fewer than 5 test images: blue." in said


def test_classify_expects_no_more_of_random_labels_than_chance(tinted_run, tmp_path):
    images, labels = bursts(40, 8)
    np.savez(tmp_path / "a.npz", images=images, labels=labels)
    assert (
        directcopy.classify(tinted_run, tmp_path / "a.npz", tmp_path / "a.npz", quiet=True).expected_accuracy
        < 55
    )
