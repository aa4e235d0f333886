"""The verdicts, and the criterion by which the likelihood bounds a side of an estimand."""

from enum import StrEnum

import numpy as np

LOWER, UPPER = 0, 1
# Slightly above the 1.92 of a 95% interval, so that a borderline side is reported as open.
CRITICAL_DROP = 2.0
# A profile that has dropped this far is not followed to its limit.
DECISIVE_DROP = 8.0


class Verdict(StrEnum):
    """What the data say of an estimand."""

    PRIOR = "set by the prior"
    BELOW = "bounded below only"
    ABOVE = "bounded above only"
    DETERMINED = "determined"
    COMBINED = "determined only in combination"
    ALIASED = "aliased"
    CONFLICT = "prior conflicts with the data"


def classify_sides(is_closed: np.ndarray) -> np.ndarray:
    """Return the verdict for each row of `is_closed`, whose columns are `LOWER` and `UPPER`."""
    return np.array([verdict.value for verdict in Verdict], object)[is_closed @ [1, 2]]
