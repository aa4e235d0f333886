"""Division of a panel's intervals for the likelihood, and the design matrix of the parts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.panel import Panel
from .components import ModelComponents
from .likelihood.late_entry import LeadIns
from .likelihood.panel_likelihood import PanelLikelihood
from .likelihood.pieces import Pieces, compute_node_bases, get_node_positions
from .likelihood.smooth_entries import find_distinct_rows
from .likelihood.term import Segments
from .predictors.clocks import Clocks
from .predictors.design import Design, Patterns
from .predictors.time_dependence import WEIBULL

# Each scaled column must match its interpolant at these positions in a piece.
_TEST_POSITIONS = np.array([-1 + 1e-7, -0.5, -1e-7])
_LINE_TOLERANCE = 1e-8
_CUBIC_TOLERANCE = 2e-5
_MAX_BISECTIONS = 24
# Unless all columns are linear in log time, a singular piece is this share of the first segment.
_SINGULAR_SHARE = 1e-7
# A subject who enters at the initial time has a lead-in of this share of the first interval.
_MIN_LEAD_IN_SHARE = 1e-10


def create_panel_likelihood(
    components: ModelComponents, data: Panel, segments: Segments, age: str | bool | None
) -> PanelLikelihood:
    """Return the likelihood of `data`, with any late entry on time or on the column `age`."""
    observation = components.observation
    likelihood = PanelLikelihood.from_data(data, components.state_space, observation, segments)
    if observation.initial_time is None:
        return likelihood
    lead_ins = LeadIns.from_constraints(likelihood.constraints)
    clocks = components.design.timeline.clocks
    intervals = data.intervals.take(lead_ins.sources).reset_index(drop=True)
    covariates = data.covariates.take(lead_ins.sources).reset_index(drop=True)
    values, rate = (
        (covariates[age], clocks.rates[0]) if isinstance(age, str) else (intervals["start"], 1.0)
    )
    delays = np.where(lead_ins.is_lead_in, (values - observation.initial_time) / rate, 0)
    if not (delays >= 0).all():
        index = int((delays >= 0).argmin())
        raise ValueError(
            f"initial_time={observation.initial_time:g} must not be after a first visit, but one "
            f"is at {values[index]:g} ({data.describe_interval(int(lead_ins.sources[index]))})."
        )
    durations = np.maximum(delays, _MIN_LEAD_IN_SHARE * intervals["duration"])
    intervals["duration"] = np.where(lead_ins.is_lead_in, durations, intervals["duration"])
    intervals["start"] -= delays
    covariates = replace(clocks, is_smooth=True).advance(covariates, -delays)
    # Subtraction could round the start of a Weibull rate's axis to just below zero.
    frame, column = (covariates, age) if isinstance(age, str) else (intervals, "start")
    frame.loc[lead_ins.is_lead_in, column] = observation.initial_time
    expanded = replace(data, intervals=intervals, covariates=covariates)
    return replace(likelihood, late_entry_segments=create_segments(components, expanded))


def create_segments(
    components: ModelComponents,
    data: Panel,
    patterns: Patterns | None = None,
    blocks: list[np.ndarray] | None = None,
) -> Segments:
    """Return the segments of `data`. Its `patterns` and their formulas' `blocks` may be known."""
    design = components.design
    if design.timeline.is_smooth:
        return _create_smooth_segments(components, data)
    patterns = patterns or Patterns.from_data(data, design.timeline)
    if blocks is None:
        matrix = design.evaluate(patterns.covariates, patterns.periods)
    else:
        matrix = design.create_matrix(blocks, patterns.periods)
    groups = _find_group_indices(components, patterns.covariates)
    segments = patterns.segments
    return Segments(segments.interval, segments.duration, patterns.pattern, matrix, groups)


def _find_group_indices(components: ModelComponents, covariates: pd.DataFrame) -> np.ndarray:
    if components.design.pooling is None:
        return np.zeros(len(covariates), int)
    return pd.Index(components.groups).get_indexer(covariates[components.design.pooling])


def _create_smooth_segments(components: ModelComponents, data: Panel) -> Segments:
    mesh = _Mesh(components.design, data)
    pieces, node_rows = mesh.create_pieces()
    intervals = np.arange(len(data.intervals))
    owners = np.repeat(pieces.interval, node_rows.shape[1])
    rows = node_rows.reshape(len(owners), -1)
    starts = np.searchsorted(owners, intervals)
    if components.extensions and components.extensions.sojourns:
        # The first phase's probabilities depend on the rates at the visit itself.
        starts = len(owners) + intervals
        rows = np.vstack([rows, mesh.evaluate(intervals, 1e-9 * mesh.durations[:, None])[:, 0]])
        owners = np.r_[owners, intervals]
    groups = _find_group_indices(components, data.covariates)[owners]
    codes, first = find_distinct_rows(groups, *rows.T[1:])
    nodes = codes[: math.prod(node_rows.shape[:2])].reshape(node_rows.shape[:2])
    pieces = pieces._replace(nodes=nodes)
    return Segments(intervals, mesh.durations, codes[starts], rows[first], groups[first], pieces)


