"""Posterior predictive checks at the data's own visit times.

A death that is timed exactly cuts short a visit whose time nobody knows, so it is not replicated
as a visit. Visits are replicated among those alive to attend them, and the number of deaths is set
against the hazard that subjects lived through; under a right model both agree.
"""

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import FROM, SAMPLE, TO
from ..core.errors import UnsupportedModelError
from ..core.seeds import Seed
from ..core.validation import compute_tail_quantiles
from ..data.panel import Scheme
from ..results.fit_result import Fit, FitResult
from ..results.layout import OBSERVED_VARIABLE
from .fit_checks.cells import create_summing_matrix
from .fit_checks.residuals import Residuals
from .forecasts import Forecast, Forecaster
from .outcome_forecasts import replicate_outcome
from .pointwise import compute_log_likelihood
from .state_replicates import replicate_states


def reject_outcomes(result: FitResult, feature: str) -> None:
    """Raise for a model with outcomes, whose hidden states would agree with any replicate."""
    if result.model.outcomes:
        raise UnsupportedModelError(
            f"{feature} compares observed states, so it does not cover outcomes=; use "
            "bc.check_fit or bc.sample_posterior_predictive."
        )


def count_visits(
    forecaster: Forecaster, rows: np.ndarray, forecast: Forecast, rng: np.random.Generator
) -> np.ndarray:
    """Return the visits' observed and then replicated states, by draw. A censored one is split."""
    counts, codes = (forecaster.table[name].to_numpy()[rows] for name in ("weight", "destination"))
    probabilities, membership = forecast.probabilities[:, rows], forecaster.likelihood.membership
    pairs = np.empty((len(probabilities), 2, *probabilities.shape[1:]))
    pairs[:, 0] = membership[codes] * counts[:, None]
    pairs[:, 1] = rng.multinomial(counts, probabilities)
    censored = np.flatnonzero(membership.sum(1)[codes] > 1)
    weights = membership[codes[censored]] * (probabilities[:, censored] + 1e-300)
    pairs[:, 0, censored] *= weights / weights.sum(-1, keepdims=True)
    return pairs * (forecaster.weights[rows] / counts)[:, None]


def summarize_check(
    forecaster: Forecaster,
    values: np.ndarray,
    blocks: list[np.ndarray],
    index: pd.Index,
    probability: float,
) -> pd.DataFrame:
    """Return a table from each draw's observed and replicated statistics.

    With survey weights, the replicates are spread by the design effect at the parameter `values`.
    """
    observed, replicated = np.concatenate(blocks).reshape(-1, 2, len(index)).transpose(1, 0, 2)
    if forecaster.model.fitted_data.is_weighted:
        ratio = Residuals.from_draws(forecaster, values[None]).estimate_variance_ratio()
        mean = replicated.mean(0)
        replicated = np.maximum(mean + np.sqrt(ratio) * (replicated - mean), 0)
    lower, upper = np.quantile(replicated, compute_tail_quantiles(probability), axis=0)
    tail = np.minimum(
        (replicated <= observed + 1e-9).mean(0), (replicated >= observed - 1e-9).mean(0)
    )
    columns = {
        "observed": observed.mean(0),
        "expected": replicated.mean(0),
        "lower": lower,
        "upper": upper,
    }
    table = pd.DataFrame(columns | {"p_value": np.minimum(2 * tail, 1)}, index)
    data = forecaster.model.fitted_data
    table.attrs = {"unit": data.unit, "share_checked": len(forecaster.table) / len(data.intervals)}
    return table


def is_outside_interval(table: pd.DataFrame) -> pd.Series:
    """Whether each row of a check was observed outside its replicates' interval."""
    return ~table["observed"].between(table["lower"] - 1e-9, table["upper"] + 1e-9)


