"""Life expectancy by state, from a given state or averaged over the starting state."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..core.dimensions import PROFILE, STATE
from ..core.errors import InputError, Option
from ..core.seeds import Seed
from ..core.threads import limit_blas_threads
from ..core.units import DAYS_PER_UNIT, get_unit_ratio
from ..ctmc.generator_batch import Start
from .age_scale import AgeScale
from .cohort_projection import CohortProjector
from .entry_prevalence import EntryPrevalence
from .fit_result import Fit, FitResult
from .population_mix import PopulationMix
from .profiles import Profiles, convert_to_frame, get_earliest_time

AGE = "age"


def compute_life_expectancy(
    fit: Fit,
    *,
    age: ArrayLike | None = None,
    at: Profiles = None,
    start: Start | None = None,
    population: pd.DataFrame | None = None,
    weights: Hashable | None = None,
    prevalence: str | None = None,
    end_age: float = np.inf,
    discount: float = 0.0,
    start_time: float | None = None,
    max_age: float | None = None,
    random_seed: Seed = 0,
) -> xr.DataArray:
    """The expected years in each living state, for those alive at `age`.

    Their sum over `state` is the total life expectancy.

    Parameters
    ----------
    fit : posterior or Estimate
        An estimate gives point values; `draw_estimates` gives its sampling distribution.
    age : float or sequence of float, optional
        In the unit of the data's ages; by default the youngest at a first visit. A sequence adds
        an `age` dimension.
    at : dict or DataFrame, optional
        Covariates to set for everyone. A DataFrame adds a `profile` dimension, for `contrast`.
        The other covariates are averaged over, and are listed in ``attrs["averaged_over"]``.
    start : state, or mapping of probabilities, optional
        The state at `age`. By default it follows a weighted multinomial logistic model of the
        state at first visits, whose uncertainty the draws include. Past the oldest first visit,
        the fitted rates carry that prevalence forward.
    population : DataFrame, optional
        A row for each person at `age`. By default the fitted subjects, with their survey weights
        and with the mix of covariates adjusted to `age`.
    weights : str, optional
        The column of weights in `population`.
    prevalence : str, optional
        The formula of the prevalence model; by default age and each covariate as a main effect.
    end_age : float, optional
        The age at which to stop counting, for a partial life expectancy.
    discount : float
        The annual rate, from `age`.
    start_time : float, optional
        As for `generator`, if the data's time scale is not age.
    max_age : float, optional
        Beyond this age rates stay as they are, and years are still counted. By default it is
        raised until under 0.1% of the years lie beyond it; otherwise there is a `FitWarning`.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, [profile], [age], state). It is in years, unless the data's
        unit is only a label.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [0, 0]], interval=1, unit="year")
    >>> bc.compute_life_expectancy(bc.fit_mle(bc.Model(counts, [(0, 1)]))).round(2).values
    array([1.96])
    """
    result = FitResult.from_fit(fit)
    scale, rng = AgeScale.from_model(result.model), np.random.default_rng(random_seed)
    ages = _parse_ages(result, scale, age, end_age, is_averaged=start is None)
    profiles = _parse_profiles(result, scale, at, start_time)
    mix = PopulationMix.from_options(result.model, scale, list(profiles), population, weights)
    with limit_blas_threads():
        states = _resolve_start(result, scale, start, prevalence, rng)
        projector = CohortProjector(
            result.with_values(result.value_rows), scale, states, end_age, discount, max_age
        )
        tables = [mix.assign_values(profiles.iloc[[index]]) for index in range(len(profiles))]
        parts = [projector.compute_totals(table, mix, x) for table in tables for x in ages]
    totals = np.stack([total for total, _ in parts], axis=1)
    if result.values.ndim > 1:
        totals += mix.draw_errors([influence for _, influence in parts], len(totals), rng)
    years = np.maximum(totals[..., :-1], 0) / totals[..., -1:]
    attrs = {"averaged_over": list(map(str, mix.rows)), **projector.attrs}
    labelled = _label_years(result, years, profiles.index, ages).assign_attrs(attrs)
    scalars = {PROFILE: not isinstance(at, pd.DataFrame), AGE: not np.ndim(age)}  # type: ignore[arg-type]
    return labelled.isel({name: 0 for name, is_scalar in scalars.items() if is_scalar}, drop=True)


def _parse_ages(
    result: FitResult, scale: AgeScale, age: Any, end_age: float, *, is_averaged: bool
) -> np.ndarray:
    ages = np.asarray(np.nan_to_num(scale.entry_ages.min()) if age is None else age)
    if ages.dtype.kind not in "iuf" or ages.ndim > 1 or not ages.size:
        raise InputError(t"{Option('age')} must be a number or a sequence of them; got {age!r}.")
    ages = ages.astype(float).ravel()
    if not (np.isfinite(ages) & (ages < end_age)).all():
        raise InputError(
            t"{Option('age')} must be finite and below {Option('end_age', end_age)}; got {age!r}."
        )
    model = result.model
    if age is not None and (is_averaged or model.components.design.timeline.is_time_varying):
        scale.validate_ages(ages, model)
    return ages


def _parse_profiles(
    result: FitResult, scale: AgeScale, at: Profiles, start_time: float | None
) -> pd.DataFrame:
    """Return a row for each profile, with the start time unless that is the age."""
    model = result.model
    time_columns = model.components.design.timeline.time_columns
    profiles = convert_to_frame(model, at)
    if scale.column in profiles:
        raise InputError(t"Give {scale.column!r} in {Option('age')}, not in {Option('at')}.")
    if scale.is_time and start_time is not None:
        raise InputError(t"The data's time scale is age, so omit {Option('start_time')}.")
    if unknown := [name for name in profiles if name not in {*scale.covariates, *time_columns}]:
        raise ValueError(
            f"The model has no covariate {unknown[0]!r}; its covariates are "
            f"{list(model.fitted_data.covariates)}."
        )
    time = get_earliest_time(model) if start_time is None else start_time
    absent = [name for name in time_columns if name not in profiles and not scale.is_time]
    return profiles.assign(**dict.fromkeys(absent, time))


def _resolve_start(
    result: FitResult, scale: AgeScale, start: Any, formula: str | None, rng: np.random.Generator
) -> Start | EntryPrevalence:
    if start is not None:
        if formula is not None:
            raise InputError(t"Pass {Option('start')} or {Option('prevalence')}, not both.")
        return start
    if formula is None:
        factors = result.model.components.design.factors
        names = [name for name in scale.covariates if name != result.model.pooling]
        terms = [f"C(`{name}`)" if name in factors else f"`{name}`" for name in names]
        formula = " + ".join(terms) or "1"
    return EntryPrevalence.fit(result, scale.covariates, formula, rng)


def _label_years(
    result: FitResult, years: np.ndarray, profiles: pd.Index, ages: np.ndarray
) -> xr.DataArray:
    state_space, unit = result.model.state_space, result.model.data.unit
    if unit in DAYS_PER_UNIT:
        years = years * get_unit_ratio(unit, "year")
        unit = "year"
    states = [x for k, x in enumerate(state_space.user_states) if state_space.is_transient[k]]
    coords: Mapping[Hashable, Any] = {
        **{name: result.values.get_index(name) for name in result.values.dims[:-1]},
        PROFILE: profiles.to_flat_index().rename(PROFILE),
        AGE: ages,
        STATE: pd.Index(states, tupleize_cols=False),
    }
    shape = [len(labels) for labels in coords.values()]
    return xr.DataArray(
        years.reshape(shape), coords, list(coords), "life_expectancy", {"unit": unit}
    )
