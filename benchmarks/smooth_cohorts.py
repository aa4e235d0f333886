"""Cohorts with rates that vary with time, simulated by exact paths (thinning)."""

from collections.abc import Callable

import numpy as np
import pandas as pd

type RateFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From subjects and their times to matrices of rates, with zero diagonals."""

# Each bound holds over a window, in which the rates are nearly monotonic.
_WINDOW_COUNT = 8
_BOUND_MARGIN = 1.5
# From time zero, the windows double from this share of the interval.
_MIN_SHARE = 2.0**-64


def advance_states(
    compute_rates: RateFunction,
    states: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subject's state at `end`, and the time of their last jump or else NaN."""
    shares = np.linspace(0, 1, _WINDOW_COUNT + 1)
    if (start == 0).any():
        shares = np.union1d(shares[1:], np.geomspace(_MIN_SHARE, 1, 65))
    edges = start + shares[:, None] * (end - start)
    states, jump_times = states.copy(), np.full(len(states), np.nan)
    subjects = np.arange(len(states))
    for lower, upper in zip(edges[:-1], edges[1:], strict=True):
        exits = np.maximum(*(compute_rates(subjects, x).sum(-1) for x in (lower, upper)))
        bounds = _BOUND_MARGIN * exits
        rows, times = subjects, lower
        while len(rows):
            bound = bounds[rows, states[rows]]
            times = times + rng.exponential(size=len(rows)) / np.maximum(bound, 1e-300)
            is_inside = times < upper[rows]
            rows, times, bound = rows[is_inside], times[is_inside], bound[is_inside]
            if not len(rows):
                break
            cumulative = compute_rates(rows, times)[np.arange(len(rows)), states[rows]].cumsum(1)
            if (cumulative[:, -1] > bound).any():
                raise ValueError("A rate exceeds its bound; raise _WINDOW_COUNT or _BOUND_MARGIN.")
            targets = (cumulative < (rng.random(len(rows)) * bound)[:, None]).sum(1)
            has_jumped = targets < cumulative.shape[1]
            states[rows[has_jumped]] = targets[has_jumped]
            jump_times[rows[has_jumped]] = times[has_jumped]
    return states, jump_times


def simulate_cohort(
    compute_rates: RateFunction,
    first_states: np.ndarray,
    times: np.ndarray,
    rng: np.random.Generator,
    death_state: int | None = None,
) -> pd.DataFrame:
    """Return visits at `times`, by subject and visit. `death_state` is entered at a known time."""
    states, recorded = [first_states], [times[:, 0]]
    for start, end in zip(times.T[:-1], times.T[1:], strict=True):
        current, jump_times = advance_states(compute_rates, states[-1], start, end, rng)
        states.append(current)
        recorded.append(np.where(current == death_state, jump_times, end))
    subjects = np.repeat(np.arange(len(times)), times.shape[1])
    columns = {"time": np.transpose(recorded).ravel(), "state": np.transpose(states).ravel()}
    return pd.DataFrame({"subject": subjects, **columns}).dropna().reset_index(drop=True)
