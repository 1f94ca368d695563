import copy

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch

from directcopy import DirectCopy, DirectPred, DirectSet, InputError
from directcopy.method.spectral import effective_rank
from directcopy.theory import Setting, predict


def batches(dim, count=4, rows=96):
    rng = np.random.default_rng(dim)
    return [rng.normal(size=(rows, dim)).astype(np.float32) for _ in range(count)]


def the_equation(zs, alpha, eps, mu, norm):
    F = None
    for z in zs:
        batch = z.T.astype(float) @ z / len(z)
        F = batch if F is None else mu * F + (1 - mu) * batch
    power = np.real(scipy.linalg.fractional_matrix_power(F, alpha))
    size = {"spectral": np.linalg.norm(power, 2), "frobenius": np.linalg.norm(power), "none": 1}[norm]
    return power / size + eps * np.eye(len(F))


def fed(predictor, zs):
    for z in zs:
        predictor.update(torch.from_numpy(z))
    return predictor


@pytest.mark.parametrize("norm", ["spectral", "frobenius", "none"])
@pytest.mark.parametrize("alpha", [0.25, 0.5, 1, 2])
def test_weight_is_the_equation(alpha, norm):
    zs = batches(24)
    predictor = fed(DirectSet(24, alpha, eps=0.2, mu=0.7, norm=norm), zs)
    expected = the_equation(zs, alpha, 0.2, 0.7, norm)
    np.testing.assert_allclose(predictor.weight, expected, atol=2e-4)
    np.testing.assert_allclose(predictor(torch.from_numpy(zs[0])), zs[0] @ expected.T, atol=2e-3)


def test_named_cases_have_their_papers_defaults():
    zs = batches(16)
    np.testing.assert_allclose(
        fed(DirectCopy(16), zs).weight, the_equation(zs, 1, 0.3, 0.5, "spectral"), atol=2e-4
    )
    np.testing.assert_allclose(
        fed(DirectPred(16), zs).weight, the_equation(zs, 0.5, 0.1, 0.3, "spectral"), atol=2e-4
    )


@pytest.mark.parametrize(("dim", "count", "mean"), [(256, 4, 0), (600, 1, 0), (2048, 3, 0.3)])
def test_spectral_norm_of_wide_matrices(dim, count, mean):
    predictor = fed(DirectCopy(dim, eps=0), [z + mean for z in batches(dim, count)])
    assert np.linalg.eigvalsh(predictor.weight.numpy())[-1] == pytest.approx(1, abs=2e-3)


def test_the_top_direction_may_jump_to_one_at_right_angles():
    predictor = DirectCopy(4, eps=0, mu=0)
    for axis in (0, 3):
        predictor.update(3 * torch.eye(4)[axis : axis + 1])
        assert predictor.weight[axis, axis] == pytest.approx(1)


@pytest.mark.parametrize("norm", ["spectral", "frobenius", "none"])
def test_directcopy_decomposes_nothing(norm):
    with torch.profiler.profile() as profile:
        fed(DirectCopy(32, norm=norm), batches(32))
    used = {event.name for event in profile.events()}
    assert "aten::addmm_" in used
    assert not [name for name in used if "eig" in name or "svd" in name]


@pytest.mark.parametrize("alpha", [0.5, 1, 8])
@pytest.mark.parametrize("norm", ["spectral", "frobenius", "none"])
def test_zero_outputs_give_eps_alone(alpha, norm):
    predictor = DirectSet(8, alpha, eps=0.3, norm=norm)
    predictor.update(torch.zeros(4, 8))
    torch.testing.assert_close(predictor.weight.data, 0.3 * torch.eye(8))


