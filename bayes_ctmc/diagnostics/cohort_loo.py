"""Leave-one-out scores for a cohort of any size."""

from dataclasses import dataclass

import numpy as np

from ..results.fit_result import FitResult
from .pointwise import loo

# Pareto smoothing fits a tail to each subject, which takes minutes for many more than this.
MAX_SMOOTHED_SUBJECTS = 10_000
_UNSMOOTHED_DRAWS = 400
# Log-normal weights with this log variance keep 37% of the draws.
_MAX_LOG_WEIGHT_VARIANCE = 1.0


@dataclass(frozen=True, eq=False)
class LooScores:
    """Each subject's elpd, the effective number of parameters, and the unreliable subjects."""

    elpd: np.ndarray
    effective_parameter_count: float
    unreliable_count: int


def compute_loo_scores(result: FitResult) -> LooScores:
    """Return PSIS-LOO by subject or, for a large cohort, plain importance sampling.

    One subject of many barely moves the posterior, so its weights need no smoothing.
    """
    result.model.data.reject_weights("LOO", "compare the checks of fit and the estimates")
    constraints = result.model.likelihood.constraints
    starts = np.flatnonzero(constraints.is_first_interval)
    if len(starts) <= MAX_SMOOTHED_SUBJECTS:
        psis = loo(result)
        return LooScores(psis.elpd_i.values, psis.p, int((psis.pareto_k > psis.good_k).sum()))
    rows = result.get_spaced_rows(_UNSMOOTHED_DRAWS)
    log_weight_sums = np.full(len(starts), -np.inf)
    moments = np.zeros((2, len(starts)))
    for values in rows:
        terms = np.add.reduceat(result.model.compute_interval_log_likelihoods(values), starts)
        log_weight_sums = np.logaddexp(log_weight_sums, -terms)
        moments += [terms, terms**2]
    variances = moments[1] / len(rows) - (moments[0] / len(rows)) ** 2
    counts = constraints.counts[starts]
    return LooScores(
        np.repeat(np.log(len(rows)) - log_weight_sums, counts),
        float(counts @ variances),
        int(counts @ ~(variances <= _MAX_LOG_WEIGHT_VARIANCE)),
    )
