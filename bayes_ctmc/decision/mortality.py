"""Background mortality that rises as a cohort ages."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..core.validation import validate_duration
from ..model.predictors.clocks import MAX_AGE

_BAND_YEARS = 0.25
# A table closes with a probability of one, which by convention leaves half a year of life.
_CLOSING_RATE = 2.0
# No human life table has a rate above 1 before this age.
_OLD_AGE = 100
# Nor has any a rate above _MAX_YOUNG_RATE before this age.
_MIDDLE_AGE = 50
_MAX_YOUNG_RATE = 0.3
# A table per 1,000 has no value below this; one per person nearly always has.
_MIN_SCALED_RATE = 0.05


def _validate_scale(ages: np.ndarray, rates: np.ndarray) -> None:
    """Raise if the rates look like deaths per 1,000 people."""
    is_implausible = (ages < _OLD_AGE) & (rates > 1) | (rates.min() > _CLOSING_RATE)
    # A shorter table is more likely to be a stated hazard than a life table.
    if len(rates) > 2:
        is_implausible |= (ages < _MIDDLE_AGE) & (rates > _MAX_YOUNG_RATE)
    if rates.min() > _MIN_SCALED_RATE and is_implausible.any():
        index = is_implausible.argmax()
        raise ValueError(
            f"The life table has {rates[index]:g} deaths per person-year at age {ages[index]:g}. "
            "Pass per=1000 if it is per 1,000 people, or per=1 to confirm that it is per person."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Mortality:
    """Death from other causes, added to the rates out of every state.

    Parameters
    ----------
    age : float
        The cohort's age in years at time 0.
    state
        The state that death leads to. It is added if the model lacks it.
    probabilities : Series or dict, optional
        A life table: by age, the probability of dying within one year. Each row holds until the
        next, and the last for ever. A final probability of one leaves half a year of life.
    rates : Series, dict or function of age, optional
        Deaths per person-year, in place of `probabilities`. A function is averaged over quarters
        of a year, up to age 120.
    per : float, optional
        The number of people to whom the table's values refer, such as 1000. By default 1, and a
        table whose rates look like deaths per 1,000 is refused.
    ratios : dict, optional
        For a state, its standardised mortality ratio: a number or distribution. Give 0 for a
        state that is itself a death. That is needed for each absorbing state other than `state`,
        or else a positive ratio, since being absorbing does not say whether people are alive.

    Examples
    --------
    >>> Mortality(age=65, state="dead", rates={60: 0.01, 70: 0.03}).schedule()
    (array([0., 5.]), array([0.01, 0.03]))
    """

    age: float
    state: Hashable
    probabilities: Mapping[Any, float] | pd.Series | None = None
    rates: Mapping[Any, float] | pd.Series | Callable[[float], float] | None = None
    per: float | None = None
    ratios: Mapping[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.probabilities is None) == (self.rates is None):
            raise ValueError("Give the life table as either probabilities= or rates=.")
        if not 0 <= self.age < MAX_AGE:
            raise ValueError(f"age is in years, from 0 to {MAX_AGE:g}, not {self.age!r}.")
        if self.per is not None:
            validate_duration(self.per, "per")
        self.schedule()

    def compute_mean_rates(self, edges: np.ndarray) -> np.ndarray:
        """Return the mean annual death rate between `edges`, in years from time 0."""
        starts, rates = self.schedule()
        overlaps = np.diff(np.clip(edges[:, None], starts, np.append(starts[1:], np.inf)), axis=0)
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(edges[1:]), rates[-1], overlaps @ rates / np.diff(edges))

    def schedule(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the start of each age band in years from time 0, and its annual death rate."""
        return self._schedule

    @cached_property
    def _schedule(self) -> tuple[np.ndarray, np.ndarray]:
        table = self._get_table()
        ages = table.index.to_numpy(float)
        rates = table.to_numpy(float) / (self.per or 1)
        is_invalid = ~np.isfinite(rates) | (rates < 0)
        if self.probabilities is not None:
            is_invalid |= (rates > 1) | np.append(rates[:-1] == 1, False)
        if is_invalid.any():
            raise ValueError(
                f"The life table has {rates[is_invalid][0]:g} at age {ages[is_invalid][0]:g}. "
                "Values are per person unless per= is given, and not negative, "
                "and probabilities are below one until the last row."
            )
        if self.per is None:
            _validate_scale(ages, rates)
        if self.probabilities is not None:
            rates = -np.log1p(-rates, out=np.full(len(rates), -_CLOSING_RATE), where=rates < 1)
        if ages[0] > self.age:
            raise ValueError(f"The life table starts at age {ages[0]:g}, after age={self.age:g}.")
        if isinstance(table.index, pd.RangeIndex) and ages[0] == 0 and ages[-1] < self.age:
            raise ValueError(
                f"The life table's index runs from 0 to {ages[-1]:g}, so it looks like row numbers "
                "and not ages. Index it by age, as in table.set_index('age')['qx']."
            )
        first_index = np.searchsorted(ages, self.age, "right") - 1
        return np.maximum(ages[first_index:] - self.age, 0.0), rates[first_index:]

    def _get_table(self) -> pd.Series:
        source = self.rates if self.probabilities is None else self.probabilities
        if callable(source):
            ages = np.arange(self.age, MAX_AGE, _BAND_YEARS)
            nodes = ages[:, None] + _BAND_YEARS * (0.5 + np.array([-1, 1]) / np.sqrt(12))
            return pd.Series(np.vectorize(source, otypes=[float])(nodes).mean(1), ages)
        table = pd.Series(source) if isinstance(source, Mapping | pd.Series) else pd.Series()
        ages = table.index
        if table.empty or ages.dtype.kind not in "iuf" or ages.hasnans or not ages.is_unique:
            raise ValueError(
                "A life table is a dict or Series with one value for each numeric age, such as "
                "table.set_index('age')['qx']."
            )
        return table.sort_index()
