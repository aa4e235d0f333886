"""Exact paths of a chain whose rates are constant within periods."""

import numpy as np

from .jit import allocating_kernel, inner_kernel

MAX_JUMPS_PER_SUBJECT = 10_000_000
MAX_RECORDED_JUMPS = 100_000_000


@inner_kernel
def _select_destination(rates: np.ndarray, origin: int, threshold: float) -> int:
    """Return the state at which the cumulative rate out of `origin` exceeds `threshold`."""
    destination = origin
    for state in range(len(rates)):
        if rates[state] > 0 and state != origin:
            destination = state
            threshold -= rates[state]
            if threshold < 0:
                break
    return destination


@allocating_kernel
def simulate_jump_paths(
    generators: np.ndarray,
    period_ends: np.ndarray,
    subjects: tuple[np.ndarray, np.ndarray, np.ndarray],
    times: np.ndarray,
    is_recorded: np.ndarray,
    rng: np.random.Generator,
    visit_states: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Simulate each subject from first visit to last (Gillespie), and fill `visit_states`.

    `generators` has shape (generators, periods, n, n). `subjects` holds each subject's generator
    index and first state, and the offsets of their visits in `times`. `ctmc.simulation.jump_paths`
    validates them.

    Returns a flat buffer of (index of the next visit, time, state) for the jumps into `is_recorded`
    states, and its used length, which is -1 if there are too many jumps.
    """
    generator_indices, first_states, offsets = subjects
    jumps, length = np.empty(3 * 1024), 0
    for subject in range(len(generator_indices)):
        visit, end_visit = offsets[subject], offsets[subject + 1]
        if visit == end_visit:
            continue
        time = times[visit]
        state = first_states[subject]
        period = 0
        jump_count = 0
        while visit < end_visit:
            while period_ends[period] <= time:
                period += 1
            rates = generators[generator_indices[subject], period, state]
            exit_rate = -rates[state]
            holding_time = rng.standard_exponential() / exit_rate if exit_rate > 0 else np.inf
            has_jump = time + holding_time < period_ends[period]
            time = time + holding_time if has_jump else period_ends[period]
            while visit < end_visit and times[visit] <= time:
                visit_states[visit] = state
                visit += 1
            if not has_jump or visit == end_visit:
                continue
            state = _select_destination(rates, state, rng.random() * exit_rate)
            jump_count += 1
            if jump_count > MAX_JUMPS_PER_SUBJECT or length > 3 * MAX_RECORDED_JUMPS:
                return jumps, -1
            if is_recorded[state]:
                if length == len(jumps):
                    old_jumps = jumps
                    jumps = np.empty(2 * length)
                    for index in range(length):
                        jumps[index] = old_jumps[index]
                for offset, value in enumerate((float(visit), time, float(state))):
                    jumps[length + offset] = value
                length += 3
    return jumps, length
