"""Quadratics that straighten a ridge between a log rate and an effect or a standard deviation."""

from typing import NamedTuple

import numpy as np

from ..backends.log_density import LogDensity

# A quadratic term must explain this share of what a linear one leaves of a gradient's variance.
_MIN_EXPLAINED_SHARE = 0.02
# With few draws it must also be significant, by this squared t statistic.
_MIN_SIGNIFICANCE = 16
_MAX_PAIRS = 10_000


class Couplings(NamedTuple):
    """Each row of `coefficients` adds ``a x + b x^2`` to a log rate.

    x is the source parameter, or its exponential if that is a log scale.
    """

    pairs: np.ndarray = np.zeros((0, 2), int)
    """Rows of a source's index and a rate's."""
    coefficients: np.ndarray = np.zeros((0, 2))

    def remove(self, theta: np.ndarray, is_log_scale: np.ndarray) -> None:
        """Subtract the quadratics from `theta`, in place."""
        for (source, rate), (linear, quadratic) in zip(self.pairs, self.coefficients, strict=True):
            x = np.exp(theta[..., source]) if is_log_scale[source] else theta[..., source]
            theta[..., rate] -= x * (linear + quadratic * x)


def fit_couplings(target: LogDensity, theta: np.ndarray, gradients: np.ndarray) -> Couplings:
    """Couple each parameter that is not a rate to at most one rate.

    A coupling adds its slope times the rate's gradient to the source's gradient. Regression finds
    the slope that leaves that gradient closest to a line in the source.
    """
    is_root = target.hierarchy.parents < 0
    rates = np.flatnonzero(is_root & target.is_log_rate)
    sources = np.flatnonzero(is_root & ~target.is_log_rate)
    if not 0 < len(rates) * len(sources) <= _MAX_PAIRS:
        return Couplings()
    pairs, coefficients = [], []
    for source in sources:
        x, gradient = theta[:, source], gradients[:, source]
        if target.hierarchy.is_log_scale[source]:
            x = np.exp(x)
            gradient = (gradient - 1) / x
        shares, fits = _regress_gradient(x, gradient, gradients[:, rates])
        if shares.max() > max(_MIN_EXPLAINED_SHARE, _MIN_SIGNIFICANCE / len(x)):
            pairs.append((source, rates[shares.argmax()]))
            coefficients.append(fits[shares.argmax()])
    return Couplings(np.array(pairs), np.array(coefficients)) if pairs else Couplings()


def _regress_gradient(
    x: np.ndarray, gradient: np.ndarray, rate_gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each rate, the share that the quadratic term explains and both coefficients."""
    basis = np.linalg.qr(np.c_[np.ones(len(x)), x])[0]
    y, first, second = (
        values - basis @ (basis.T @ values)
        for values in (-gradient[:, None], rate_gradients, 2 * x[:, None] * rate_gradients)
    )

    def compute_slopes(response: np.ndarray, regressor: np.ndarray) -> np.ndarray:
        return (response * regressor).sum(0) / ((regressor**2).sum(0) + 1e-300)

    residual = y - compute_slopes(y, first) * first
    curvature = second - compute_slopes(second, first) * first
    quadratic = compute_slopes(residual, curvature)
    linear = compute_slopes(y - quadratic * second, first)
    return np.nan_to_num(quadratic * compute_slopes(curvature, residual)), np.c_[linear, quadratic]
