"""The prior means of a factor's levels, which give a rare level up to half an extra event.

The slope of a log prior density in a log rate acts as a number of extra events. A prior centred
on zero removes events from a rare level with a high rate, whose interval then lies too low. The
Jeffreys prior adds half an event instead. Here a shift in the mean adds that slope, so the prior
stays normal. `benchmarks/rare_levels.py` enumerates the coverage.
"""

import numpy as np

from .defaults import CONTRAST_PRIOR, JEFFREYS_SLOPE

# A level gets half of the largest shift at this share, relative to the mean over intervals.
_MIDPOINT_SHARE = 0.1


def compute_level_means(shares: np.ndarray) -> np.ndarray:
    """Return each level's prior mean log rate, up to a constant, from its share of intervals."""
    extra_events = JEFFREYS_SLOPE / (1 + shares / (_MIDPOINT_SHARE * (shares @ shares)))
    # The variance of one level's effect, given all contrasts between the other levels.
    conditional_variance = CONTRAST_PRIOR.scale**2 / 2 * len(shares) / (len(shares) - 1)
    return conditional_variance * extra_events
