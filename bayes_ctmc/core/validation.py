"""Validation of the numeric options that many functions share."""

from typing import Any

import numpy as np


def validate_duration(length: Any, name: str = "interval") -> float:
    """Return `length` as a float; raise unless it is a positive, finite number."""
    value = np.asarray(length)
    if value.ndim or value.dtype.kind not in "iuf" or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {length!r}.")
    return float(value)


def validate_count(count: Any, name: str) -> int:
    """Return `count` as an int; raise unless it is a positive integer."""
    if not hasattr(count, "__index__") or count < 1:
        raise ValueError(f"{name} must be a whole number, at least 1, not {count!r}.")
    return int(count)


def compute_tail_quantiles(probability: float) -> tuple[float, float]:
    """Return the quantiles that bound an equal-tailed interval."""
    if not 0 < probability < 1:
        raise ValueError(f"probability must lie between 0 and 1, as 0.95 does, not {probability}.")
    return (1 - probability) / 2, (1 + probability) / 2