@dataclass(frozen=True)
class _Mesh:
    """Finds pieces over which each column of the design is a line or, failing that, a cubic."""

    design: Design
    data: Panel

    @cached_property
    def starts(self) -> np.ndarray:
        return self.data.intervals["start"].to_numpy(float)

    @cached_property
    def durations(self) -> np.ndarray:
        return self.data.intervals["duration"].to_numpy(float)

    def evaluate(self, intervals: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """Return the design rows for a row of `elapsed` times in each of `intervals`."""
        timeline, owners = self.design.timeline, np.repeat(intervals, elapsed.shape[1])
        frame = self.data.covariates.take(owners).reset_index(drop=True)
        frame = timeline.advance(frame, self.starts[owners], elapsed.ravel())
        rows = self.design.evaluate(
            frame, timeline.find_periods(self.starts[owners] + elapsed.ravel())
        )
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows[:, 1:]))[0]
            raise ValueError(
                f"{self.design.column_names[column][0]!r} is not finite where "
                f"{self.data.describe_interval(int(owners[row]))}. Correct the value or the "
                "formula."
            )
        return rows.reshape(*elapsed.shape, -1)

    def create_pieces(self) -> tuple[Pieces, np.ndarray]:
        """Return the pieces, without their patterns, and the design row at each node."""
        pending = self._cut_intervals(1.0)
        rows, errors = self._interpolate(pending, 2)
        if errors.max() < _LINE_TOLERANCE:
            return pending, rows
        pending = self._cut_intervals(_SINGULAR_SHARE)
        accepted, accepted_rows = [], []
        for level in range(_MAX_BISECTIONS + 1):
            rows, errors = self._interpolate(pending, 4)
            # An error matters less in a short piece, so bisection also ends at a discontinuity.
            shares = np.minimum(10 * pending.duration / self.durations[pending.interval], 1)
            is_done = (errors * shares < _CUBIC_TOLERANCE) | pending.is_singular
            is_done |= level == _MAX_BISECTIONS
            accepted.append(pending.take(is_done))
            accepted_rows.append(rows[is_done])
            if is_done.all():
                break
            pending = _bisect_pieces(pending.take(~is_done))
        pieces = Pieces(*map(np.concatenate, zip(*accepted, strict=True)))
        order = np.lexsort((pieces.offset, pieces.interval))
        return pieces.take(order), np.concatenate(accepted_rows)[order]

    def _interpolate(self, pieces: Pieces, node_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the design rows at the nodes, and each piece's largest interpolation error."""
        positions = np.r_[get_node_positions(node_count), _TEST_POSITIONS]
        rows = self.evaluate(pieces.interval, pieces.compute_elapsed(positions))
        weights = (
            np.vander(_TEST_POSITIONS, 4, increasing=True) @ compute_node_bases(node_count)[0].T
        )
        errors = weights @ rows[:, :node_count] - rows[:, node_count:]
        return rows[:, :node_count], abs(errors).max((1, 2))

    def _cut_intervals(self, singular_share: float) -> Pieces:
        """Cut at change points, bands and knots, and at `singular_share` of a piece from zero."""
        timeline, dependence = self.design.timeline, self.design.timeline.dependence
        banded = replace(timeline, clocks=Clocks()) if timeline.clocks.is_smooth else timeline
        segments = banded.split_intervals(self.starts, self.durations, self.data.covariates)
        interval, offset = segments.interval, segments.offset
        values, rate = timeline.get_axis_values(self.data.covariates, self.starts)
        if dependence:
            delays = (dependence.knots - values[:, None]) / rate
            is_inside = abs(delays / self.durations[:, None] - 0.5) < 0.5 - 1e-9
            interval, offset = (
                np.r_[interval, np.nonzero(is_inside)[0]],
                np.r_[offset, delays[is_inside]],
            )
        interval, offset, duration = self._sort_cuts(interval, offset)
        zeros = np.zeros(len(interval))
        if not dependence or WEIBULL not in dependence.families:
            return Pieces(
                interval, offset, duration, zeros, zeros > 0, np.zeros((len(zeros), 0), int)
            )
        is_singular = (values[interval] == 0) & (offset == 0)
        if singular_share < 1:
            interval, offset, duration = self._sort_cuts(
                np.r_[interval, interval[is_singular]],
                np.r_[offset, singular_share * duration[is_singular]],
            )
            is_singular = (values[interval] == 0) & (offset == 0)
        offset = np.where(is_singular, duration / math.e, offset)
        duration = np.where(is_singular, duration - offset, duration)
        growth = np.log1p(duration / (values[interval] / rate + offset))
        return Pieces(
            interval, offset, duration, growth, is_singular, np.zeros((len(growth), 0), int)
        )

    def _sort_cuts(
        self, interval: np.ndarray, offset: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the interval, offset and duration of the pieces that start at these cuts."""
        order = np.lexsort((offset, interval))
        interval, offset = interval[order], offset[order]
        is_last = np.diff(interval, append=-1) != 0
        duration = np.where(is_last, self.durations[interval], np.roll(offset, -1)) - offset
        is_kept = duration > 1e-12 * offset
        return interval[is_kept], offset[is_kept], duration[is_kept]


def _bisect_pieces(pieces: Pieces) -> Pieces:
    """Return the halves of each piece, by position."""
    first = pieces._replace(offset=np.zeros(len(pieces.offset))).compute_elapsed(np.array([-0.5]))[
        :, 0
    ]
    halves = pieces.take(np.repeat(np.arange(len(first)), 2))
    return halves._replace(
        offset=np.c_[pieces.offset, pieces.offset + first].ravel(),
        duration=np.c_[first, pieces.duration - first].ravel(),
        growth=halves.growth / 2,
    )
