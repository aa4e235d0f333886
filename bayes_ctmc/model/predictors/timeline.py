"""Division of intervals into segments with constant rates: at change points and between bands."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...data.panel import Panel
from .clocks import Clocks
from .time_dependence import AXIS, TimeDependence

MAX_SEGMENTS = 100_000_000
_ORIGIN_HINT = t"Dates count from each subject's first visit, or from {Option('origin')}."


class TimeSegments(NamedTuple):
    """For each segment: its interval, its start within that, its duration and its period."""

    interval: np.ndarray
    offset: np.ndarray
    duration: np.ndarray
    period: np.ndarray


@dataclass(frozen=True)
class Timeline:
    """How rates depend on time: `change_points` on the data's time scale, and `clocks`."""

    change_points: tuple[float, ...]
    clocks: Clocks
    time_columns: tuple[Any, ...]
    """The names of the data's time column, whether or not it is a covariate."""
    dependence: TimeDependence | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(point, Real) for point in self.change_points):
            raise InputError(
                t"change_points must be numbers; got {self.change_points}. {_ORIGIN_HINT}"
            )
        points = np.array(self.change_points, float)
        if not np.isfinite(points).all() or (np.diff(points) <= 0).any():
            raise ValueError(f"change_points must be finite and increasing; got {points.tolist()}.")

    @property
    def is_time_varying(self) -> bool:
        """Whether rates change with time."""
        return bool(self.change_points or self.clocks.columns or self.dependence)

    @property
    def is_smooth(self) -> bool:
        """Whether any rate changes continuously."""
        return self.clocks.is_smooth or self.dependence is not None

    @property
    def has_time_axis(self) -> bool:
        """Whether `dependence` is on the data's time, and not on an age."""
        return self.dependence is not None and self.dependence.age is None

    @property
    def leading_clocks(self) -> Clocks:
        """The clocks that set the steps and the limit of predictions."""
        if self.clocks.columns or self.dependence is None:
            return self.clocks
        return self.dependence.axis

    def get_axis_values(self, frame: pd.DataFrame, start: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the axis of `dependence` for rows at times `start`, and its rate of increase."""
        if self.dependence is None or self.dependence.age is None:
            return start, 1.0
        return frame[self.dependence.age].to_numpy(float), self.clocks.rates[0]

    def advance(self, frame: pd.DataFrame, start: np.ndarray, elapsed: np.ndarray) -> pd.DataFrame:
        """Return the covariates, with any AXIS, at `elapsed` after the times `start`."""
        advanced = self.clocks.advance(frame, elapsed)
        if self.dependence is None:
            return advanced
        values, rate = self.get_axis_values(frame, start)
        return advanced.assign(**{AXIS: values + rate * elapsed})

    @property
    def period_names(self) -> list[str]:
        """The name of the effect of each period after the first."""
        return [f"period[from {point:g}]" for point in self.change_points]

    def find_periods(self, times: np.ndarray) -> np.ndarray:
        """Return the period of each time. Periods are closed on the left."""
        return np.searchsorted(self.change_points, times, side="right")

    def split_intervals(
        self, start: np.ndarray, duration: np.ndarray, covariates: pd.DataFrame
    ) -> TimeSegments:
        """Split intervals that begin at these times, with these covariates."""
        owners = [np.arange(len(start))]
        offsets = [np.zeros(len(start))]
        for point in self.change_points:
            owners.append(np.flatnonzero((start < point) & (point < start + duration)))
            offsets.append(point - start[owners[-1]])
        if self.clocks.columns:
            bands = covariates[self.clocks.columns[0]].to_numpy(float) / self.clocks.band_width
            band_rate = self.clocks.rates[0] / self.clocks.band_width
            counts = np.maximum(np.ceil(bands + band_rate * duration) - np.floor(bands) - 1, 0)
            if counts.sum() > MAX_SEGMENTS:
                raise ValueError(
                    f"Bands of width {self.clocks.band_width:g} split the data into more than "
                    f"{MAX_SEGMENTS:,} segments. Check the time unit, or raise age_step."
                )
            owner = np.repeat(owners[0], counts.astype(int))
            rank = np.arange(len(owner)) - np.searchsorted(owner, owner)
            owners.append(owner)
            offsets.append((np.floor(bands[owner]) + 1 + rank - bands[owner]) / band_rate)
        interval, offset = np.concatenate(owners), np.concatenate(offsets)
        order = np.lexsort((offset, interval)) if len(interval) > len(start) else slice(None)
        interval, offset = interval[order], offset[order]
        is_last = np.diff(interval, append=-1) != 0
        length = np.where(is_last, duration[interval], np.roll(offset, -1)) - offset
        # Boundaries that coincide leave a segment whose length is a rounding error.
        is_kept = length > 1e-12 * duration[interval]
        interval, offset, length = interval[is_kept], offset[is_kept], length[is_kept]
        period = self.find_periods(start[interval] + (offset + length / 2))
        return TimeSegments(interval, offset, length, period)

    def validate_data(self, data: Panel, is_at_risk: np.ndarray) -> None:
        """Check that the change points lie within the follow-up."""
        if not self.change_points:
            return
        start, duration = data.intervals.loc[is_at_risk, ["start", "duration"]].to_numpy().T
        if np.isnan(start).any():
            raise InputError(t"Change points need each table's start time; pass {Option('start')}.")
        end = (start + duration).max()
        if not start.min() < self.change_points[0] <= self.change_points[-1] < end:
            raise InputError(
                t"change_points must lie inside the data's times, {start.min():g} to {end:g} "
                t"{data.unit}s, but are {list(self.change_points)}. {_ORIGIN_HINT}"
            )
