"""The EM algorithm of Bladt and Sørensen (2005), with its E-step from the kernel's gradient."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..backends.numba_density import NumbaDensity, create_likelihood_density
from ..core.dimensions import STATE, label_matrix
from ..core.errors import UnsupportedModelError
from ..core.seeds import Seed
from ..core.threads import limit_blas_threads
from ..core.validation import validate_count
from ..model.log_likelihood import extract_rates
from ..model.model import Model
from ..model.parameters import Role
from ..results.estimate import Estimate
from .boundary_checks import merge_equal_estimates, select_best_estimate
from .mle import maximize_likelihood, propose_starts
from .sandwich import apply_design

_MIN_RATE = 1e-290


class _EMRun(NamedTuple):
    """The last two points of a run, and the log-likelihood after each step."""

    previous: np.ndarray
    theta: np.ndarray
    trace: list[float]
    converged: bool


class _EMAlgorithm:
    """EM for the free log rates, and for the split of censored first visits."""

    def __init__(self, density: NumbaDensity, tolerance: float) -> None:
        self.density = density
        self.model = density.model
        self.tolerance = tolerance
        self._compute_expectations = density.create_e_step()

    def run_e_step(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """Return the log-likelihood, its gradient, the expected jumps and the expected times."""
        log_likelihood, gradient, scores, times = self._compute_expectations(theta)
        rates = self.model.components.rate_predictor.predict_baseline(theta)
        return (
            log_likelihood,
            gradient,
            np.maximum(scores + rates * times[self.model.state_space.origins], 0),
            times,
        )

    def run_step(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood at theta, and the next theta."""
        log_likelihood, gradient, jumps, times = self.run_e_step(theta)
        rates, observation = self.model.components.rates, self.model.components.observation
        exposure = rates.average_by_parameter(times[self.model.state_space.origins])
        with np.errstate(all="ignore"):
            log_rates = np.log(np.maximum(rates.average_by_parameter(jumps) / exposure, _MIN_RATE))
        updated = np.where(exposure > _MIN_RATE, log_rates, theta[: len(log_rates)])
        if not observation.priors:
            return log_likelihood, updated
        # The gradient for a log odds is its state's expected count minus the count that it implies.
        log_odds, constraints = (
            self.model.layout.slices[Role.OBSERVATION],
            self.model.likelihood.constraints,
        )
        rows = np.nonzero(observation.indices >= 0)[0] - len(times)
        totals = np.bincount(
            constraints.initial_rows + 1, constraints.weights * constraints.is_first_interval
        )[rows + 1]
        probabilities = (
            observation.compute_probabilities(theta[log_odds]) + gradient[log_odds] / totals
        )
        return log_likelihood, np.r_[
            updated, observation.compute_log_odds(probabilities).clip(-36, 36)
        ]

    def run_plain(self, theta: np.ndarray, max_iterations: int) -> _EMRun:
        """Iterate until the relative change in log-likelihood is within the tolerance."""
        trace: list[float] = []
        _, following = self.run_step(theta)
        while True:
            previous, theta = theta, following
            log_likelihood, following = self.run_step(theta)
            trace.append(log_likelihood)
            converged = len(trace) >= 3 and abs(trace[-1] - trace[-2]) <= self.tolerance * abs(
                trace[-2]
            )
            if converged or len(trace) >= max_iterations:
                return _EMRun(previous, theta, trace, converged)

    def run_accelerated(self, theta: np.ndarray, max_iterations: int) -> _EMRun:
        """Alternate a few EM steps with a quasi-Newton ascent, which is also monotone.

        EM alone is slow when most transitions are unobserved, and stops far from the maximum.
        """
        trace: list[float] = []
        while True:
            run = self.run_plain(theta, min(3, max_iterations - len(trace)))
            converged = bool(trace) and run.trace[-1] - trace[-1] <= self.tolerance * (
                1 + abs(trace[-1])
            )
            trace += run.trace
            if converged or len(trace) >= max_iterations:
                return run._replace(trace=trace, converged=converged)
            theta = maximize_likelihood(self.density, run.theta).values

    def create_estimate(self, run: _EMRun) -> Estimate:
        """Return the estimate, with the E-step of which it is the ratio."""
        state_space, unit = self.model.state_space, self.model.data.unit
        *_, jumps, times = self.run_e_step(run.previous)
        return Estimate(
            self.model,
            "EM",
            run.theta,
            run.trace[-1],
            run.converged,
            len(run.trace),
            np.array(run.trace),
            expected_jumps=label_matrix(
                state_space.create_rate_matrices(jumps), state_space.states, None
            ),
            expected_times=xr.DataArray(
                times, {STATE: pd.Index(state_space.states)}, STATE, attrs={"unit": unit}
            ),
        )

    def convert_start(self, start: Any) -> np.ndarray:
        """Return the theta of a generator."""
        rates, state_space = self.model.components.rates, self.model.state_space
        is_withdrawal = state_space.destinations >= state_space.user_state_count
        start_rates = np.where(is_withdrawal, rates.typical_rate, extract_rates(self.model, start))
        if not (start_rates[rates.is_free] >= 0).all():
            raise ValueError("The start has a negative or missing rate.")
        theta = np.zeros(self.density.dimension)
        theta[: len(rates.priors)] = np.log(
            np.maximum(rates.average_by_parameter(start_rates), _MIN_RATE)
        )
        if self.run_e_step(theta)[0] == -math.inf:
            raise ValueError(
                "The data are impossible under the start; give every allowed move a positive rate."
            )
        return theta


def fit_em(
    model: Model,
    *,
    start: Any = None,
    accelerate: bool = True,
    tolerance: float = 1e-10,
    max_iterations: int = 10_000,
    random_seed: Seed = 0,
) -> Estimate:
    """Maximise the likelihood by EM, from several starts. Priors play no part.

    It covers counts and visits under every observation scheme, with censored states and shared or
    fixed rates. For anything else, use `fit_mle`.

    Parameters
    ----------
    start : array, optional
        A generator from which alone to start.
    accelerate : bool
        Put quasi-Newton ascents between the EM steps. With False, a `start` and a `tolerance` of
        1e-6, this is ctmcd's algorithm and stopping rule.
    tolerance : float
        Stop at the first iteration, from the third on, that changes the log-likelihood by at most
        this fraction.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> bc.fit_em(bc.Model(counts)).generator.round(4).values
    array([[-0.6109,  0.6109],
           [ 0.3054, -0.3054]])
    """
    density = create_likelihood_density(model)
    model.reject_extensions("fit_em", "use bc.fit_mle or bc.sample")
    for option in (
        "covariates",
        "change_points",
        "time_dependence",
        "misclassification",
        "initial",
        "pooling",
    ):
        if getattr(model, option) or (
            option == "misclassification" and model.misclassification is not None
        ):
            raise UnsupportedModelError(
                f"fit_em does not cover {option}; use bc.fit_mle or bc.sample."
            )
    algorithm = _EMAlgorithm(density, tolerance)
    run = algorithm.run_accelerated if accelerate else algorithm.run_plain
    validate_count(max_iterations, "max_iterations")
    with limit_blas_threads():
        starts = (
            propose_starts(density, random_seed)
            if start is None
            else [algorithm.convert_start(start)]
        )
        estimates = [algorithm.create_estimate(run(theta, max_iterations)) for theta in starts]
        best = select_best_estimate(density, merge_equal_estimates(estimates))
        return apply_design(density, best)
