"""The average of a quantity over a population's covariates and start times."""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.errors import InputError, Option
from ..core.seeds import Seed
from ..core.threads import get_core_count, limit_blas_threads
from .entry_states import compute_entry_probabilities, find_living_entries
from .fit_result import Fit, FitResult
from .generator_table import GeneratorPredictor, depends_on_start_time, find_distinct_rows
from .population_mix import read_population_weights
from .population_sum import Population, PopulationSum
from .prediction import Quantity
from .profiles import resolve_profiles, validate_covariate_names

_MAX_THREAD_COUNT = 8


def population_average(
    fit: Fit,
    quantity: Callable[..., xr.DataArray],
    *,
    population: pd.DataFrame | None = None,
    weights: Hashable | None = None,
    own_state: Hashable = False,
    at: Mapping[str, Any] | None = None,
    start_time: float | None = None,
    max_age: float | None = None,
    new_group: bool = False,
    random_seed: Seed = None,
) -> xr.DataArray:
    """A quantity's average over a population: the mean of predictions, not of covariates.

    With smooth rates, a large population is interpolated in age and covariates from a few people,
    to about 1e-6 in every draw. With `age_step`, people who differ only in their age within one
    band are interpolated to 1e-8. Where the error check fails, everyone is projected exactly.

    Parameters
    ----------
    quantity : function
        Of a generator, such as ``lambda Q: bc.survival(Q, 5, start="well")``. It is called for a
        few people at a time, on several threads.
    population : DataFrame, optional
        A row for each person. By default, the fitted subjects at the time of their first visit,
        with their survey weights.
    weights : str, optional
        The column of weights in `population`.
    own_state : bool or str
        True starts each fitted subject in their state at the first visit, or in its smoothed
        probabilities if it is uncertain. A name is the column of states in `population`.
        `quantity` then takes the keyword `start`: ``lambda Q, start: bc.survival(Q, 5,
        start=start)``.
    at : dict, optional
        Covariates to set to one value for everyone, as for a standardised comparison.
    start_time, max_age, new_group, random_seed
        As for `generator`.
    """
    result = FitResult.from_fit(fit)
    validate_covariate_names(result.model, at or {})
    people = _find_people(result, population, weights, at or {}, start_time, new_group)
    predictor = GeneratorPredictor.from_options(result, max_age, new_group, random_seed)
    groups: list[tuple[Quantity, np.ndarray]] = [(quantity, people.shares)]
    if own_state is not False:
        probabilities = _find_own_states(result, population, own_state) * people.shares[:, None]
        states = zip(result.model.state_space.user_states, probabilities.T, strict=True)
        groups = [(partial(quantity, start=state), x) for state, x in states if x.any()]
    thread_count = min(get_core_count(None), _MAX_THREAD_COUNT)
    with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
        average, *others = (
            PopulationSum(predictor, function, _merge_equal(people, x), executor).compute_total()
            for function, x in groups
        )
    average.data += sum(other.values for other in others)
    if "start_time" in average.attrs and np.ptp(people.start_times):
        average.attrs["start_time"] = "each person's own"
    return average


def _find_people(
    result: FitResult,
    population: pd.DataFrame | None,
    weights: Hashable | None,
    at: Mapping[str, Any],
    start_time: float | None,
    new_group: bool,
) -> Population:
    """Return each person's profile, start time and share."""
    model, data = result.model, result.model.fitted_data
    timeline = model.components.design.timeline
    sizes = read_population_weights(population, weights)
    entry_times = None
    if population is None:
        is_living = find_living_entries(model)
        entries, sizes = data.survey.starts[is_living], data.survey.weights[is_living]
        population = data.covariates.take(entries)
        if start_time is not None:
            population = population.drop(columns=list(timeline.time_columns), errors="ignore")
        elif at.keys().isdisjoint(timeline.time_columns):
            entry_times = data.intervals["start"].to_numpy()[entries]
    profiles, start_times = resolve_profiles(
        model, population.assign(**at), start_time=start_time, new_group=new_group
    )
    if entry_times is not None:
        start_times = entry_times
    if not depends_on_start_time(timeline):
        start_times = np.zeros(len(profiles))
    return Population(profiles, start_times, sizes / sizes.sum())


def _find_own_states(
    result: FitResult, population: pd.DataFrame | None, own_state: Hashable
) -> np.ndarray:
    """Return each person's probability of starting in each state."""
    if population is None and own_state is True:
        return compute_entry_probabilities(result).mean(0)[find_living_entries(result.model)]
    if population is None or own_state is True or own_state not in population:
        raise InputError(
            t"{Option('own_state')} must be True for the fitted subjects, or name the column of "
            t"states in {Option('population')}; got {own_state!r}."
        )
    states = list(result.model.state_space.user_states)
    indices = pd.Index(states, tupleize_cols=False).get_indexer(population[own_state])
    for row, state in population[own_state][indices < 0].items():
        raise ValueError(f"Row {row!r} of the population has {state!r}, not one of {states}.")
    return np.eye(len(states))[indices]


def _merge_equal(people: Population, shares: np.ndarray) -> Population:
    """Return the distinct profiles and start times among the people with a positive share."""
    is_kept = shares > 0
    profiles, start_times = people.profiles[is_kept], people.start_times[is_kept]
    first_rows, codes = find_distinct_rows(profiles, start_times)
    return Population(
        profiles.take(first_rows).reset_index(drop=True),
        start_times[first_rows],
        np.bincount(codes, shares[is_kept]),
    )
