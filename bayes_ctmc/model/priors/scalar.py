"""The prior of one parameter, as numbers that a kernel can evaluate and a file can hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import log_expit, ndtri

from ...core.validation import compute_tail_quantiles

KNOT_COUNT = 1025
MAX_THETA = 690.0

type LogDensityFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class ScalarPrior:
    """A density for theta, which `constrain` maps to a log rate, a log odds or an effect.

    It is normal unless there is a `table`: the log density at equal steps of
    ``asinh((theta - mean) / scale)`` across `span`, joined by a cubic spline. Any distribution
    therefore runs without compiling, and is saved as numbers.
    """

    description: str
    mean: float
    scale: float
    table: tuple[float, ...] | None = None
    span: tuple[float, float] = (0.0, 0.0)
    lower: float = -math.inf
    upper: float = math.inf
    is_interval: bool = field(default=False, kw_only=True)
    """Whether it comes from `interval_prior`, and so describes a positive number."""

    def __repr__(self) -> str:
        return self.description

    @property
    def is_bounded(self) -> bool:
        """Whether the value has a finite bound on its link scale."""
        return math.isfinite(self.lower) or math.isfinite(self.upper)

    @cached_property
    def spline_coefficients(self) -> np.ndarray:
        """Four polynomial coefficients for each interval between knots, highest power first."""
        from scipy.interpolate import CubicSpline

        return CubicSpline(np.arange(KNOT_COUNT), self.table).c.T

    @property
    def knot_spacing(self) -> float:
        """The distance between knots."""
        return (self.span[1] - self.span[0]) / (KNOT_COUNT - 1)

    def compute_log_density(self, theta: Any, xp: Any = np) -> Any:
        """Return the log density of theta. A table is extrapolated linearly in theta."""
        z = (theta - self.mean) / self.scale
        if self.table is None:
            return -0.5 * z**2 - math.log(self.scale * math.sqrt(2 * math.pi))
        inside = xp.clip(z, *np.sinh(self.span))
        knot = (xp.arcsinh(inside) - self.span[0]) / self.knot_spacing
        interval = xp.clip(xp.floor(knot), 0, KNOT_COUNT - 2).astype("int64")
        a, b, c, d = (xp.take(column, interval) for column in self.spline_coefficients.T)
        x = knot - interval
        slope = ((3 * a * x + 2 * b) * x + c) / (self.knot_spacing * xp.sqrt(1 + inside**2))
        return ((a * x + b) * x + c) * x + d + slope * (z - inside)

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """Return quantiles of theta."""
        if self.table is None:
            return self.mean + self.scale * ndtri(probabilities)
        grid = np.linspace(*self.span, KNOT_COUNT)
        density = np.exp(np.array(self.table) - max(self.table)) * np.cosh(grid)
        # A vague prior has mass below the table, whose log density is linear there.
        edge = self.mean + self.scale * np.sinh(grid[0])
        slope = np.diff(self.compute_log_density(np.array([edge - 1, edge])))[0]
        tail_length = 1 / slope if slope > 0 else 0.0
        tail_mass = density[0] / np.cosh(grid[0]) * tail_length / self.scale
        cdf = tail_mass + np.r_[0, np.cumsum(density[1:] + density[:-1])] * self.knot_spacing / 2
        masses = np.maximum(probabilities * cdf[-1], 1e-300)
        below = tail_length * np.log(masses / np.maximum(masses, tail_mass))
        return self.mean + self.scale * np.sinh(np.interp(masses, cdf, grid)) + below

    def rescale(self, factor: float) -> ScalarPrior:
        """Return the prior of `factor` times the value."""
        if not self.is_bounded:
            table = self.table and tuple(x - math.log(factor) for x in self.table)
            return replace(self, mean=factor * self.mean, scale=factor * self.scale, table=table)
        bounds = self.lower, self.upper

        def compute_log_density(value: np.ndarray) -> np.ndarray:
            theta = unconstrain(value / factor, *bounds)
            log_jacobian = _compute_log_jacobian(theta, *bounds) + math.log(factor)
            return self.compute_log_density(np.nan_to_num(theta)) - log_jacobian

        quantiles = constrain(self.compute_quantiles(np.array([0.16, 0.5, 0.84])), *bounds)
        return tabulate_bounded_prior(
            self.description,
            compute_log_density,
            factor * quantiles,
            (factor * self.lower, factor * self.upper),
        )


def constrain(theta: Any, lower: Any, upper: Any, xp: Any = np) -> Any:
    """Map theta smoothly into the interval from `lower` to `upper`."""
    if not np.isfinite([lower, upper]).any():
        return theta
    lower, upper = np.maximum(lower, -1e4), np.minimum(upper, 1e4)
    return theta + xp.logaddexp(0, lower - theta) - xp.logaddexp(0, theta - upper)


def unconstrain(values: Any, lower: Any, upper: Any, xp: Any = np) -> Any:
    """The inverse of `constrain`."""
    if not np.isfinite([lower, upper]).any():
        return values
    lower, upper = np.maximum(lower, -1e4), np.minimum(upper, 1e4)
    return values + xp.log1p(-xp.exp(lower - values)) - xp.log1p(-xp.exp(values - upper))


def _compute_log_jacobian(theta: np.ndarray, lower: float, upper: float) -> np.ndarray:
    """Return the log derivative of `constrain`."""
    return log_expit(theta - lower) + log_expit(upper - theta) + np.log1p(-np.exp(lower - upper))


def tabulate_prior(
    description: str, log_density: LogDensityFunction, mean: float, scale: float
) -> ScalarPrior:
    """Tabulate the log density of theta, given its approximate location and scale."""
    with np.errstate(all="ignore"):
        grid = np.linspace(-10, 10, 4001)
        coarse = log_density(mean + scale * np.sinh(grid))
        coarse = np.nan_to_num(coarse, nan=-np.inf, posinf=-np.inf)
        support = np.flatnonzero(coarse > coarse.max() - 1e7)
        span = (float(grid[support[0]]), float(grid[support[-1]]))
        table = log_density(mean + scale * np.sinh(np.linspace(*span, KNOT_COUNT)))
    if len(support) < 10 or not np.isfinite(table).all():
        raise ValueError(f"The prior {description} has gaps in its support; use one without gaps.")
    return ScalarPrior(description, mean, scale, tuple(table.tolist()), span)


def tabulate_bounded_prior(
    description: str,
    log_density: LogDensityFunction,
    quantiles: np.ndarray,
    bounds: tuple[float, float],
) -> ScalarPrior:
    """Tabulate the log density of a value within `bounds`, given its 16/50/84% `quantiles`."""
    lower, upper = bounds

    def compute_log_density(theta: np.ndarray) -> np.ndarray:
        is_resolved = (theta > lower - 20) & (theta < upper + 20) & (abs(theta) < MAX_THETA)
        result = log_density(constrain(theta, *bounds)) + _compute_log_jacobian(theta, *bounds)
        return np.where(is_resolved, result, -np.inf)

    with np.errstate(all="ignore"):
        low, median, high = unconstrain(quantiles, *bounds).tolist()
    mean = min(max(median, -30.0), 30.0)
    prior = tabulate_prior(description, compute_log_density, mean, min((high - low) / 2, 2.0))
    return replace(prior, lower=lower, upper=upper)


def create_normal_prior(mean: float, scale: float, name: str = "Normal") -> ScalarPrior:
    """Return a normal prior for theta; `name` is that of its distribution on the natural scale."""
    return ScalarPrior(f"{name}({mean:.3g}, {scale:g})", mean, scale)


def interval_prior(lower: float, upper: float, *, probability: float = 0.95) -> ScalarPrior:
    """A log-normal prior that puts `probability` between two positive numbers.

    Use it in `rate_prior` for a rate or in `stay_prior` for a mean stay, both in the data's unit,
    or in `effect_prior` for a hazard ratio.

    >>> interval_prior(0.1, 2)
    LogNormal, 95% from 0.1 to 2
    """
    if not 0 < lower < upper < math.inf:
        raise ValueError(f"An interval prior needs 0 < lower < upper; got {lower!r} and {upper!r}.")
    width = 2 * NormalDist().inv_cdf(compute_tail_quantiles(probability)[1])
    description = f"LogNormal, {100 * probability:g}% from {lower:g} to {upper:g}"
    mean = math.log(lower * upper) / 2
    return ScalarPrior(description, mean, math.log(upper / lower) / width, is_interval=True)
