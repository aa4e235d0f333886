"""Detection of covariates, such as age, that increase in step with time."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.units import DAYS_PER_UNIT, get_unit_ratio
from ...data.panel import Panel

MAX_AGE = 120.0
# By default, a clock's range holds at least this many bands, and predictions at most this many.
MIN_BAND_COUNT = 16
MAX_BAND_COUNT = 256
# The share of intervals over which a covariate must follow time. The rest may be typing errors.
_MIN_AGREEMENT = 0.9


@dataclass(frozen=True)
class Clocks:
    """The covariates that advance: continuously, or from one band of the first to the next."""

    columns: tuple[str, ...] = ()
    rates: tuple[float, ...] = ()
    """The increase in each column per unit of the data's time."""
    band_width: float = 1.0
    max_value: float = MAX_AGE
    """By default, predictions stop advancing at this value of the first column."""
    is_smooth: bool = False
    """Whether they advance continuously. `band_width` is then only a typical step."""

    @classmethod
    def from_data(
        cls,
        data: Panel,
        candidates: Collection[str],
        is_at_risk: np.ndarray,
        age: str | bool | None,
        age_step: float | None,
    ) -> Clocks:
        """Find the clocks among `candidates`; `age` and `age_step` are the model's options."""
        if age is False:
            return cls()
        rates = {}
        if isinstance(age, str):
            rates[age] = _validate_age(data, age, candidates, is_at_risk)
        for name in data.covariates:
            if (
                name in candidates
                and name not in rates
                and (rate := _find_rate(data, name, is_at_risk))
            ):
                rates[name] = rate
        if not rates:
            return cls()
        annual_rate = _get_annual_rate(data)
        first = age if age in rates else max(rates, key=lambda name: rates[name] == annual_rate)
        rates = {first: rates[first]} | rates
        start = data.covariates[first].to_numpy(float)[is_at_risk]
        end = start + rates[first] * data.intervals["duration"].to_numpy()[is_at_risk]
        return cls.from_range(data, rates, start.min(), end.max(), first == age, age_step)

    @classmethod
    def from_range(
        cls,
        data: Panel,
        rates: dict[str, float],
        lower: float,
        upper: float,
        is_age: bool = False,
        age_step: float | None = None,
    ) -> Clocks:
        """Return the clocks with these `rates`, of which the first spans `lower` to `upper`."""
        width = 2.0 ** math.floor(math.log2((upper - lower) / MIN_BAND_COUNT))
        is_in_years = next(iter(rates.values())) == _get_annual_rate(data)
        if is_age or (is_in_years and width > 1):
            width = 1.0
        width = age_step or width
        max_value = max(lower + MAX_BAND_COUNT * width, upper)
        if is_age or (is_in_years and upper <= MAX_AGE <= max_value):
            max_value = MAX_AGE
        return cls(
            tuple(rates), tuple(rates.values()), float(width), float(max_value), age_step is None
        )

    @property
    def band_duration(self) -> float:
        """The time in which the first column crosses a band."""
        return self.band_width / self.rates[0]

    def get_band_midpoint(self, value: np.ndarray) -> np.ndarray:
        """Return the midpoint of the band that holds each value of the first column."""
        return (np.floor(value / self.band_width) + 0.5) * self.band_width

    def advance(self, frame: pd.DataFrame, elapsed: np.ndarray) -> pd.DataFrame:
        """Return `frame` after `elapsed`; with bands, at the midpoints of those that it reaches."""
        if not self.columns:
            return frame
        if self.is_smooth:
            pairs = zip(self.columns, self.rates, strict=True)
            return frame.assign(
                **{x: frame[x].to_numpy(float) + rate * elapsed for x, rate in pairs}
            )
        start = frame[self.columns[0]].to_numpy(float)
        midpoint = self.get_band_midpoint(start + self.rates[0] * elapsed)
        values = {self.columns[0]: midpoint}
        for name, rate in zip(self.columns[1:], self.rates[1:], strict=True):
            values[name] = frame[name].to_numpy(float) + (midpoint - start) * rate / self.rates[0]
        return frame.assign(**values)


def _get_annual_rate(data: Panel) -> float | None:
    return get_unit_ratio(data.unit, "year") if data.unit in DAYS_PER_UNIT else None


def _validate_age(
    data: Panel, age: str, candidates: Collection[str], is_at_risk: np.ndarray
) -> float:
    if age not in candidates or not pd.api.types.is_numeric_dtype(data.covariates[age]):
        raise InputError(
            t"{Option('age', age)} must name a column of ages in years that is in a formula, "
            t"or is for time_dependence. With dates of birth, give the reader "
            t"{Option('origin')}; its time column is then the age."
        )
    rate = get_unit_ratio(data.unit, "year")
    start, end = data.covariates[age].to_numpy(float), data.get_end_values(age)
    duration = data.intervals["duration"].to_numpy()
    # A last visit's value is never used, and a value after absorption has been replaced.
    is_used = np.roll(is_at_risk, -1) & ~data.is_last_interval
    invalid = np.flatnonzero(is_used & (abs(end - start - rate * duration) > 1.01))
    if len(invalid):
        k = int(invalid[0])
        raise ValueError(
            f"{age!r} must be the age in years at each visit, but it goes from {start[k]:g} "
            f"to {end[k]:g} in {duration[k]:g} {data.unit}s ({data.describe_interval(k)}). "
            "If it is the age at entry, add the time since entry to it."
        )
    return rate


def _find_rate(data: Panel, name: str, is_at_risk: np.ndarray) -> float | None:
    """Return the rate at which a covariate increases with time, or None if it does not."""
    if name in data.time_columns:
        return 1.0
    if data.covariates[name].dtype.kind not in "iuf":
        return None
    start, end = data.covariates[name].to_numpy(float), data.get_end_values(name)
    duration = data.intervals["duration"].to_numpy()
    is_known = np.isfinite(end) & is_at_risk & (np.roll(is_at_risk, -1) | data.is_last_interval)
    increase = (end - start)[is_known]
    if not (increase > 0).any() or (increase < 0).mean() > 1 - _MIN_AGREEMENT:
        return None
    # Changes since the first visit: rounding errors do not accumulate, but random increments do.
    first = np.maximum.accumulate(np.where(data.is_first_interval, np.arange(len(start)), 0))
    total_duration = np.cumsum(duration)
    elapsed = (total_duration - (total_duration - duration)[first])[is_known]
    change = (end - start[first])[is_known]
    is_multiple = (np.allclose(change, change.round(digits), 0, 1e-5) for digits in range(3))
    resolution = next((10.0**-k for k, matches in enumerate(is_multiple) if matches), 0.0)
    empirical_rate = float(np.median(change / elapsed))
    for rate in (_get_annual_rate(data), 1.0, empirical_rate):
        if not rate or len(np.unique(np.r_[start, end[is_known]])) < 3:
            continue
        expected = rate * elapsed
        # A count also stays within one unit of some line, so only known rates allow for rounding.
        rounding = 0.999 * resolution if rate != empirical_rate else 0.0
        agrees = abs(change - expected) <= np.maximum(rounding, 0.05 * expected)
        if (
            agrees.mean() >= _MIN_AGREEMENT
            and abs(change[agrees].sum() / expected[agrees].sum() - 1) < 0.25
        ):
            return rate
    return None
