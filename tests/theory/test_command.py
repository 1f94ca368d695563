"""The `theory` command as a program: figures, refusals and imports."""

import subprocess
import sys
from dataclasses import asdict

import pytest
from PIL import Image

from directcopy.theory import Setting
from directcopy.theory.network import Network

QUICK = [
    "flow",
    "basins --eps 0.1",
    "phases --grid 2",
    "samples --samples 100 1000 --trials 3 --steps 50",
    "downstream --dim 12 --samples 5 20 --trials 3",
]


@pytest.mark.parametrize("words", [*QUICK, "flow --delta 0", "samples --delta 0 --samples 9 10 --steps 1"])
def test_every_experiment_draws_a_figure(cli, tmp_path, words):
    path = tmp_path / "new" / "figure.png"
    outcome = cli("theory", *words.split(), "--out", path)
    assert outcome.status == 0, outcome.err
    assert f"Wrote {path}" in outcome.out
    assert list(path.parent.iterdir()) == [path]
    with Image.open(path) as image:
        assert image.convert("HSV").getextrema()[1][1] > 100  # the axes alone have no colour


@pytest.mark.parametrize(("name", "magic"), [("a.svg", b"<svg"), ("a.PDF", b"%PDF")])
def test_the_suffix_chooses_the_format(cli, tmp_path, name, magic):
    assert cli("theory", "flow", "--out", tmp_path / name, "--json").json["figure"] == str(tmp_path / name)
    assert magic in (tmp_path / name).read_bytes()[:400]


def test_a_figure_replaces_only_our_own(cli, tmp_path):
    (path := tmp_path / "figure.svg").write_text("mine")
    assert "--overwrite" in cli("theory", "flow", "--out", path).refusal
    assert path.read_text() == "mine"
    assert [cli("theory", "flow", "--out", path, *flag).status for flag in (["--overwrite"], [])] == [0, 0]


def test_the_command_and_python_share_their_defaults(cli):
    assert cli("theory", "flow", "--json").json["setting"] == asdict(Setting()) | {"seed": 0}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "EXPERIMENT"),
        ("flwo", "Did you mean flow?"),
        ("flow --alpha 0", "must be positive"),
        ("phases --alpha -1", "must be positive"),
        ("flow --rank 6", "Make rank smaller than dim"),
        ("flow --rank 0", "rank is 0"),
        ("flow --sigma2 -1", "cannot be negative"),
        ("flow --eta nan", "eta is nan"),
        ("flow --delta inf", "delta is inf"),
        ("flow --delta 1000 --alpha 50", "too large"),
        ("flow --layers 0", "layers is 0"),
        ("flow --dim 100000", "dim is 100000"),
        ("flow --seed -1", "seed is -1"),
        ("flow --max-time 0", "max_time is 0"),
        ("flow --out figure.jpg", ".png, .svg or .pdf"),
        ("flow --out figure", ".png, .svg or .pdf"),
        ("phases --out file/figure.png", "Cannot write"),
        ("basins --eps 0 -0.1", "eps is -0.1"),
        ("basins --alpha 0.01 --eta -100", "larger alpha"),
        ("phases --grid 1", "grid is 1"),
        ("samples --samples 100 0", "samples is 0"),
        ("samples --trials 0", "trials is 0"),
        ("samples --lr nan", "lr is nan"),
        ("samples --lr 50", "diverged"),
        ("downstream --eps-hat 0", "eps_hat is 0"),
        ("downstream --beta -1", "beta is -1"),
        ("downstream --eta 0.3", "collapses"),
    ],
)
def test_bad_input_is_refused_before_any_flow(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.delattr(Network, "velocity")
    assert message in cli("theory", *words.split()).refusal


def test_help_loads_no_numpy_and_nothing_loads_torch():
    script = f"""
import contextlib, sys
from directcopy.cli import main
with contextlib.suppress(SystemExit):
    main(["theory", "flow", "--help"])
assert "numpy" not in sys.modules
for words in {QUICK!r}:
    assert main(["theory", *words.split()]) == 0
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "--sigma2" in done.stdout
