"""What each `theory` subcommand measures."""

import numpy as np
import pytest

from directcopy.theory import Setting
from directcopy.theory.network import Network
from directcopy.theory.samples import descend, draw_moments


def test_flow_reports_both_answers(cli):
    result = cli("theory", "flow", "--eta", 0.1, "--delta", -0.8, "--json").json
    for keys in (("lambda_s", "lambda_b"), ("predicted_s", "predicted_b")):
        assert [result[key] for key in keys] == pytest.approx([-0.941965, -0.601501], abs=1e-6)
    assert (result["regime"], result["settled"]) == ("nuisance kept", True)


def test_a_flow_cut_short_says_so_and_reports_where_it_was(cli):
    outcome = cli("theory", "flow", "--max-time", 1, "--json")
    assert "not settled" in outcome.err
    assert "--max-time" in outcome.err
    assert (outcome.json["settled"], outcome.json["predicted_b"]) == (False, 0)
    assert 0.6 < outcome.json["lambda_b"] < 0.7


def test_a_flow_that_roundoff_has_bent_says_so(cli):
    outcome = cli("theory", "flow", "--eta", 0.1, "--delta", 0.3, "--augmented")
    assert "not settled" in outcome.out
    assert "unstable direction" in outcome.err


def test_eps_shrinks_the_bad_basin_and_then_collapses_everything(cli):
    found = cli("theory", "basins", "--json").json["basins"]
    edges, limits = ([each["basin_s"][key] for each in found[:3]] for key in ("edge", "limit"))
    assert edges == pytest.approx([0.428687, 0.289434, 0], abs=1e-6)
    assert limits == pytest.approx([0.903453, 0.846302, 0.718490], abs=1e-6)
    assert found[3]["basin_s"] is None
    assert [each["regimes"].count("collapse") for each in found] == [9, 6, 0, 20]
    assert all(each["basin_b"] is None and each["regimes"] == each["predicted_regimes"] for each in found)


def test_basins_of_a_deep_network_with_too_little_decay(cli):
    flags = ["--layers", 2, "--alpha", 0.5, "--augmented", "--eta", 0.01, "--eps", 0.1]
    (found,) = cli("theory", "basins", *flags, "--json").json["basins"]
    for subspace in "sb":
        assert found[f"basin_{subspace}"]["edge"] > 0
        assert found[f"basin_{subspace}"] == pytest.approx(found[f"predicted_{subspace}"], abs=1e-6)


def test_phases_follow_the_window(cli):
    result = cli("theory", "phases", "--grid", 6, "--delta", 1, "--json").json
    eta, sigma2 = np.meshgrid(result["eta"], result["sigma2"], indexing="ij")
    conditions = [eta > 1 / 4, eta < 1 / (4 * (1 + sigma2))]
    expected = np.select(conditions, ["collapse", "nuisance kept"], "projection onto S")
    assert len(np.unique(expected)) == 3
    assert result["regimes"] == result["predicted_regimes"] == expected.tolist()
    assert (result["agree"], result["disagree"], result["unsettled"]) == (36, 0, 0)


@pytest.mark.parametrize(
    ("words", "key"), [(["phases", "--grid", 3], "regimes"), (["basins", "--eps", 0], "basins")]
)
def test_grids_come_from_the_matrix_equation(cli, monkeypatch, words, key):
    """With every matrix decaying, the simulation must change while the closed form stays."""
    monkeypatch.setattr(Network, "velocity", lambda self, layers: -layers)
    result = cli("theory", *words, "--json").json
    result = result[key][0] if key == "basins" else result
    assert set(np.ravel(result["regimes"])) == {"collapse"}
    assert "projection onto S" in np.ravel(result["predicted_regimes"])
    assert result.get("basin_s") is None


def test_theorem_2_checked_errors(cli):
    result = cli("theory", "samples", "--json").json
    assert result["samples"] == [1000, 10_000, 100_000]
    # Both sides are medians of random trials.
    assert result["errors"] == pytest.approx([0.25, 0.06, 0.015], rel=0.25)
    assert result["slope"] == pytest.approx(-0.5, abs=0.15)
    assert result["population_error"] < 1e-9


def test_on_a_fixed_sample_the_output_keeps_rotating():
    setting = Setting(eta=0.18)
    network = Network(setting, seed=0)
    moments = np.array([draw_moments(network, 1000) for _ in range(9)])
    early, late = (descend(setting, moments, 0.1, steps) for steps in (1500, 15_000))
    assert np.median(np.linalg.matrix_norm(late - early, ord=2)) > 0.3
    assert np.median(np.linalg.matrix_norm(late.mT @ late - early.mT @ early, ord=2)) < 1e-3


def test_too_few_steps_are_not_settled(cli):
    outcome = cli("theory", "samples", "--steps", 20, "--samples", 100, "--json")
    assert "not settled" in outcome.err
    assert (outcome.json["settled"], outcome.json["slope"]) == (False, None)


def test_theorem_3_checked_errors(cli):
    result = cli("theory", "downstream", "--samples", 25, 50, 100, "--json").json
    assert 5e-4 < result["distance"] <= 1e-3  # learned, and so not P_S itself
    assert result["learned"] == pytest.approx([0.12, 0.10, 0.10], abs=0.01)
    assert result["raw"] == pytest.approx([0.94, 0.87, 0.72], abs=0.015)


def test_theorem_3_the_labels_needed_follow_the_signals_dimension_and_not_the_inputs(cli):
    narrow, wide, rich = (
        cli("theory", "downstream", "--samples", 25, "--dim", dim, "--rank", rank, "--json").json
        for dim, rank in ((25, 5), (100, 5), (100, 50))
    )
    assert wide["learned"] == pytest.approx(narrow["learned"], abs=0.02)
    assert wide["raw"][0] > 1.5 * narrow["raw"][0]
    assert rich["learned"][0] > 4 * wide["learned"][0]


def test_downstream_depends_on_what_was_learned(cli):
    flags = ["theory", "downstream", "--dim", 40, "--samples", 20, "--json"]
    good, negative, kept = cli(*flags), cli(*flags, "--delta", -0.8), cli(*flags, "--eta", 0.01)
    assert negative.json["learned"] == pytest.approx(good.json["learned"])
    assert kept.json["learned"][0] > 3 * good.json["learned"][0]
    assert "does not apply" in kept.err
    assert "warning" not in good.err