def predictive_counts(
    posterior: Fit, *, draws: int = 300, probability: float = 0.95, random_seed: Seed = None
) -> pd.DataFrame:
    """The observed moves between visits, against those replicated from each subject's past.

    Returns
    -------
    DataFrame
        Indexed by `seen` ("at a visit" or "at an exact time") and the two states, with the
        observed count, the replicates' mean and interval, and a two-sided `p_value`. A large
        cohort is checked on random subjects; ``attrs["share_checked"]`` says how many. With
        survey weights, counts are weighted and scaled to the effective sample size.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> bc.predictive_counts(posterior, random_seed=1)["observed"].tolist()
    [60.0, 40.0, 20.0, 80.0]
    """
    result, rng = FitResult.from_fit(posterior), np.random.default_rng(random_seed)
    reject_outcomes(result, "predictive_counts")
    forecaster, data = Forecaster(result.model, rng), result.model.fitted_data
    origin, destination = forecaster.table[["origin", "destination"]].to_numpy().T
    rows = np.flatnonzero(forecaster.is_visit)
    sum_visits = create_summing_matrix(origin[rows], len(data.codes)).toarray()
    sum_intervals = create_summing_matrix(origin, len(data.codes), forecaster.weights).toarray()
    is_jump = (forecaster.table["scheme"].to_numpy() == Scheme.EXACT_TIMES) & (
        origin != destination
    )
    events = (
        sum_intervals
        @ np.c_[data.membership[destination] * is_jump[:, None], forecaster.is_timed_death]
    )
    blocks = []
    for forecast in forecaster.forecast(result.get_spaced_rows(draws)):
        deaths = (forecast.hazards @ sum_intervals.T * forecaster.is_timed_state.any())[..., None]
        replicated_events = forecaster.draw_event_counts(
            np.concatenate([sum_intervals @ forecast.jumps, deaths], axis=-1), rng
        )
        timed = np.stack(np.broadcast_arrays(events, replicated_events), axis=1)
        blocks.append(
            np.concatenate([sum_visits @ count_visits(forecaster, rows, forecast, rng), timed], -1)
        )
    ends = [("at a visit", state) for state in data.states]
    ends += [("at an exact time", state) for state in (*data.states, forecaster.death_label)]
    index = pd.MultiIndex.from_tuples(
        [(scheme, a, b) for a in data.codes for scheme, b in ends], names=["seen", FROM, TO]
    )
    table = summarize_check(forecaster, result.value_rows[0], blocks, index, probability)
    return table[(table["observed"] > 1e-9) | (table["expected"] > 0)]


def sample_posterior_predictive(posterior: xr.DataTree, *, random_seed: Seed = None) -> xr.DataTree:
    """A copy of a posterior with the groups that ArviZ's predictive plots and LOO-PIT need.

    `posterior_predictive` holds "state": each visit's state in each draw, replicated from the
    subject's earlier visits, as an index into the data's `codes`. `log_likelihood` has the same
    observations. An exactly timed observation sets its own time, so it is copied and not
    replicated; `predictive_counts` checks those. A censored visit keeps its code if the replicate
    is among its states.

    With `outcomes`, both groups hold each outcome's measured values instead, with a category as
    its index. Each is replicated from the subject's earlier visits and the visit's other data.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> bc.sample_posterior_predictive(posterior, random_seed=1).posterior_predictive["state"].shape
    (4, 1000, 200)
    """
    result, rng = FitResult.from_posterior(posterior), np.random.default_rng(random_seed)
    result.model.data.reject_weights("sample_posterior_predictive", "use bc.predictive_counts")
    extended = compute_log_likelihood(posterior, by="interval")
    if result.model.outcomes:
        return _add_outcome_replicates(extended, result, rng)
    forecaster = Forecaster(result.model, None)
    interval = np.repeat(np.arange(len(forecaster.table)), forecaster.table["weight"])
    observed = forecaster.table["destination"].to_numpy()[interval]
    visits = np.flatnonzero(forecaster.is_visit[interval])
    membership, codes = forecaster.likelihood.membership, observed[visits]
    censored = np.flatnonzero(codes >= membership.shape[1])
    replicates = np.tile(observed, (len(result.value_rows), 1))
    draws = replicate_states(forecaster, interval[visits], result.value_rows, rng)
    for replicate, states in zip(replicates, draws, strict=True):
        kept = censored[membership[codes[censored], states[censored]]]
        states[kept] = codes[kept]
        replicate[visits] = states
    template = extended["log_likelihood"].to_dataset()[OBSERVED_VARIABLE]
    extended["posterior_predictive"] = template.copy(
        data=np.reshape(replicates, template.shape)
    ).to_dataset()
    extended["observed_data"] = (
        template.isel(dict.fromkeys(SAMPLE, 0), drop=True).copy(data=observed).to_dataset()
    )
    return extended


def _add_outcome_replicates(
    extended: xr.DataTree, result: FitResult, rng: np.random.Generator
) -> xr.DataTree:
    latent = result.model.latent_likelihood
    observed = xr.Dataset()
    replicated = xr.Dataset(coords={name: result.values[name].values for name in SAMPLE})
    for term in result.model.extensions.outcomes:
        values, dimension = term.read_values(latent.visits), f"{term.column}_observation"
        measured = values[~np.isnan(values)].astype(int if term.family.is_discrete else float)
        replicates = replicate_outcome(latent, term, result.value_rows, rng).astype(measured.dtype)
        observed[term.column] = dimension, measured
        by_chain = replicates.reshape(*result.values.shape[:2], len(measured))
        replicated[term.column] = (*SAMPLE, dimension), by_chain
    extended["observed_data"] = observed
    extended["posterior_predictive"] = replicated
    return extended
