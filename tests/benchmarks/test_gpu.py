"""Every stage of `make bench-gpu`, at a tiny size on the CPU."""

import importlib
import json
from pathlib import Path

import pytest


def test_every_stage_runs_and_none_runs_twice(shapes, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    gpu = importlib.import_module("gpu")
    words = [str(shapes), "--out", str(tmp_path), "--device", "cpu", "--tiny"]
    with pytest.raises(SystemExit) as stopped:
        gpu.main([*words, "--stage", "paper", "--minutes", "0"])
    assert stopped.value.code == gpu.NOT_FINISHED
    gpu.main(words)
    found = json.loads((tmp_path / "gpu/gpu.json").read_text())
    assert found["tests"] == {"passed": True}
    assert "ms a step" in found["step"]["paper-cifar10"]
    assert [each["steps"] > 0 for each in found["auto"].values()] == [True] * 3
    assert [
        found["paper"][name]["published_on_the_original_cifar10"] for name in ("directpred", "linear")
    ] == [
        85.21,
        84.49,
    ]
    assert all(50 <= each["linear"] <= 100 for each in found["paper"].values())

    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("checkpoint.pt")}
    gpu.main(words)
    assert len(written) == 6
    assert written == {path: path.stat().st_mtime_ns for path in written}
