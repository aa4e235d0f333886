"""Maximum likelihood, with intervals from the observed information."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds

from ..backends.numba_density import NumbaDensity, create_likelihood_density
from ..core.fit_warnings import emit_fit_warning
from ..core.linalg import compute_matrix_power
from ..core.seeds import Seed
from ..core.threads import limit_blas_threads
from ..model.model import Model
from ..model.parameters import Role
from ..results.estimate import Estimate
from .boundary_checks import (
    LOG_LIKELIHOOD_TOLERANCE,
    MIN_CURVATURE,
    merge_equal_estimates,
    select_best_estimate,
)
from .mode_search.bfgs import Point, maximize_bfgs, should_use_bfgs
from .mode_search.collapse import create_collapse_test, describe_collapse
from .mode_search.optimization import LocalOptimum, maximize_log_density
from .mode_search.search import find_optima
from .mode_search.starts import StartProposer
from .sandwich import apply_design, compute_covariance

MAX_PARAMETERS = 3000
_TOLERANCE = 1e-5
_MAX_RESTARTS = 5
# A start of a latent model is dropped if it stalls this far below the best log-likelihood.
_MAX_SHORTFALL = 30.0
_MAX_POOLING_ITERATIONS = 100


def _search_starts(
    density: NumbaDensity, random_seed: Seed
) -> tuple[list[LocalOptimum], list[np.ndarray]]:
    """Return the optima under the default prior, and random points.

    Those optima lie near the likelihood's. Each limit that their search reaches is a `FitWarning`.
    """
    rng = np.random.default_rng(random_seed)
    search = find_optima(density.copy_with(prior_power=1.0), rng)
    for problem in search.problems:
        emit_fit_warning(problem)
    proposer = StartProposer(density.model, rng)
    return search.optima, [proposer.draw_dispersed() for _ in range(6 if proposer.can_alias else 1)]


def propose_starts(density: NumbaDensity, random_seed: Seed) -> list[np.ndarray]:
    """Return the values of the optima under the default prior, and then random points."""
    optima, random_starts = _search_starts(density, random_seed)
    return [*(optimum.values for optimum in optima), *random_starts]


def _compute_floors(density: NumbaDensity) -> np.ndarray:
    """Return the log rates below which the gradient vanishes, wherever the maximum is."""
    floor = np.log(1e-4 * density.model.components.rates.typical_rate)
    return np.where(density.is_log_rate, floor, -np.inf)


def _compute_ceilings(density: NumbaDensity) -> np.ndarray:
    """Bound each log rate. A faster rate is infinite for every purpose."""
    model = density.model
    median = np.median(model.fitted_data.intervals["duration"].to_numpy())
    ceiling = 15 - np.log(min(median, 1 / model.components.rates.typical_rate))
    return np.where(density.is_log_rate, ceiling, np.inf)


def _maximize_from_starts(density: NumbaDensity, random_seed: Seed) -> list[Estimate]:
    """Return the estimates at which the starts end."""
    if not should_use_bfgs(density.model):
        return [maximize_likelihood(density, x) for x in propose_starts(density, random_seed)]
    optima, random_starts = _search_starts(density, random_seed)
    runs = [(optimum.values, optimum.factor @ optimum.factor) for optimum in optima]
    runs += [(start, np.diag(optima[0].conditional_sds ** 2 / 2)) for start in random_starts]
    estimates: list[Estimate] = []
    find_collapse = create_collapse_test(density.model)
    for start, covariance in runs:
        highest = max((estimate.log_likelihood for estimate in estimates), default=-np.inf)
        estimate = _maximize_latent(density, start, covariance, highest - _MAX_SHORTFALL)
        if estimate is None:
            continue
        if (column := find_collapse(estimate.values)) is None:
            estimates.append(estimate)
        elif not estimates:
            emit_fit_warning(
                f"{describe_collapse(density.model, column)} If an outlier has a state to itself, "
                "correct it or use the student_t family."
            )
            return [estimate]
    return estimates


def _maximize_latent(
    density: NumbaDensity, start: np.ndarray, covariance: np.ndarray, min_log_likelihood: float
) -> Estimate | None:
    """Run BFGS, holding each rate that reaches its ceiling. `maximize_likelihood` does the rest.

    Returns None if the run ends below `min_log_likelihood`.
    """
    ceilings = _compute_ceilings(density)
    find_collapse = create_collapse_test(density.model)
    trace: list[float] = []
    while True:
        is_free = start < ceilings
        point, converged, steps = maximize_bfgs(
            density,
            np.minimum(start, ceilings),
            covariance * np.outer(is_free, is_free),
            _TOLERANCE,
            lambda point: bool((point.position > ceilings).any() or find_collapse(point.position)),
            min_log_likelihood,
        )
        trace += steps[1:]
        start = point.position
        if (start <= ceilings).all():
            break
    if point.log_density < min_log_likelihood:
        return None
    is_interior = (start > _compute_floors(density)) & (is_free | (point.gradient > -_TOLERANCE))
    if (converged and is_interior.all()) or find_collapse(start):
        return _create_estimate(density, point, converged, trace)
    return maximize_likelihood(density, start, trace)


def _create_estimate(
    density: NumbaDensity, point: Point, converged: bool, trace: list[float]
) -> Estimate:
    steps = np.maximum.accumulate(trace or [point.log_density])
    fields = point.position, point.log_density, converged, len(steps), steps
    return Estimate(density.model, "Maximum likelihood", *fields)


def maximize_likelihood(
    density: NumbaDensity, start: np.ndarray, earlier_trace: Sequence[float] = ()
) -> Estimate:
    """Optimise from one start.

    On the log scale, a rate near zero has no gradient even if raising it would help. Such rates
    are raised, and the optimiser is restarted.
    """
    floors, trace = _compute_floors(density), list(earlier_trace)
    options = {
        "bounds": Bounds(-np.inf, _compute_ceilings(density)),
        "callback": lambda intermediate_result: trace.append(-intermediate_result.fun),
    }
    best = maximize_log_density(density, start, tolerance=_TOLERANCE, **options)
    for _ in range(_MAX_RESTARTS - 1):
        raised = np.maximum(best.x, floors)
        is_stuck = (raised > best.x) & (density.evaluate(raised).gradient > 1e-7)
        if not is_stuck.any() and abs(best.jac).max() < 1e-2:
            break
        result = maximize_log_density(
            density, np.where(is_stuck, floors + 3, best.x), tolerance=_TOLERANCE, **options
        )
        improvement = best.fun - result.fun
        best = result if improvement > 0 else best
        if improvement < LOG_LIKELIHOOD_TOLERANCE / 100:
            break
    point = Point(best.x, float(-best.fun), -best.jac)
    return _create_estimate(density, point, bool(best.success), trace)


def fit_mle(model: Model, *, random_seed: Seed = 0) -> Estimate:
    """Maximise the likelihood from several starts. Priors play no part.

    With pooling, the group effects are integrated out by Laplace's method, and their standard
    deviations estimated with the rest. So are a spline's coefficients and its smoothness.
    `Estimate.summary` gives the intervals.
    With survey weights they come from the sandwich covariance, which follows the design.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> bc.fit_mle(bc.Model(counts)).summary()[["estimate", "lower", "upper"]].round(2)
                  estimate  lower  upper
    rate[0 -> 1]      0.61   0.43   0.87
    rate[1 -> 0]      0.31   0.19   0.50
    """
    density = create_likelihood_density(model)
    if density.dimension > MAX_PARAMETERS:
        raise ValueError(f"fit_mle takes up to {MAX_PARAMETERS:,} parameters; use bc.sample.")
    with limit_blas_threads():
        optima = merge_equal_estimates(_maximize_from_starts(density, random_seed))
        if density.hierarchy.is_log_scale.any():
            optima = merge_equal_estimates([_estimate_scales(density, x) for x in optima[:3]])
        precision = density.compute_precision(optima[0].values)
        best = apply_design(density, select_best_estimate(density, optima, precision))
        return replace(best, covariance=compute_covariance(density, best.values, precision))


def _estimate_scales(density: NumbaDensity, start: Estimate) -> Estimate:
    """Alternate MacKay's update of the hierarchy's scales with a Newton step for the rest."""
    layout, is_scale = density.model.layout, density.hierarchy.is_log_scale
    effects = slice(layout.slices[Role.SPLINE].start, layout.slices[Role.GROUP_EFFECT].stop)
    scale_indices = np.unique(density.hierarchy.parents[effects], return_inverse=True)[1]
    theta = start.values.copy()
    trace = []
    while True:
        precision = density.compute_precision(theta)
        effect_precision = precision[effects, effects]
        log_volume = 0.5 * (
            len(effect_precision) * np.log(2 * np.pi) - np.linalg.slogdet(effect_precision)[1]
        )
        trace.append(density.compute_log_density(theta) + log_volume)
        converged = len(trace) > 2 and abs(trace[-1] - trace[-2]) < LOG_LIKELIHOOD_TOLERANCE / 10
        if converged or len(trace) == _MAX_POOLING_ITERATIONS:
            break
        old_precisions = np.exp(-2 * theta[is_scale])
        variances = np.diag(np.linalg.inv(effect_precision))
        effective_counts = np.bincount(scale_indices, 1 - variances * old_precisions[scale_indices])
        squares = np.bincount(scale_indices, theta[effects] ** 2)
        new_precisions = np.clip(effective_counts / np.maximum(squares, 1e-30), 0.01, 1e6)
        theta[is_scale] = -0.5 * np.log(new_precisions)
        effect_precision += np.diag((new_precisions - old_precisions)[scale_indices])
        covariance = compute_matrix_power(
            precision[np.ix_(~is_scale, ~is_scale)], -1, MIN_CURVATURE
        )
        step = np.zeros(len(theta))
        step[~is_scale] = covariance @ density.evaluate(theta).gradient[~is_scale]
        candidates = theta + np.outer([1, 0.5, 0.1, 0], step)
        theta = candidates[density.compute_log_density(candidates).argmax()]
    flags = dict.fromkeys(np.array(layout.names)[is_scale & (theta < -4)].tolist(), "runs to zero")
    return Estimate(
        start.model,
        start.method,
        theta,
        float(trace[-1]),
        converged,
        len(trace),
        np.array(trace),
        flags,
    )
