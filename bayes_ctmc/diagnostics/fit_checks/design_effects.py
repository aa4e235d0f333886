"""Design effects of weighted counts, by which checks reduce them to effective counts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...data.survey import sum_by_group
from ..forecasts import Forecaster

# Checks reject far in the tail, where an estimate from few clusters needs Student's quantile.
_TAIL_PROBABILITY = 0.995


@dataclass(frozen=True)
class RowDesign:
    """The scaled weight and the cluster of each row of counts. A table's cell has cluster -1."""

    weights: np.ndarray
    clusters: np.ndarray
    inflation: float

    @classmethod
    def from_forecaster(cls, forecaster: Forecaster) -> RowDesign | None:
        """Return the design of the forecaster's intervals; None if they are not weighted."""
        data, table = forecaster.model.fitted_data, forecaster.table
        if not data.is_weighted:
            return None
        is_subject = table["subject"].to_numpy() >= 0
        return cls(
            np.where(is_subject, forecaster.weights, 1.0),
            np.where(is_subject, pd.factorize(table["cluster"])[0], -1),
            data.survey.compute_inflation(_TAIL_PROBABILITY) ** 2,
        )

    def select_rows(self, rows: np.ndarray) -> RowDesign:
        """Return the design of some rows."""
        return replace(self, weights=self.weights[rows], clusters=self.clusters[rows])

    def estimate_effects(
        self, observed: np.ndarray, expected: np.ndarray, groups: np.ndarray, group_count: int
    ) -> np.ndarray:
        """Return the factor by which the design multiplies each group's variance, by column.

        It is a ratio of two sums of squared residuals, so a poor fit does not inflate it. A group
        may have no event to show the weight of one, so it has at least its column's mean weight.
        """
        is_used = groups >= 0
        weights, clusters = self.weights[is_used, None], self.clusters[is_used]
        groups, residuals = groups[is_used], (observed - expected)[is_used]
        squares = np.where(clusters[:, None] >= 0, residuals**2 / weights, expected[is_used])
        reference = sum_by_group(groups, squares, group_count) + 1e-300
        independent = sum_by_group(groups, weights * squares, group_count) + 1e-300
        residuals[clusters < 0] = 0
        cluster_count = max(self.clusters.max(initial=0) + 1, 2)
        pair_indices, pairs = pd.factorize(groups * cluster_count + np.maximum(clusters, 0))
        totals = sum_by_group(pair_indices, residuals)
        clustered = sum_by_group(pairs // cluster_count, totals**2, group_count)
        clustered -= sum_by_group(groups, residuals, group_count) ** 2 / cluster_count
        clustered *= self.inflation * cluster_count / (cluster_count - 1)
        floor = independent.sum(0) / np.maximum(reference.sum(0), 1e-300)
        return np.maximum(np.maximum(independent, clustered) / reference, floor)