def test_failed_eigh_is_tried_again_in_float64(monkeypatch):
    eigh = torch.linalg.eigh

    def fragile(matrix):
        if matrix.dtype == torch.float32:
            raise torch.linalg.LinAlgError
        return eigh(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", fragile)
    zs = batches(8)
    np.testing.assert_allclose(
        fed(DirectPred(8), zs).weight, the_equation(zs, 0.5, 0.1, 0.3, "spectral"), atol=1e-5
    )


def test_in_someone_elses_loop():
    """Under autocast, with the update before the backward pass."""
    predictor, z = DirectCopy(8), torch.randn(32, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        p = predictor(z)
        predictor.update(z[:16], z[16:])
    p.sum().backward()
    torch.testing.assert_close(z.grad, torch.ones(32, 8))  # through the identity that it had then
    torch.testing.assert_close(predictor.F, (z.T @ z / 32).detach())
    assert predictor.weight.grad is None
    assert not predictor.F.requires_grad


def test_f_stays_float32_in_a_half_precision_model():
    zs = batches(8)
    predictor = fed(DirectCopy(8), zs[:2])
    before = predictor.F.clone()
    torch.nn.Sequential(predictor).bfloat16()
    assert predictor.F.equal(before)
    fed(predictor, zs[2:])
    np.testing.assert_allclose(predictor.weight.float(), the_equation(zs, 1, 0.3, 0.5, "spectral"), atol=1e-2)
    assert predictor(torch.ones(1, 8).bfloat16()).dtype == torch.bfloat16


@pytest.mark.parametrize("freq", [1, 3])
def test_state_dict_goes_on_exactly(freq):
    zs = batches(300, 5)
    first = fed(DirectCopy(300, freq=freq), zs[:2])
    second = DirectCopy(300, freq=freq)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert fed(first, zs[2:]).weight.equal(fed(second, zs[2:]).weight)


def test_freq_sets_one_parameter_and_trains_it_between():
    predictor, zs = DirectPred(8, freq=3), batches(8, 7)
    weight, sgd = predictor.weight, torch.optim.SGD(predictor.parameters(), 0.1)
    for step, z in enumerate(zs):
        sgd.zero_grad()
        predictor(torch.from_numpy(z)).square().mean().backward()
        sgd.step()
        predictor.update(torch.from_numpy(z))
        was_set = np.allclose(
            weight.detach(), the_equation(zs[: step + 1], 0.5, 0.1, 0.3, "spectral"), atol=1e-4
        )
        assert was_set == (step % 3 == 0)
    assert predictor.weight is weight


@pytest.mark.parametrize("options", [{"alpha": 0}, {"eps": -1}, {"mu": 1}, {"norm": "max"}, {"freq": 0}])
def test_bad_arguments(options):
    with pytest.raises(InputError):
        DirectSet(8, **{"alpha": 1} | options)


def test_outputs_of_another_width_are_refused():
    with pytest.raises(InputError, match=r"\(batch, 8\)"):
        DirectCopy(8).update(torch.ones(4, 16))


def test_effective_rank_is_rankme():
    z = batches(12)[0] * np.geomspace(1, 0.01, 12)
    singular = np.linalg.svd(z, compute_uv=False)
    expected = np.exp(scipy.stats.entropy(singular))
    assert effective_rank(torch.from_numpy(np.linalg.eigvalsh(z.T @ z))) == pytest.approx(expected)


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_a_linear_network_learns_the_projection_of_theorem_1(alpha):
    """The bridge from the theory to the product: sampled data, autograd, SGD and our own module."""
    torch.manual_seed(0)
    dim, rank, eta, delta = 6, 3, 0.15, 0.8
    basis = torch.linalg.qr(torch.randn(dim, dim)).Q[:, :rank]
    P_S = basis @ basis.T
    W = torch.nn.Parameter(delta * torch.eye(dim))
    predictor = DirectSet(dim, alpha, eps=0, mu=0, norm="none")
    sgd = torch.optim.SGD([W], lr=0.2, weight_decay=eta)
    for step in range(500):
        sgd.param_groups[0]["lr"] = 0.2 * min(1, (500 - step) / 300)
        x = torch.randn(4096, dim)
        x1, x2 = x + torch.randn(2, 4096, dim) @ (torch.eye(dim) - P_S)
        predictor.update(x @ W.T)
        sgd.zero_grad()
        (0.5 * (predictor(x1 @ W.T) - (x2 @ W.T).detach()).square().sum(1).mean()).backward()
        sgd.step()
    limit = ((1 + (1 - 4 * eta) ** 0.5) / 2) ** (1 / (2 * alpha))
    assert predict(Setting(alpha=alpha, eta=eta, delta=delta)).lambda_s == pytest.approx(limit)
    assert torch.linalg.matrix_norm(W - limit * P_S, 2) < 0.04


def test_a_wide_f_is_whole_though_only_half_is_computed():
    zs = batches(1100, count=2)  # two panels and part of a third
    expected = sum(z.T.astype(float) @ z for z in zs) / (2 * len(zs[0]))
    np.testing.assert_allclose(fed(DirectCopy(1100, mu=0.5), zs).F, expected, atol=1e-5)
