"""Discount rates that are constant, or that step down over the years."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..core.units import get_unit_ratio
from ..ctmc.quantities.totals import compute_discount_rate

type DiscountRates = float | Mapping[float, float] | pd.Series


@dataclass(frozen=True)
class Discount:
    """Continuous discount rates, and the time from which each applies, in one unit."""

    starts: tuple[float, ...] = (0.0,)
    rates: tuple[float, ...] = (0.0,)

    @classmethod
    def from_annual(cls, discount: DiscountRates, unit: str) -> Discount:
        """Convert an annual rate, or a mapping from the year in which each rate takes over."""
        if isinstance(discount, pd.Series | Mapping):
            steps = dict(discount)
        elif np.asarray(discount).dtype.kind in "iuf" and not np.ndim(discount):
            return cls(rates=(compute_discount_rate(discount, unit),))
        else:
            steps = {}
        years = np.sort(list(steps))
        if not steps or years.dtype.kind not in "iuf" or years[0] != 0 or years[-1] == np.inf:
            raise ValueError(
                "A discount is an annual rate, or a dict of them by the year from which each "
                f"applies, starting at 0, as in {{0: 0.035, 30: 0.03}}; got {discount!r}."
            )
        rates = tuple(compute_discount_rate(steps[year], unit) for year in years)
        return cls(tuple(years * get_unit_ratio("year", unit)), rates)

    def compute_log_factors(self, times: np.ndarray) -> np.ndarray:
        """Return the logarithm of the discount factor at each finite time."""
        lengths = np.diff(self.starts, append=np.inf)
        return -np.clip(np.subtract.outer(times, self.starts), 0, lengths) @ self.rates
