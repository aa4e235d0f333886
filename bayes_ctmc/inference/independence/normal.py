"""A normal proposal about the only optimum, and a surrogate for the density of a large cohort."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backends.log_density import CallbackDensity, LogDensity
from ..mcmc.trace import MIN_ESS
from ..mode_search.optimization import LocalOptimum
from ..preconditioning import MAX_DENSE_DIMENSION
from .sampler import Proposal

# The variance of the log weights, as bounded from gradients, above which no proposal is made.
MAX_LOG_WEIGHT_VARIANCE = 0.6
# A surrogate may shift an expectation by no more than the Monte Carlo error at MIN_ESS.
MAX_SURROGATE_ERROR = MIN_ESS**-0.5
MIN_SURROGATE_COST = 2_000_000
_PROBE_COUNT = 16

type Details = dict[str, str | float]


class _Remainder(NamedTuple):
    """The log density of z minus that of a standard normal, and the cost of evaluating it."""

    compute: Callable[[np.ndarray], np.ndarray]
    cost: int
    details: Details


class _WhitenedDensity:
    """A density of z, where ``position = optimum.position + optimum.factor @ z``."""

    def __init__(self, density: CallbackDensity, optimum: LocalOptimum) -> None:
        self.density = density
        self.center = optimum.position
        self.factor = optimum.factor

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        """Return the positions of rows of z."""
        return self.center + z @ self.factor.T

    def compute_log_density(self, z: np.ndarray) -> np.ndarray:
        """Return the log density at rows of z."""
        return self.density.compute_log_density(self.unwhiten(z))

    def compute_gradient(self, z: np.ndarray) -> np.ndarray:
        """Return the gradient at rows of z."""
        return self.density.evaluate(self.unwhiten(z)).gradient @ self.factor


def create_normal_proposal(
    optimum: LocalOptimum, rng: np.random.Generator
) -> tuple[Proposal, Details] | None:
    """Return a proposal and the details of any surrogate; None if the density is far from normal.

    The proposal has Laplace's covariance. Its mean is moved by the mean gradient at a few probes.
    """
    target = optimum.density.target
    is_hierarchical = target.hierarchy.is_log_scale.any()
    if is_hierarchical or target.dimension > MAX_DENSE_DIMENSION or not optimum.converged:
        return None
    density = _WhitenedDensity(target, optimum)
    probes = rng.normal(size=(_PROBE_COUNT, target.dimension))
    forces = density.compute_gradient(probes) + probes
    if not _bound_variance(forces) <= MAX_LOG_WEIGHT_VARIANCE:
        return None
    remainder = _find_surrogate(target, optimum, probes, forces) or _Remainder(
        lambda z: density.compute_log_density(z) + (z**2).sum(-1) / 2, target.cost, {}
    )
    mean = forces.mean(0)

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        z = mean + rng.normal(size=(count, target.dimension))
        return density.unwhiten(z), remainder.compute(z) - z @ mean

    return Proposal(draw, remainder.cost), remainder.details


def _bound_variance(gradients: np.ndarray) -> float:
    """Bound the variance of a function less its linear part, from its gradients at normal draws.

    It is the Gaussian Poincaré inequality, whose constant is 1/2 without the linear part.
    """
    return float(gradients.var(0, ddof=1).sum() / 2)


def _find_surrogate(
    target: LogDensity, optimum: LocalOptimum, probes: np.ndarray, forces: np.ndarray
) -> _Remainder | None:
    """Return the cheapest surrogate whose gradients match `forces`, from all data, at `probes`.

    It is the quadratic of all data at the optimum, plus a subsample's scaled remainder beyond its
    own quadratic, plus the linear term that removes the mean error at the probes.
    """
    if target.cost < MIN_SURROGATE_COST or target.term_count < 4:
        return None
    term_count = 0
    while 2 * term_count <= target.term_count:
        surrogate, error = _create_surrogate(target, term_count, optimum, probes, forces)
        if error <= MAX_SURROGATE_ERROR:
            return surrogate
        term_count = max(4 * term_count, 1)
    return None


def _create_surrogate(
    target: LogDensity,
    term_count: int,
    optimum: LocalOptimum,
    probes: np.ndarray,
    forces: np.ndarray,
) -> tuple[_Remainder, float]:
    """Return the surrogate from `term_count` terms, and a bound on the sd of its log error."""
    sample = target.subsample(term_count)
    part = _WhitenedDensity(sample, optimum)
    weight = target.term_count / term_count if term_count else 1.0
    precision = part.factor.T @ sample.compute_precision(part.center) @ part.factor
    errors = forces - weight * (part.compute_gradient(probes) + probes @ precision)
    error, slope = math.sqrt(_bound_variance(errors)), errors.mean(0)

    def compute_remainder(z: np.ndarray) -> np.ndarray:
        quadratic = ((z @ precision) * z).sum(-1) / 2
        return weight * (part.compute_log_density(z) + quadratic) + z @ slope

    details: Details = {
        "method": "Independence sampling of a surrogate",
        "surrogate_error": error,
        "surrogate_data_share": term_count / target.term_count,
    }
    return _Remainder(compute_remainder, sample.cost, details), error
