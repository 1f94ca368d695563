"""Run folders from earlier releases. Never regenerate one: add a folder when the format changes.

Each holds a `run` that was stopped half-way, its `images.npz`, and the vectors that its release gave for
the first four images: from the start, from the stopped run, and after resuming to the end. Format 2
also has an `adapted` run, with its vectors. Formats 3 and 4 are cut into tiles, at a size that is not square.
Format 5 changed only adapted encoders. It holds one, with its vectors of format 2's images.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import directcopy
from directcopy.encoder.run_folder import RunFolder
from directcopy.encoder.versions import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", sorted(set(range(1, FORMAT_VERSION + 1)) - {5}))
def test_it_loads_evaluates_and_resumes(cli, tmp_path, version):
    folder = shutil.copytree(STORED / f"format-{version}", tmp_path / "copy")
    run, data, expected = folder / "run", folder / "images.npz", np.load(folder / "vectors.npz")
    images = np.load(data)["images"][:4]
    np.testing.assert_allclose(RunFolder.open(run).start().embed(images), expected["start"], atol=1e-5)
    np.testing.assert_allclose(directcopy.load(run).embed(images), expected["stopped"], atol=1e-5)
    assert cli("eval", run, data, "--json").json["trained"]["linear"] > 70

    assert cli("train", data, "--out", run, "--resume", "--json").json["steps"] == 12
    assert [row["step"] for row in RunFolder(run).metrics()] == [1, 2, 4, 6, 8, 10, 12]
    moved = np.abs(expected["finished"] - expected["stopped"]).max()
    np.testing.assert_allclose(directcopy.load(run).embed(images), expected["finished"], atol=moved / 50)


def test_an_adapted_run_loads_evaluates_and_reports(cli, tmp_path):
    folder = shutil.copytree(STORED / "format-2", tmp_path / "copy")
    run, data = folder / "adapted", folder / "images.npz"
    found = directcopy.load(run).embed(np.load(data)["images"][:4])
    np.testing.assert_allclose(found, np.load(folder / "adapted.npy"), atol=1e-4)
    assert cli("eval", run, data, "--json").json["trained"]["linear"] > 70
    assert "What the adapter keeps" in directcopy.report(run, data).html


def test_an_encoder_with_trained_blocks_loads():
    encoder = directcopy.load(STORED / "format-5/encoder.safetensors")
    found = encoder.embed(np.load(STORED / "format-2/images.npz")["images"][:4])
    np.testing.assert_allclose(found, np.load(STORED / "format-5/vectors.npy"), atol=1e-4)
    assert encoder.spec.block_starts == (64, -16, -8)
