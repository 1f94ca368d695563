import math

import pytest
import torch

import directcopy
from directcopy.core.config.layers import resolve
from directcopy.encoder.run_folder import RunFolder
from directcopy.training import checkpoint
from directcopy.training.health import HealthSample, Monitor, read

PAPER = {"recipe": "paper-cifar10", "size": 16, "projector_dim": 128}


def reading(spread=0.5, rank=30.0, loss=1.0):
    return HealthSample(loss, spread, rank, {})


def test_a_reading_against_closed_forms():
    F = torch.diag(torch.tensor([4.0, 4, 4, 0]))
    spread_out = read(torch.tensor(0.5), torch.tensor([[[3.0, 0, 0, 0], [0, 7, 0, 0]]]), F)
    assert (spread_out.loss, spread_out.spread, spread_out.effective_rank) == pytest.approx(
        (0.5, 0.5**0.5, 3)
    )
    assert spread_out.spectrum == {"1": 1, "2": 1, "3": 1, "4": 0}
    assert read(torch.tensor(0.0), torch.ones(2, 8, 4), F).spread == 0


def test_the_three_states():
    monitor = Monitor(resolve({}), 50_000)
    readings = [
        reading(),
        reading(rank=6),
        reading(spread=0.07),
        reading(rank=2),
        reading(spread=0.01),
        reading(loss=math.nan),
    ]
    assert [monitor.state(each) for each in readings] == [
        "healthy",
        *["shrinking"] * 2,
        *["collapsed"] * 2,
        "diverged",
    ]
    assert Monitor(resolve({}), 3).state(reading(rank=2)) == "healthy"  # three images span no more


def test_only_a_settled_peak_counts():
    monitor = Monitor(resolve({}), 50_000)
    monitor.observe(1, reading(rank=100), False)
    assert monitor.state(reading(rank=20)) == "healthy"
    monitor.observe(2000, reading(rank=100), False)
    assert monitor.state(reading(rank=20)) == "shrinking"


@pytest.mark.parametrize(
    ("ranks", "stops"), [([2, 2, 2, 2], True), ([2, 7, 2, 2], True), ([2, 2, 30, 2], False)]
)
def test_a_dip_is_no_collapse(ranks, stops):
    monitor = Monitor(resolve({}), 50_000)
    assert [monitor.observe(50 * n, reading(rank=rank), False) for n, rank in enumerate(ranks, 1)] == [
        False
    ] * 3 + [stops]


def test_a_collapse_stops_the_run_at_its_last_healthy_checkpoint(cli, shapes, tmp_path):
    (tmp_path / "my.toml").write_text("log_every = 10")
    run = RunFolder(tmp_path / "run")
    flags = (
        "--recipe",
        "paper-cifar10",
        "--backbone",
        "tiny",
        "--size",
        16,
        "--batch-size",
        16,
        "--weight-decay",
        1,
    )
    outcome = cli(
        "train",
        shapes,
        "--out",
        run.path,
        *flags,
        "--steps",
        2000,
        "--checkpoint-every",
        10,
        "--config",
        tmp_path / "my.toml",
    )
    assert outcome.status == 3
    assert "lower --weight-decay (now 1)" in outcome.err
    rows = run.metrics()
    assert rows[-1]["step"] < 500
    healthy = max(row["step"] for row in rows if row["health"] == "healthy" and row["step"] % 10 == 0)
    state = checkpoint.load(run)
    assert state["step"] == healthy
    assert state["model"]["online.backbone.0.0.weight"].equal(run.encoder().backbone[0][0].weight)
    assert "collapsed" in (run.path / "report.html").read_text("utf-8")


def test_stopping_can_be_turned_off(train_tiny, shapes, tmp_path):
    train_tiny(shapes, tmp_path, **PAPER, weight_decay=1, steps=100, stop_on_collapse=False)
    last = RunFolder(tmp_path).metrics()[-1]
    assert (last["step"], last["health"]) == (100, "collapsed")


@pytest.mark.parametrize("method", ["directcopy", "directpred"])
def test_divergence_leaves_finite_weights_and_valid_json(train_tiny, shapes, tmp_path, method):
    with pytest.raises(directcopy.CollapseError, match=r"diverged.*Lower --lr"):
        train_tiny(
            shapes,
            tmp_path,
            **PAPER,
            method=method,
            lr=1e30,
            steps=50,
            checkpoint_every=1,
            stop_on_collapse=False,
        )
    assert all(value.isfinite().all() for value in directcopy.load(tmp_path).state_dict().values())
    assert "NaN" not in (tmp_path / "metrics.jsonl").read_text()
