"""The design matrix: formula and period columns, centred and scaled, for each covariate pattern."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...data.panel import Panel
from .formulas import FittedFormula
from .timeline import Timeline, TimeSegments

PERIOD_TERM = "period"


class Patterns(NamedTuple):
    """The segments of a panel's intervals, and their distinct covariates and periods."""

    segments: TimeSegments
    pattern: np.ndarray
    """For each segment, its row of `covariates`."""
    covariates: pd.DataFrame
    first_segment: np.ndarray
    """For each pattern, the first segment that has it."""

    @classmethod
    def from_data(cls, data: Panel, timeline: Timeline) -> Patterns:
        """Split the intervals, and find the patterns in order of first appearance."""
        start, duration = (data.intervals[name].to_numpy() for name in ("start", "duration"))
        segments = timeline.split_intervals(start, duration, data.covariates)
        frame = data.covariates.take(segments.interval).reset_index(drop=True)
        frame = timeline.clocks.advance(frame, segments.offset + segments.duration / 2)
        pattern = pd.factorize(segments.period)[0]
        for _, column in frame.items():
            codes, levels = pd.factorize(column)
            pattern = pd.factorize(pattern * len(levels) + codes)[0]
        first = np.flatnonzero(pattern > np.r_[-1, np.maximum.accumulate(pattern)[:-1]])
        return cls(segments, pattern, frame.take(first).reset_index(drop=True), first)

    @property
    def periods(self) -> np.ndarray:
        """The period of each pattern."""
        return self.segments.period[self.first_segment]

    def compute_weights(self, data: Panel, counts: np.ndarray) -> np.ndarray:
        """Return each pattern's share of the intervals, which have these counts."""
        interval = self.segments.interval
        fraction = self.segments.duration / data.intervals["duration"].to_numpy()[interval]
        weights = np.bincount(self.pattern, counts[interval] * fraction)
        return weights / weights.sum()


@dataclass(frozen=True)
class Design:
    """The columns of every formula, of each period after the first, and of time dependence."""

    formulas: tuple[FittedFormula, ...]
    timeline: Timeline
    pooling: str | None
    column_names: tuple[tuple[str, str], ...]
    """The name of each column, and that of its term."""
    means: np.ndarray
    scaling: np.ndarray
    """The design matrix is an intercept and ``(columns - means) @ scaling``."""
    is_contrast: np.ndarray
    """Whether each column compares periods or levels, and so is not per standard deviation."""
    contrast_means: np.ndarray | None = None
    """The default prior mean of each original column's coefficient; None if all are zero."""

    @classmethod
    def fit(
        cls,
        formulas: Sequence[FittedFormula],
        timeline: Timeline,
        pooling: str | None,
        blocks: Sequence[np.ndarray],
        scale_columns: Callable[[FittedFormula, np.ndarray], tuple[np.ndarray, np.ndarray]],
        weights: np.ndarray,
    ) -> Design:
        """Centre and scale `blocks`, which holds each formula's columns for weighted patterns."""
        names = [name for formula in formulas for name in formula.column_names]
        names += [(name, PERIOD_TERM) for name in timeline.period_names]
        first_time_column = len(names)
        names += timeline.dependence.column_names if timeline.dependence else []
        means, scaling = np.zeros(len(names)), np.eye(len(names))
        is_contrast = np.ones(len(names), bool)
        start = 0
        for formula, block in zip(formulas, blocks, strict=True):
            columns = slice(start, start + block.shape[1])
            means[columns] = weights @ block
            scaling[columns, columns], is_contrast[columns] = scale_columns(formula, block)
            start = columns.stop
        if dependence := timeline.dependence:
            indices = first_time_column + np.arange(len(dependence.means))
            means[indices] = dependence.means
            scaling[indices, indices] = 1 / dependence.scales
            is_contrast[first_time_column:] = False
        return cls(tuple(formulas), timeline, pooling, tuple(names), means, scaling, is_contrast)

    def create_matrix(self, blocks: Sequence[np.ndarray], periods: np.ndarray) -> np.ndarray:
        """Return the design matrix, from each row's period and the other columns in `blocks`."""
        indicators = periods[:, None] == np.arange(1, len(self.timeline.change_points) + 1)
        count = len(self.formulas)
        columns = np.hstack([*blocks[:count], indicators.astype(float), *blocks[count:]])
        return np.hstack([np.ones((len(periods), 1)), (columns - self.means) @ self.scaling])

    def evaluate(self, covariates: pd.DataFrame, periods: np.ndarray) -> np.ndarray:
        """Return the design matrix for new covariates, as `Timeline.advance` gives them."""
        blocks = [formula.evaluate(covariates) for formula in self.formulas]
        if self.timeline.dependence:
            blocks.append(self.timeline.dependence.evaluate(covariates))
        return self.create_matrix(blocks, periods)

    @property
    def term_scaling(self) -> np.ndarray:
        """The blocks of `scaling` that map each term's effects to its own coefficients."""
        terms = np.array([term for _, term in self.column_names])
        return self.scaling * (terms[:, None] == terms)

    @property
    def column_units(self) -> np.ndarray:
        """The change in each original column over which its own term's prior has unit scale."""
        return 1 / np.linalg.norm(self.term_scaling, axis=1)

    @property
    def factors(self) -> set[str]:
        """The columns that a formula treats as categorical whatever their dtype."""
        return set().union(*(formula.parsed.categorical_columns for formula in self.formulas))
