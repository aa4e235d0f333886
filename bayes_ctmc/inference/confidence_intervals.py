"""Confidence intervals for any quantity of a point estimate, from its asymptotic distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from ..backends.numba_density import NumbaDensity, create_likelihood_density
from ..core.seeds import Seed
from ..core.validation import compute_tail_quantiles, validate_count
from ..model.parameters import Role
from ..results.estimate import Estimate
from ..results.fit_result import FitResult
from ..results.prediction import Quantity, generator
from .boundary_checks import find_flags
from .sandwich import compute_covariance

_DRAW_DIMS = ("chain", "draw")


def compute_confidence_interval(
    estimate: Estimate,
    quantity: Quantity,
    *,
    probability: float = 0.95,
    draws: int = 4000,
    random_seed: Seed = 0,
    **options: Any,
) -> xr.Dataset:
    """A quantity's point estimate, with the limits of its confidence interval.

    The limits are quantiles over parameters drawn from the normal approximation at the maximum. A
    rate estimated as zero is drawn from the exponential decay of its likelihood. The interval
    spans every optimum that a likelihood-ratio test would not reject. Limits are NaN where the
    quantity depends on a parameter that is flat, on a ridge or infinite; use `bc.sample` there.

    Parameters
    ----------
    estimate : Estimate
        From `fit_mle` or `fit_em`.
    quantity : function
        Of a generator, such as ``lambda Q: bc.survival(Q, 5, start="well")``.
    **options
        `at`, `start_time` and `max_age`, as for `generator`.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> stays = bc.compute_confidence_interval(bc.fit_mle(bc.Model(counts)), bc.mean_stay)
    >>> stays.to_dataarray().sel(state=0).round().values
    array([2., 1., 2.])
    """
    _validate_estimate(estimate)
    if options.get("new_group"):
        raise ValueError("new_group=True is a prediction, not a parameter; use bc.sample.")
    draws = validate_count(draws, "draws")
    tails = compute_tail_quantiles(probability)
    result = FitResult.from_fit(estimate)
    density = create_likelihood_density(estimate.model)
    rng = np.random.default_rng(random_seed)

    def evaluate_rows(rows: np.ndarray) -> xr.DataArray:
        return quantity(generator(result.with_values(rows), **options))

    point = quantity(generator(result, **options))
    bounds = [point.expand_dims("quantile")]
    threshold = estimate.scaled_log_likelihood - ndtri(tails[1]) ** 2 / 2
    for optimum in estimate.optima or (estimate,):
        if optimum.scaled_log_likelihood < threshold:
            break
        rows, undetermined = _draw_parameters(density, optimum.values, draws, rng, probability)
        limits = evaluate_rows(rows).quantile(tails, _DRAW_DIMS, method="nearest", skipna=False)
        if undetermined.size:
            limits = limits.where(~_find_dependent(evaluate_rows, density, rows[0], undetermined))
        bounds.append(limits.drop_vars("quantile"))
    hull = xr.concat(bounds, "quantile")
    variables = {
        "estimate": point,
        "lower": hull.min("quantile", skipna=False),
        "upper": hull.max("quantile", skipna=False),
    }
    return xr.Dataset(variables, attrs=point.attrs)


def draw_estimates(estimate: Estimate, *, draws: int = 4000, random_seed: Seed = 0) -> FitResult:
    """Draws from an estimate's asymptotic distribution, for the functions that predict from a fit.

    `generator`, `population_average` and `compute_life_expectancy` then give one chain of draws,
    whose quantiles are confidence limits. They follow the survey design, if there is one.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> bc.generator(bc.draw_estimates(bc.fit_mle(bc.Model(counts)), draws=100)).shape
    (1, 100, 2, 2)
    """
    _validate_estimate(estimate)
    density = create_likelihood_density(estimate.model)
    rng = np.random.default_rng(random_seed)
    count = validate_count(draws, "draws")
    rows, undetermined = _draw_parameters(density, estimate.values, count, rng)
    if undetermined.size:
        names = [density.model.layout.names[index] for index in undetermined]
        raise ValueError(
            f"The data do not determine {names}, so the estimate has no asymptotic distribution. "
            "Use bc.sample."
        )
    return FitResult.from_fit(estimate).with_values(rows)


def _validate_estimate(estimate: Any) -> None:
    if not isinstance(estimate, Estimate):
        raise TypeError(
            f"estimate must come from bc.fit_mle or bc.fit_em; got {type(estimate).__name__}. "
            "For a posterior, take quantiles of the quantity's draws."
        )


def _draw_parameters(
    density: NumbaDensity,
    values: np.ndarray,
    count: int,
    rng: np.random.Generator,
    probability: float = 0.95,
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of parameters about an optimum, and the indices held fixed as undetermined."""
    layout = density.model.layout
    precision = density.compute_precision(values)
    flags = find_flags(density, values, precision)
    inflation = density.model.fitted_data.survey.compute_inflation(probability)
    covariance = inflation**2 * compute_covariance(density, values, precision)
    rows = rng.multivariate_normal(values, covariance, count, method="eigh", check_valid="ignore")
    undetermined = []
    for index, name in enumerate(layout.names):
        if name not in flags or layout.roles[index] == Role.GROUP_SD:
            continue
        rows[:, index] = values[index]
        decay = _compute_decay(density, values, index) if flags[name] == "runs to zero" else 0.0
        if decay > 0:
            rows[:, index] = np.log(rng.exponential(1 / decay, count))
        else:
            undetermined.append(index)
    return rows, np.array(undetermined, int)


def _compute_decay(density: NumbaDensity, values: np.ndarray, index: int) -> float:
    """Return minus the log-likelihood's slope in ``exp(values[index])``, at zero."""
    point = values.copy()
    point[index] = _get_typical_values(density)[index] - 16
    return float(-density.evaluate(point).gradient[index] / np.exp(point[index]))


def _get_typical_values(density: NumbaDensity) -> np.ndarray:
    return np.where(density.is_log_rate, np.log(density.model.components.rates.typical_rate), 0)


def _find_dependent(
    evaluate_rows: Callable[[np.ndarray], xr.DataArray],
    density: NumbaDensity,
    values: np.ndarray,
    indices: np.ndarray,
) -> xr.DataArray:
    """Return where the quantity changes with any of the parameters at `indices`."""
    rows = np.tile(values, (len(indices) + 1, 1))
    rows[:, indices] = _get_typical_values(density)[indices] + np.eye(len(rows), len(indices))
    results = evaluate_rows(rows)
    return results.max(_DRAW_DIMS) - results.min(_DRAW_DIMS) > 1e-9 * abs(results).max(_DRAW_DIMS)
