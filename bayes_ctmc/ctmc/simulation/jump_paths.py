"""Sampling of exact paths and misclassified states, on arrays."""

from dataclasses import dataclass

import numpy as np

from ...kernels.simulation import MAX_JUMPS_PER_SUBJECT, MAX_RECORDED_JUMPS, simulate_jump_paths
from ..generators import make_read_only


@dataclass(frozen=True, eq=False)
class JumpPaths:
    """The states at the visits, and the recorded jumps between them.

    Attributes
    ----------
    states : ndarray
        The index of the state at each visit.
    jump_visits, jump_times, jump_states : ndarray
        For each jump into a recorded state: the visit that follows it, its time and that state.
    """

    states: np.ndarray
    jump_visits: np.ndarray
    jump_times: np.ndarray
    jump_states: np.ndarray


def draw_states(
    generators: np.ndarray,
    first_states: np.ndarray,
    times: np.ndarray,
    offsets: np.ndarray,
    rng: np.random.Generator,
    *,
    chains: np.ndarray | None = None,
    period_starts: np.ndarray | None = None,
    recorded: np.ndarray | None = None,
) -> JumpPaths:
    """Simulate exact paths through visits. Shapes and indices are validated, but rates are not.

    Parameters
    ----------
    generators : ndarray
        Shape (batch, periods, n, n).
    first_states : ndarray
        Each subject's state at their first visit.
    times, offsets : ndarray
        Subject s is seen at ``times[offsets[s] : offsets[s + 1]]``, in increasing order.
    chains : ndarray, optional
        Each subject's index in `generators`; by default 0.
    period_starts : ndarray, optional
        On the clock of `times`. The first period also covers all earlier time.
    recorded : ndarray of bool, optional
        The states whose entry times are returned.
    """
    batch_size, _, _, n = generators.shape
    chains = np.zeros(len(first_states), dtype=np.int64) if chains is None else chains
    period_ends = np.append([] if period_starts is None else period_starts[1:], np.inf)
    is_recorded = np.zeros(n, dtype=bool) if recorded is None else np.array(recorded, dtype=bool)
    subjects = tuple(np.array(part, dtype=np.int64) for part in (chains, first_states, offsets))
    if (
        generators.shape[1:] != (len(period_ends), n, n)
        or is_recorded.shape != (n,)
        or np.isnan(period_ends).any()
    ):
        raise ValueError(
            f"`generators` has shape {generators.shape}; it must be square, and match "
            f"`period_starts` ({period_starts}) and `recorded` (shape {is_recorded.shape})."
        )
    for name, indices, limit in ("chains", chains, batch_size), ("first_states", first_states, n):
        if indices.shape != (len(offsets) - 1,) or ((indices < 0) | (indices >= limit)).any():
            raise ValueError(f"`{name}` needs an index in [0, {limit}) for each subject.")
    visit_counts = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != len(times) or (visit_counts < 0).any():
        raise ValueError(f"`offsets` must increase from 0 to the length of `times`, {len(times)}.")
    if np.isnan(times).any() or np.isposinf(times[offsets[:-1][visit_counts > 0]]).any():
        raise ValueError("`times` must not be NaN, or infinite at a subject's first visit.")
    states = np.empty(len(times), dtype=np.int64)
    generators, times = make_read_only(generators), make_read_only(times)
    buffer, length = simulate_jump_paths(
        generators, period_ends, subjects, times, is_recorded, rng, states
    )
    if length < 0:
        raise ValueError(
            f"The paths make more than {MAX_JUMPS_PER_SUBJECT:,} jumps for one subject, or record "
            f"more than {MAX_RECORDED_JUMPS:,}. Shorten the follow-up, or check the rates' unit."
        )
    visits, jump_times, jump_states = buffer[:length].reshape(-1, 3).T
    return JumpPaths(states, visits.astype(np.int64), jump_times, jump_states.astype(np.int64))


def draw_categories(
    probabilities: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw one category for each entry of `rows`, from that row of `probabilities`."""
    cumulative = probabilities.cumsum(1)
    cumulative /= cumulative[:, -1:]
    uniforms = rng.random(len(rows))
    categories = np.zeros(len(rows), dtype=np.int64)
    for threshold in cumulative.T[:-1]:
        categories += uniforms >= threshold[rows]
    return categories
