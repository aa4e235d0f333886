"""Every fit check that applies to a model, at one family-wise error rate."""

from hashlib import sha256

import numpy as np
import pandas as pd

from ...core.seeds import Seed
from ...results.fit_result import Fit, FitResult
from ..forecasts import Forecaster
from . import follow_up, intervals, tables
from . import outcomes as outcome_checks
from .cells import Outcome
from .residuals import Residuals

_TIME_REMEDY = (
    "Let the rates vary with time: time_dependence= or change_points=. If subjects had all just "
    "entered their first state, sojourn= is another explanation."
)
_REMEDIES = {
    "counts by transition": (
        "Add to transitions=, relax shared_rates=, fixed_rates= or rate_prior=, "
        "or set misclassification=."
    ),
    "counts by table": "Let rates vary by table: covariates=, pooling= or change_points=.",
    "counts by interval length": (
        "Set misclassification=, or change_points= if rates vary with time. Visits that the "
        "state prompts, and rates that depend on the time in a state (sojourn=), also cause this."
    ),
    "counts by time": _TIME_REMEDY,
    "counts by covariate": (
        "Add a nonlinear term or an interaction to covariates=, or relax shared_effects=."
    ),
    "prevalence": _TIME_REMEDY,
    "survival": (
        "Set change_points=, or add age to covariates=. If death times are exact, read the data "
        "with exact_entry=, and give each survivor a row at the end of follow-up."
    ),
    "dependence on earlier states": (
        "Set sojourn= if rates depend on the time in a state, or classes= or frailty= if subjects "
        "differ. Or set misclassification=, or add the earlier state to covariates=."
    ),
    "subjects who never move": (
        "Subjects may differ in their rates: add the cause to covariates= or pooling=, or set "
        "classes= or frailty=. Too many returns suggest misclassification= (or outcomes=, for a "
        "marker cut at a threshold), and too many first moves suggest sojourn=."
    ),
    "overdispersion between tables": (
        "Label each table in a column and pass it as pooling=. Otherwise intervals are too narrow."
    ),
    "distribution of outcomes": (
        "Choose another family in outcomes=, give the outcome covariates, or add a state."
    ),
    "outcomes by time": (
        "Let the rates vary with time (time_dependence= or change_points=), or give the outcome "
        "a covariate for time."
    ),
    "dependence between outcomes": (
        "A subject's outcomes are more alike than the states explain: add a state, or give the "
        "outcome covariates."
    ),
    "embeddability": (
        "No constant rates give this table. Set change_points=, split it by covariates=, "
        "or use bc.fit_discrete."
    ),
}
_cached_checks: dict[tuple[bytes, int], pd.DataFrame] = {}


def check_fit(
    posterior: Fit, *, significance_level: float = 0.05, draws: int = 40, random_seed: Seed = None
) -> pd.DataFrame:
    """Run every goodness-of-fit check that applies, and name the remedy for each that fails.

    The checks compare observed with expected counts: by transition, table, interval length, time,
    covariate and earlier state, and for subjects who have not moved. Others test prevalence,
    survival, overdispersion between tables, and embeddability. With `outcomes`, three more test
    each outcome against its forecast, and hidden visits are left out of the counts. Survey weights
    apply to every count, and each test allows for the design effect.

    Parameters
    ----------
    posterior : DataTree or Estimate
    significance_level : float
        The family-wise error rate: the bound on the probability that a correct model fails any
        check. The checks are conservative, so the actual rate is lower.
    draws : int
        The number of draws over which the expected counts are averaged.

    Returns
    -------
    DataFrame
        A row for each check, with `passed`, the Holm-adjusted `p_value`, the `detail` of the count
        that fits worst and, for a failure, the `remedy`. A large cohort is checked on random
        subjects; ``attrs["share_checked"]`` is their share of the intervals.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = [[900, 100], [0, 0]]
    >>> data = bc.combine([bc.read_counts(counts, interval=t, unit="year") for t in (1, 10)])
    >>> checks = bc.check_fit(bc.fit_mle(bc.Model(data, [(0, 1)])), random_seed=1)
    >>> bool(checks.loc["counts by table", "passed"])
    False
    """
    if not 0 < significance_level < 1:
        raise ValueError(f"significance_level must be between 0 and 1; got {significance_level!r}.")
    result = FitResult.from_fit(posterior)
    rng = np.random.default_rng(random_seed)
    value_rows = result.get_spaced_rows(draws)
    residuals = Residuals.from_draws(Forecaster(result.model, rng), value_rows)
    outcomes = _run_checks(residuals, value_rows, rng)
    table = pd.DataFrame(
        list(outcomes.values()), pd.Index(list(outcomes), name="check"), ["p_value", "detail"]
    )
    table["p_value"] = _adjust_p_values(table["p_value"].to_numpy(float))
    table.insert(0, "passed", table["p_value"] > significance_level)
    table["remedy"] = ["" if passed else _REMEDIES[x] for x, passed in table["passed"].items()]
    interval_count = len(result.model.fitted_data.intervals)
    table.attrs["share_checked"] = len(residuals.forecaster.table) / interval_count
    return table


def _run_checks(
    residuals: Residuals, value_rows: np.ndarray, rng: np.random.Generator
) -> dict[str, Outcome]:
    outcomes = {
        "counts by transition": intervals.check_transitions(residuals, rng),
        "counts by table": tables.check_tables(residuals, rng),
        "counts by interval length": intervals.check_interval_lengths(residuals, rng),
        "counts by time": intervals.check_times(residuals, rng),
        "counts by covariate": intervals.check_covariates(residuals, rng),
        "dependence on earlier states": intervals.check_earlier_states(residuals, rng),
        "subjects who never move": intervals.check_stayers(residuals, rng),
        "overdispersion between tables": tables.check_overdispersion(residuals, rng),
        "embeddability": tables.check_embeddability(residuals, rng),
    }
    model = residuals.forecaster.model
    if model.outcomes:
        outcomes |= outcome_checks.check_outcomes(residuals.forecaster, value_rows, rng)
    if len(model.fitted_data.subjects):
        marginal = Residuals.from_draws(Forecaster(model, rng, uses_history=False), value_rows)
        outcomes["prevalence"] = follow_up.check_prevalence(
            marginal, rng
        ) or follow_up.check_exact_prevalence(model, value_rows, rng)
        outcomes["survival"] = follow_up.check_survival(marginal, value_rows[0], rng)
    return {name: outcome for name, outcome in outcomes.items() if outcome is not None}


def _adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's step-down adjustment, which is valid under any dependence between checks."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def check_fit_cached(result: FitResult, seed: int | None = None) -> pd.DataFrame:
    """Return `check_fit`'s table, computed once for the same draws and `seed`.

    The default `seed` is the fit's own, so the report, the command and decisions agree.
    """
    seed = int(result.attrs.get("random_seed", 0)) if seed is None else seed
    key = (sha256(result.value_rows.tobytes()).digest(), seed)
    if key not in _cached_checks:
        _cached_checks[key] = check_fit(result, random_seed=seed)
    return _cached_checks[key]


def format_failures(checks: pd.DataFrame) -> list[str]:
    """Return a line for each failed row of `check_fit`'s table, with its detail and remedy."""
    return [
        f"{str(name).capitalize()} ({row['detail']}). {row['remedy']}"
        for name, row in checks[~checks["passed"]].sort_values("p_value").iterrows()
    ]
