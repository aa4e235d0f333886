"""The Pearson-type test of Aguirre-Hernandez and Farewell (2002, Stat Med 21:1899)."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import integrate, stats

from ...core.dimensions import FROM, TO
from ...core.errors import UnsupportedModelError
from ...core.validation import validate_count
from ...inference.mle import fit_mle
from ...results.estimate import Estimate
from ...results.fit_result import Fit, FitResult
from ..forecasts import Forecaster
from .cells import create_summing_matrix

_STEP = 1e-5
_MIN_EXPECTED_COUNT = 1e-100


@dataclass(frozen=True, eq=False)
class PearsonTest:
    """The result of `compute_pearson_test`."""

    statistic: float
    p_value: float
    table: pd.DataFrame = field(repr=False)


def compute_pearson_test(
    fit: Fit, *, time_groups: int = 3, interval_groups: int = 3, covariate_groups: int = 3
) -> PearsonTest:
    """Test a model's fit with the Pearson-type statistic of Aguirre-Hernandez and Farewell (2002).

    Intervals are grouped at quantiles of their end time, of their length within each time group,
    and of the trace of their generator. The p-value is from the statistic's asymptotic
    distribution, a weighted sum of chi-squared variables (Titman 2009), so it needs expected
    counts that are not small.

    Parameters
    ----------
    fit : Estimate or DataTree
        The test is at the maximum-likelihood estimate, which is computed for a posterior. Exact
        times, censoring, misclassification and pooling are not supported; use `check_fit`.
    time_groups, interval_groups, covariate_groups : int
        The number of groups of each kind.

    Returns
    -------
    PearsonTest
        With `statistic`, `p_value`, and a `table` of each cell's observed and expected count.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = [[900, 100], [0, 0]]
    >>> data = bc.combine([bc.read_counts(counts, interval=t, unit="year") for t in (1, 10)])
    >>> bc.compute_pearson_test(bc.fit_mle(bc.Model(data, [(0, 1)]))).p_value < 0.001
    True
    """
    group_counts = (
        validate_count(time_groups, "time_groups"),
        validate_count(interval_groups, "interval_groups"),
        validate_count(covariate_groups, "covariate_groups"),
    )
    model = FitResult.from_fit(fit).model
    model.reject_extensions("compute_pearson_test", "use bc.check_fit")
    data = model.fitted_data
    data.reject_weights("compute_pearson_test", "use bc.check_fit")
    if data.intervals["scheme"].any() or model.likelihood.has_latent_states or model.pooling:
        raise UnsupportedModelError(
            "compute_pearson_test does not support exact_entry=, exact_times=, censored=, "
            "misclassification= or pooling=. Use bc.check_fit."
        )
    values = (fit if isinstance(fit, Estimate) else fit_mle(model, random_seed=0)).values
    forecaster = Forecaster(model, None)
    keys = _group_intervals(forecaster, values, group_counts)
    distinct_keys, groups = np.unique(keys, axis=0, return_inverse=True)
    counts = forecaster.table["weight"].to_numpy()
    matrix = create_summing_matrix(groups, len(distinct_keys), counts)
    probabilities, jacobian = _compute_probabilities(forecaster, values)
    observed = (matrix @ data.membership[forecaster.table["destination"]].astype(float)).ravel()
    expected = (matrix @ probabilities).ravel()
    is_possible = expected > _MIN_EXPECTED_COUNT
    statistic = float(((observed - expected)[is_possible] ** 2 / expected[is_possible]).sum())
    covariance = _compute_residual_covariance(groups, counts, probabilities, jacobian)
    scales = np.sqrt(expected[is_possible])
    weights = np.linalg.eigvalsh(
        covariance[np.ix_(is_possible, is_possible)] / np.outer(scales, scales)
    )
    index = pd.MultiIndex.from_tuples(
        [(*key[:3], data.states[key[3]], state) for key in distinct_keys for state in data.states],
        names=["time_group", "interval_group", "covariate_group", FROM, TO],
    )
    table = pd.DataFrame({"observed": observed, "expected": expected}, index)[is_possible]
    return PearsonTest(statistic, compute_weighted_chi2_tail(statistic, weights), table)


def _group_intervals(
    forecaster: Forecaster, values: np.ndarray, group_counts: tuple[int, int, int]
) -> np.ndarray:
    """Return each interval's time group, length group, covariate group and origin."""
    table, segments = forecaster.table, forecaster.likelihood.segments
    counts, durations = table["weight"].to_numpy(), table["duration"].to_numpy()
    time_groups = _cut_at_quantiles(forecaster.end_times, counts, group_counts[0])
    length_groups = np.zeros_like(time_groups)
    for group in np.unique(time_groups):
        rows = time_groups == group
        length_groups[rows] = _cut_at_quantiles(durations[rows], counts[rows], group_counts[1])
    rates, _ = forecaster.model.compute_likelihood_inputs(values)
    patterns = segments.pattern[np.searchsorted(segments.interval, np.arange(len(table)))]
    trace_groups = _cut_at_quantiles(-rates.sum(1)[patterns], counts, group_counts[2])
    return np.c_[time_groups, length_groups, trace_groups, table["origin"]]


