"""The log-likelihood of each subject or interval, and leave-one-out cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats import loo as compute_psis_loo

from ..core.dimensions import SAMPLE
from ..model.model import Model
from ..results.fit_result import Fit, FitResult
from ..results.layout import OBSERVATION, OBSERVED_VARIABLE

MAX_NUMBERS = 400_000_000


def _find_units(model: Model, by: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the first interval of each distinct unit, and its number of observations."""
    if by not in ("subject", "interval"):
        raise ValueError(f"by must be 'subject' or 'interval', not {by!r}.")
    model.data.reject_weights(
        "A pointwise log-likelihood, as for leave-one-out,",
        "compare results of bc.fit_mle by their aic, or by bc.compute_likelihood_ratio_test",
    )
    constraints = model.likelihood.constraints
    starts = np.flatnonzero(constraints.is_first_interval | (by == "interval"))
    return starts, constraints.counts[starts]


def _compute_unit_log_likelihoods(
    result: FitResult, starts: np.ndarray, unit_count: int
) -> xr.DataArray:
    rows = result.value_rows
    if len(rows) * unit_count > MAX_NUMBERS:
        raise ValueError(
            f"{len(rows):,} draws of {unit_count:,} observations pass the limit of {MAX_NUMBERS:,} "
            "numbers. Thin the draws, as posterior.isel(draw=slice(None, None, 10)) does; for "
            "large count tables, use bc.loo."
        )
    log_likelihoods = np.empty((len(rows), len(starts)))
    for index, values in enumerate(rows):
        terms = result.model.compute_interval_log_likelihoods(values)
        is_by_interval = len(starts) == len(terms)
        log_likelihoods[index] = terms if is_by_interval else np.add.reduceat(terms, starts)
    coords = {name: result.values[name].values for name in SAMPLE}
    by_chain = log_likelihoods.reshape(*result.values.shape[:2], -1)
    return xr.DataArray(by_chain, coords, (*SAMPLE, OBSERVATION), name=OBSERVED_VARIABLE)


def compute_log_likelihood(posterior: xr.DataTree, *, by: str = "subject") -> xr.DataTree:
    """A copy of a posterior with `log_likelihood` and `log_prior` groups, for ArviZ.

    Parameters
    ----------
    by : {"subject", "interval"}
        The unit that `az.loo` leaves out. A count of 60 is 60 units either way. With hidden states,
        an interval's value is conditional on the subject's earlier visits only, so prefer subjects.
    """
    result = FitResult.from_fit(posterior)
    starts, counts = _find_units(result.model, by)
    log_likelihoods = _compute_unit_log_likelihoods(result, starts, int(counts.sum()))
    if (counts > 1).any():
        log_likelihoods = log_likelihoods.isel(
            {OBSERVATION: np.repeat(np.arange(len(starts)), counts)}
        )
    extended = posterior.copy()
    extended["log_likelihood"] = log_likelihoods.assign_coords(
        {OBSERVATION: range(counts.sum())}
    ).to_dataset()
    extended["log_prior"] = result.compute_log_prior().to_dataset()
    return extended


def loo(posterior: Fit, *, by: str = "subject") -> Any:
    """ArviZ's PSIS leave-one-out estimate, ready for `az.compare`; `by` is the unit left out.

    A cell of a count table is computed once and counted as its many observations.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> result = bc.loo(bc.sample(bc.Model(counts), random_seed=1, progressbar=False))
    >>> result.n_data_points, round(result.p)
    (200, 2)
    """
    result = FitResult.from_posterior(posterior)
    starts, counts = _find_units(result.model, by)
    log_likelihoods = _compute_unit_log_likelihoods(result, starts, len(starts))
    # An observation that depends on no parameter has no tail to smooth.
    varies = (log_likelihoods.std(SAMPLE) > 1e-12).values
    groups = {
        "posterior": result.variables,
        "log_likelihood": log_likelihoods.isel({OBSERVATION: varies}).to_dataset(),
    }
    # Format 1 sorts each chain by mode, which makes the relative efficiency meaningless.
    psis = compute_psis_loo(xr.DataTree.from_dict(groups), pointwise=True, reff=1.0)
    elpd, pareto_k = log_likelihoods.values[0, 0].copy(), np.zeros(len(starts))
    elpd[varies], pareto_k[varies] = psis.elpd_i.values, psis.pareto_k.values
    lppd = np.logaddexp.reduce(log_likelihoods.values.reshape(-1, len(starts))) - np.log(
        psis.n_samples
    )
    pointwise_elpd = xr.DataArray(np.repeat(elpd, counts), dims=OBSERVATION)
    return replace(
        psis,
        elpd=float(pointwise_elpd.sum()),
        se=float(pointwise_elpd.std(ddof=1) * pointwise_elpd.size**0.5),
        p=float(counts @ (lppd - elpd)),
        n_data_points=pointwise_elpd.size,
        elpd_i=pointwise_elpd,
        pareto_k=pointwise_elpd.copy(data=np.repeat(pareto_k, counts)),
        log_weights=None,
    )
