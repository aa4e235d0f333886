"""Within-cycle corrections: the weight of the cohort's state at each cycle boundary."""

from collections.abc import Sequence

import numpy as np

type Correction = str | Sequence[float] | np.ndarray

# The weight of the start of every cycle. Its end has the remainder.
START_WEIGHTS = {"start": 1.0, "half": 0.5, "end": 0.0}


def compute_cycle_weights(correction: Correction, cycle_count: int) -> np.ndarray:
    """Return the weights of each cycle's start and end, with shape (cycles, 2).

    A boundary's weight is split between its two cycles so that each cycle's weights sum to one
    where they can. An amount that stops at a boundary then counts for whole cycles.
    """
    if isinstance(correction, str) and correction in START_WEIGHTS:
        return np.tile([START_WEIGHTS[correction], 1 - START_WEIGHTS[correction]], (cycle_count, 1))
    is_simpson = isinstance(correction, str) and correction == "simpson"
    weights = _compute_simpson_weights(cycle_count) if is_simpson else np.asarray(correction)
    if weights.dtype.kind not in "iuf" or weights.shape != (cycle_count + 1,):
        raise ValueError(
            f"correction must be 'half', 'start', 'end', 'simpson', or {cycle_count + 1} weights, "
            f"one for each time from 0 to the horizon; got {correction!r}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"The weights in correction must be finite, zero or more; got {weights}.")
    result = np.empty((cycle_count, 2))
    start_weight = weights[0]
    for cycle, weight in enumerate(weights[1:]):
        end_weight = weight if cycle == cycle_count - 1 else np.clip(1 - start_weight, 0, weight)
        result[cycle] = start_weight, end_weight
        start_weight = weight - end_weight
    return result


def _compute_simpson_weights(cycle_count: int) -> np.ndarray:
    """Return Simpson's 1/3 rule, with the 3/8 rule on the last three of an odd number of cycles."""
    if cycle_count < 2:
        raise ValueError("correction='simpson' needs at least two cycles.")
    weights = np.zeros(cycle_count + 1)
    paired_count = cycle_count - 3 * (cycle_count % 2)
    for first in range(0, paired_count, 2):
        weights[first : first + 3] += np.array([1, 4, 1]) / 3
    if cycle_count % 2:
        weights[-4:] += np.array([3, 9, 9, 3]) / 8
    return weights
