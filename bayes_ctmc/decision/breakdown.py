"""Totals by state and component, and the cohort trace."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..core.dimensions import STATE, TIME
from ..core.units import DAYS_PER_UNIT, get_unit_ratio
from ..ctmc.quantities.projection import parse_times
from .analysis import Analysis
from .cohorts import AnyCohort, create_cohort, get_horizon
from .discounting import Discount
from .monte_carlo import compute_mcse
from .sampled_strategy import SampledStrategy
from .totals import OUTCOMES, compute_accruals
from .validation import find_dead_states

LIFE_YEARS = "life years"
MAX_TRACE_NUMBERS = 250_000_000
_LEVELS = ("component", "state")
_TRACE_STEPS = 50
_LIFETIME_YEARS = 100

type Items = dict[tuple[str, Hashable, Hashable], np.ndarray]


def compute_breakdown(analysis: Analysis, by: str | Sequence[str] = _LEVELS) -> pd.DataFrame:
    """Mean costs, effects and life years, `discounted` and `undiscounted`, with Monte Carlo errors.

    A transition's amount belongs to the state that it enters. Life years are discounted as effects
    are. An undiscounted total can be infinite if the horizon is.

    Parameters
    ----------
    by : str or list of str
        "component", "state", both, or an empty list for totals. A component is a name in a
        strategy's dict of dicts, or else the option, such as "transition_costs".

    Returns
    -------
    DataFrame
        By strategy, outcome ("cost", "effect" or "life years") and the levels in `by`.
    """
    levels = [by] if isinstance(by, str) else list(by)
    if not set(levels) <= set(_LEVELS):
        raise ValueError(f"by must be among {list(_LEVELS)}; got {by!r}.")
    dead_states = find_dead_states(analysis.get_strategies(), analysis.settings)
    rows: dict[tuple, dict[str, float]] = defaultdict(dict)
    for name, strategy in analysis.sampled_strategies.items():
        cohort = create_cohort(strategy, analysis.settings)
        for column in ("discounted", "undiscounted"):
            totals: dict[tuple, np.ndarray] = {}
            for (outcome, *labels), draws in _compute_items(analysis, cohort, dead_states).items():
                key = (name, outcome, *(labels[_LEVELS.index(level)] for level in levels))
                totals[key] = totals.get(key, 0.0) + draws
            for key, draws in totals.items():
                rows[key] |= {column: draws.mean(), f"{column}_mcse": compute_mcse(draws).item()}
            cohort.discounts = [Discount(), Discount()]
    index = pd.MultiIndex.from_tuples(list(rows), names=["strategy", "outcome", *levels])
    return pd.DataFrame(list(rows.values()), index)


def _compute_items(analysis: Analysis, cohort: AnyCohort, dead_states: list[Hashable]) -> Items:
    """Return draws by outcome, component and state."""
    strategy = cohort.strategy
    items: Items = defaultdict(lambda: np.zeros(strategy.draw_count))
    for index, term, values in compute_accruals(cohort, analysis.settings):
        items[OUTCOMES[index], term.component, strategy.states[term.selector[-1]]] += values
    for outcome, option, rewards in (
        ("cost", "start_cost", strategy.cost),
        ("effect", "start_utility", strategy.effect),
    ):
        for index in np.flatnonzero(cohort.initial).tolist() if rewards.start.any() else ():
            share = cohort.initial[0, 0, index]
            items[outcome, option, strategy.states[index]] += share * rewards.start
    for block, rate_block in cohort.split_draws():
        chain = cohort.compute_chain(rate_block)
        times = chain.sum_by_state(cohort.integrate(chain, cohort.discounts[1]))
        years = times.sum(1) * _get_year_ratio(strategy)
        for index, state in enumerate(strategy.states):
            if state not in dead_states:
                items[LIFE_YEARS, "survival", state][block] = years[:, index]
    return dict(sorted(items.items(), key=lambda item: item[0][0]))


def _get_year_ratio(strategy: SampledStrategy) -> float:
    """Return the years in one time unit. A unit that is only a label counts as itself."""
    is_label = strategy.unit not in DAYS_PER_UNIT
    return 1.0 if is_label else get_unit_ratio(strategy.unit, "year")


def compute_trace(analysis: Analysis, times: ArrayLike | None = None) -> xr.DataArray:
    """The cohort trace: the share in each state, with dimensions (strategy, draw, time, state).

    Parameters
    ----------
    times : sequence of float, optional
        In the rates' unit, up to the horizon. By default every cycle, or 50 equal steps in
        continuous time, to the horizon or else to 100 years.
    """
    return _compute_trace(analysis, times, is_averaged=False)


def compute_mean_trace(analysis: Analysis, times: ArrayLike | None = None) -> xr.DataArray:
    """Return the mean of `compute_trace` over draws, without holding them all."""
    return _compute_trace(analysis, times, is_averaged=True).isel(draw=0, drop=True)


def _get_trace_times(analysis: Analysis, times: Any) -> np.ndarray:
    strategies = list(analysis.get_strategies().values())
    unit = strategies[0].unit
    horizon = get_horizon(analysis.settings, unit)
    if times is None:
        end = horizon if horizon < np.inf else _LIFETIME_YEARS * get_unit_ratio("year", unit)
        cycle = analysis.settings["cycle"] or 0.0
        step = max(strategy.interval or cycle for strategy in strategies) or end / _TRACE_STEPS
        times = np.minimum(step * np.arange(int(end / step + 1e-9) + 1), horizon)
    grid = np.unique(parse_times(times, "times")[0])
    if grid[-1] > horizon or np.isinf(grid[-1]):
        raise ValueError(f"times must be finite, up to the horizon {horizon:g}; got {grid[-1]:g}.")
    return grid


def _compute_trace(analysis: Analysis, times: Any, *, is_averaged: bool) -> xr.DataArray:
    grid = _get_trace_times(analysis, times)
    cohorts = [
        create_cohort(x, analysis.settings, None, grid) for x in analysis.get_strategies().values()
    ]
    first = cohorts[0].strategy
    draws = analysis.cost.index[: 1 if is_averaged else None]
    shape = (len(cohorts), len(draws), len(grid), len(first.states))
    if (size := math.prod(shape)) > MAX_TRACE_NUMBERS:
        raise ValueError(
            f"The trace would have {size:,} numbers, over the limit of {MAX_TRACE_NUMBERS:,}. "
            "Pass fewer times=, or evaluate with fewer draws=."
        )
    values = np.zeros(shape)
    for trace, cohort in zip(values, cohorts, strict=True):
        order = [cohort.strategy.states.index(state) for state in first.states]
        for block, rate_block in cohort.split_draws(len(grid) // len(order)):
            occupancy = cohort.compute_occupancy(cohort.compute_chain(rate_block), grid)
            if is_averaged:
                share = len(analysis.cost.index[block]) / first.draw_count
                trace += share * occupancy.mean(0)[:, order]
            else:
                trace[block] = occupancy[..., order]
    coords = {
        "strategy": analysis.cost.columns,
        "draw": draws,
        TIME: grid,
        STATE: pd.Index(first.states, name=STATE, tupleize_cols=False),
    }
    return xr.DataArray(values, coords, list(coords), "occupancy", {"unit": first.unit})
