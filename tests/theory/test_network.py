import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

from directcopy.theory import Setting
from directcopy.theory.network import Network, correlation_power


@pytest.mark.parametrize("augmented", [False, True])
@pytest.mark.parametrize("depth", [1, 3])
def test_velocity_descends_the_loss_with_predictor_and_target_held_fixed(depth, augmented):
    """On weights that commute with nothing, where a misplaced transpose would show."""
    setting = Setting(alpha=0.7, eps=0.2, sigma2=1.5, layers=depth, augmented=augmented, dim=4, rank=2)
    network = Network(setting, seed=0)
    layers, direction = np.random.default_rng(1).normal(0, 0.5, (2, depth, 4, 4))

    def multiply(layers):
        return np.linalg.multi_dot([np.eye(4), *layers[::-1]])

    views, target = np.eye(4) + 1.5 * network.p_b, multiply(layers)
    correlation = target @ (views if augmented else np.eye(4)) @ target.T
    predictor = fractional_matrix_power(correlation, 0.7) + 0.2 * np.eye(4)

    def loss(layers):
        online = predictor @ multiply(layers)
        fit = np.trace(online @ views @ online.T) / 2 - np.trace(online @ target.T)
        return fit + setting.eta * (layers**2).sum() / 2

    slope = (loss(layers + 1e-6 * direction) - loss(layers - 1e-6 * direction)) / 2e-6
    assert np.vdot(network.velocity(layers), direction) == pytest.approx(-slope, rel=1e-6)


@pytest.mark.parametrize("alpha", [0.05, 0.5, 1, 3])
def test_a_power_of_a_singular_correlation_keeps_its_null_space(alpha):
    p_s = Network(Setting(), seed=0).p_s
    assert correlation_power(-0.9 * p_s, alpha) == pytest.approx(0.81**alpha * p_s, abs=1e-12)
