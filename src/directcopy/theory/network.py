"""The matrix equation of the linear network. It knows nothing of eigenvalues or of the closed form."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from directcopy.theory.setting import Setting, require_count

Array = NDArray[np.float64]


def correlation_power(root: Array, alpha: float) -> Array:
    """Return F^α for F = root rootᵀ.

    It goes through the singular values of `root`, since forming F first would turn a zero eigenvalue into
    ±1e-16, whose small powers are large or NaN.
    """
    if alpha == 1:
        return root @ root.T
    u, singular, _ = np.linalg.svd(root)
    singular[singular < singular[0] * len(root) * np.finfo(float).eps] = 0
    return (u * singular ** (2 * alpha)) @ u.T


def product(layers: Array) -> Array:
    """Return W = W_L ⋯ W_1, from layers of shape (L, d, d)."""
    return reduce(lambda below, layer: layer @ below, layers)


class Network:
    """Holds a setting's matrices, with S drawn uniformly among the subspaces of its rank."""

    def __init__(self, setting: Setting, seed: int) -> None:
        require_count("seed", seed, 0, 2**64 - 1)
        self.setting = setting
        self.rng = np.random.default_rng(seed)  # goes on to draw the data, where there is any
        self.basis, _ = np.linalg.qr(self.rng.standard_normal((setting.dim, setting.rank)))
        self.eye = np.eye(setting.dim)
        self.p_s = self.basis @ self.basis.T
        self.p_b = self.eye - self.p_s
        self.view_moment = self.eye + setting.sigma2 * self.p_b  # E[x₁ x₁ᵀ]
        self._view_root = self.p_s + np.sqrt(1 + setting.sigma2) * self.p_b

    def start(self, delta: float) -> Array:
        """Return layers (L, d, d) of equal size whose product is δ I. The first carries the sign."""
        layers = np.stack([abs(delta) ** (1 / self.setting.layers) * self.eye] * self.setting.layers)
        layers[0] *= np.sign(delta)
        return layers

    def velocity(self, layers: Array) -> Array:
        """Return dW_l/dt for every layer, (L, d, d): minus the gradient of the loss, and weight decay."""
        s = self.setting
        w = product(layers)
        w_p = correlation_power(w @ self._view_root if s.augmented else w, s.alpha) + s.eps * self.eye
        descent = w_p.T @ (w - w_p @ w @ self.view_moment)

        velocity = -s.eta * layers
        for index in range(s.layers - 1, 0, -1):  # backpropagation
            velocity[index] += descent @ product(layers[:index]).T
            descent = layers[index].T @ descent
        velocity[0] += descent
        return velocity

    def product_velocity(self, layers: Array) -> Array:
        """Return dW/dt, by the product rule."""
        velocity = self.velocity(layers)
        w, change = layers[0], velocity[0]
        for layer, layer_change in zip(layers[1:], velocity[1:], strict=True):
            w, change = layer @ w, layer @ change + layer_change @ w
        return change

    def components(self, matrix: Array) -> Array:
        """Return the mean of a matrix's diagonal on S and on B, in a basis that splits them."""
        s = self.setting
        return np.array([np.vdot(self.p_s, matrix) / s.rank, np.vdot(self.p_b, matrix) / (s.dim - s.rank)])

    def residual(self, w: Array) -> float:
        """Return ‖W − λ_S P_S − λ_B P_B‖_F, which is what the two components leave out."""
        lambda_s, lambda_b = self.components(w)
        return float(np.linalg.norm(w - lambda_s * self.p_s - lambda_b * self.p_b))
