"""The generator of minimum deviance, for tables that no generator gives exactly."""

import numpy as np
from scipy import linalg, optimize
from scipy.special import xlogy

from ...core.threads import limit_blas_threads
from ..generators import extract_rates, fill_generator_diagonal
from ..quantities.projection import compute_expm

# Per interval. At this exit rate, the probability of no jump underflows to zero.
_MAX_RATE = 1e4


def compute_deviance(counts: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the deviance of `probabilities` against the observed proportions."""
    expected = counts.sum(1, keepdims=True) * probabilities
    return 2 * float(xlogy(counts, counts / np.maximum(expected, 1e-200)).sum())


@limit_blas_threads()
def minimize_deviance(
    counts: np.ndarray, is_free: np.ndarray, start: np.ndarray, target_deviance: float = 0.0
) -> tuple[np.ndarray, float]:
    """Minimize the deviance over the rates in `is_free`, for an interval of one.

    Returns the generator and its deviance, as soon as that is at most `target_deviance`.
    """
    is_free = is_free & ~np.eye(len(is_free), dtype=bool)
    sizes = np.maximum(counts.sum(1, keepdims=True), 1.0)
    rates = np.minimum(extract_rates(start), _MAX_RATE)
    # Approximate standard errors, used as a diagonal preconditioner.
    scale = np.sqrt((rates + 1 / sizes) / sizes)[is_free]
    # An observed transition must keep a positive rate, or the deviance would be infinite.
    min_rates = np.where(counts > 0, 1e-9 * counts / sizes, 0.0)[is_free]

    def build_generator(x: np.ndarray) -> np.ndarray:
        rates = np.zeros(is_free.shape)
        rates[is_free] = x * scale
        return fill_generator_diagonal(rates)

    def compute_objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        generator = build_generator(x)
        probabilities = compute_expm(generator)
        cotangent = counts / np.maximum(probabilities, 1e-100) - counts.sum(1, keepdims=True)
        derivative = linalg.expm_frechet(
            generator.T, cotangent, compute_expm=False, check_finite=False
        )
        gradient = -2 * (derivative - np.diag(derivative)[:, None])[is_free] * scale
        return compute_deviance(counts, probabilities), gradient

    def stop_early(intermediate_result: optimize.OptimizeResult) -> None:
        if intermediate_result.fun <= target_deviance:
            raise StopIteration

    if not is_free.any():
        return np.zeros(is_free.shape), compute_deviance(counts, np.eye(len(is_free)))
    result = optimize.minimize(
        compute_objective,
        np.maximum(rates[is_free], min_rates) / scale,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(min_rates / scale, _MAX_RATE / scale),
        callback=stop_early,
        options={"maxiter": 500, "ftol": 1e-10},
    )
    return build_generator(result.x), max(float(result.fun), 0.0)
