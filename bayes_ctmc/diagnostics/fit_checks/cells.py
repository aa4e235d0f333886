"""Observed and expected counts, their sums by group, and the deviance test between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from .design_effects import RowDesign

_REPLICATE_COUNT = 1000


class Outcome(NamedTuple):
    """The result of one test, with a description of the cell that fits worst."""

    p_value: float
    detail: str


@dataclass(frozen=True)
class Cells:
    """Counts with shape (rows, columns). A row is an interval or a group of intervals."""

    observed: np.ndarray
    expected: np.ndarray
    column_labels: Sequence[str]
    is_multinomial: bool
    """Whether each row's total is fixed. Otherwise the counts are Poisson."""
    row_labels: Sequence[str] = ()
    design: RowDesign | None = None
    """With survey weights, the design of rows that are not yet grouped."""
    design_effects: np.ndarray | float = 1.0
    """For grouped rows, the divisors that turn weighted counts into effective ones."""

    def estimate_design_effects(self, groups: np.ndarray, group_count: int) -> np.ndarray | float:
        """Return the `design_effects` of the sums by group; an index of -1 omits the row."""
        if self.design is None:
            return 1.0
        return self.design.estimate_effects(self.observed, self.expected, groups, group_count)

    def sum_by_group(self, labels: np.ndarray) -> Cells:
        """Sum the rows that have the same label, and omit those whose label is None."""
        groups, names = pd.factorize(labels)
        matrix = create_summing_matrix(groups, len(names))
        return replace(
            self,
            observed=matrix @ self.observed,
            expected=matrix @ self.expected,
            row_labels=list(names),
            design=None,
            design_effects=self.estimate_design_effects(groups, len(names)),
        )

    def split_columns(self, is_selected: np.ndarray, labels: Sequence[str]) -> Cells:
        """Return two columns: the sum of the cells in `is_selected`, and the sum of the others."""
        observed, expected = (
            np.c_[(counts * is_selected).sum(1), (counts * ~is_selected).sum(1)]
            for counts in (self.observed, self.expected)
        )
        return replace(self, observed=observed, expected=expected, column_labels=labels)

    def compute_deviances(self, counts: np.ndarray) -> np.ndarray:
        """Return each cell's contribution to the deviance of `counts` from `expected`."""
        return 2 * special.kl_div(counts, np.maximum(self.expected, 1e-100)) / self.design_effects

    def simulate_deviances(self, rng: np.random.Generator) -> np.ndarray:
        """Return the total deviance of each of `_REPLICATE_COUNT` replicates."""
        totals = np.zeros(_REPLICATE_COUNT)
        for row in (self.expected / self.design_effects)[self.expected.sum(1) > 0]:
            means = row[row > 1e-100]
            if self.is_multinomial and len(means):
                size = round(means.sum()) or 1
                counts = rng.multinomial(size, means / means.sum(), len(totals))
                means = means * size / means.sum()
            else:
                counts = rng.poisson(means, (len(totals), len(means)))
            totals += 2 * special.kl_div(counts, means).sum(1)
        return totals

    def find_worst_cell(self) -> tuple[float, str]:
        """Return the largest deviance of a cell, and the cell's description."""
        deviances = self.compute_deviances(self.observed)
        row, column = divmod(int(deviances.argmax()), deviances.shape[1])
        return deviances[row, column], (
            f"{self.row_labels[row]}, {self.column_labels[column]}: "
            f"{self.observed[row, column]:,.0f} observed, "
            f"{self.expected[row, column]:,.1f} expected"
        )


def create_summing_matrix(
    groups: np.ndarray, group_count: int, weights: np.ndarray | float = 1.0
) -> sparse.csr_array:
    """Return the matrix that sums weighted rows by group. A group index of -1 omits the row."""
    rows = np.flatnonzero(groups >= 0)
    values = np.broadcast_to(weights, groups.shape)[rows]
    return sparse.csr_array((values, (groups[rows], rows)), (group_count, len(groups)))


def run_deviance_test(tables: Sequence[Cells], rng: np.random.Generator) -> Outcome | None:
    """Test the total deviance of independent `tables`; return None if they are empty.

    The p-value is the largest of the Monte Carlo tail, the tail of a gamma distribution with the
    replicates' moments, and the chi-squared tail on one degree of freedom. The last two resolve
    p-values below 1 / `_REPLICATE_COUNT`.
    """
    tables = [table for table in tables if table.expected.sum() > 1e-9]
    if not tables:
        return None
    deviance = sum(table.compute_deviances(table.observed).sum() for table in tables)
    replicates = np.sum([table.simulate_deviances(rng) for table in tables], axis=0)
    tails = [np.mean(replicates >= deviance - 1e-9), stats.chi2.sf(deviance, 1)]
    if replicates.var() > 1e-12:
        scale = replicates.var() / replicates.mean()
        tails.append(stats.gamma.sf(deviance, replicates.mean() / scale, scale=scale))
    _, detail = max(table.find_worst_cell() for table in tables)
    return Outcome(float(max(tails)), detail)


def combine_outcomes(outcomes: Sequence[Outcome | None]) -> Outcome | None:
    """Return the outcome with the smallest p-value, with the Bonferroni adjustment."""
    tested = [outcome for outcome in outcomes if outcome is not None]
    if not tested:
        return None
    worst = min(tested)
    return Outcome(min(worst.p_value * len(tested), 1.0), worst.detail)