def _cut_at_quantiles(values: np.ndarray, counts: np.ndarray, group_count: int) -> np.ndarray:
    """Return each value's quantile group. A value equal to a cut is in the upper group."""
    cuts = np.quantile(np.repeat(values, counts), np.arange(1, group_count) / group_count)
    return np.searchsorted(cuts, values, side="right")


def _compute_probabilities(
    forecaster: Forecaster, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities by interval and state, and their derivatives by parameter."""
    steps = _STEP * np.eye(len(values))
    blocks = forecaster.forecast(np.vstack([values, values + steps, values - steps]))
    probabilities = np.concatenate([block.probabilities for block in blocks])
    upper, lower = np.split(probabilities[1:], 2)
    return probabilities[0], (upper - lower) / (2 * _STEP)


def _compute_residual_covariance(
    groups: np.ndarray, counts: np.ndarray, probabilities: np.ndarray, jacobian: np.ndarray
) -> np.ndarray:
    """Return the covariance of the cells' residuals at the maximum: S - J inv(I) J'."""
    state_count = probabilities.shape[1]
    matrix = create_summing_matrix(groups, groups.max() + 1, counts)
    covariance = np.diag((matrix @ probabilities).ravel())
    for group in range(groups.max() + 1):
        cells = slice(group * state_count, (group + 1) * state_count)
        rows = groups == group
        covariance[cells, cells] -= (probabilities[rows].T * counts[rows]) @ probabilities[rows]
    precisions = counts[:, None] / np.maximum(probabilities, _MIN_EXPECTED_COUNT)
    scores = (jacobian * np.sqrt(precisions)).reshape(len(jacobian), -1)
    derivatives = np.array([(matrix @ block).ravel() for block in jacobian])
    inverse_information = np.linalg.pinv(scores @ scores.T, 1e-12, hermitian=True)
    return covariance - derivatives.T @ inverse_information @ derivatives


def compute_weighted_chi2_tail(statistic: float, weights: np.ndarray) -> float:
    """Return P(sum of `weights` times independent chi-squared(1) variables > `statistic`).

    This is Imhof's (1961) integral. It is NaN if no weight is positive, as for a saturated model.
    """
    weights = weights[weights > 1e-6]
    if not len(weights):
        return np.nan
    lower, upper = stats.chi2.sf(statistic / np.array([weights.min(), weights.max()]), len(weights))
    if upper - lower < 1e-9:
        return float(upper)
    frequency = statistic / 2

    def compute_envelope(u: float) -> complex:
        return np.exp(-0.5 * np.log(1 - 1j * weights * u).sum()) / u

    # Beyond `split`, the oscillating factor is handled by QUADPACK's Fourier integrator.
    split = min(1.0, 50 / frequency)
    head = integrate.quad(
        lambda u: (compute_envelope(u) * np.exp(-1j * frequency * u)).imag, 0, split, limit=200
    )[0]
    cosine, sine = (
        integrate.quad(function, split, np.inf, weight=weight, wvar=frequency)[0]
        for function, weight in (
            (lambda u: compute_envelope(u).imag, "cos"),
            (lambda u: compute_envelope(u).real, "sin"),
        )
    )
    return float(np.clip(0.5 + (head + cosine - sine) / np.pi, lower, upper))
