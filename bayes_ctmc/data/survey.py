"""Sampling designs: weights, clusters and strata, and the variance of a weighted total."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri, stdtrit

SURVEY_COLUMNS = {"survey_weight": "float64", "cluster": "int64", "stratum": "int64"}
# The cluster effect is averaged over at most this many of the most frequent transitions.
_MAX_TRANSITIONS = 30
_WEIGHT_BITS = 34


def sum_by_group(groups: np.ndarray, values: np.ndarray, group_count: int = 0) -> np.ndarray:
    """Return the sum of the rows of `values` for each index in `groups`."""
    indices = np.arange(len(groups))
    shape = (max(groups.max(initial=-1) + 1, group_count), len(groups))
    return sparse.csr_array((np.ones(len(groups)), (groups, indices)), shape) @ values


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """A design, with an entry for each unit: a subject, or a cell of a count table.

    Data without survey columns are a simple random sample of subjects, each of weight one.
    """

    starts: np.ndarray
    """The index of each unit's first interval."""
    is_subject: np.ndarray
    raw_weights: np.ndarray
    """The weight as given. For a cell it is the count, or the effective count."""
    clusters: np.ndarray
    """For each subject, a consecutive index. Clusters are nested in strata."""
    strata: np.ndarray
    """For each cluster, a consecutive index."""
    intervals: pd.DataFrame

    @classmethod
    def from_intervals(cls, intervals: pd.DataFrame, is_first: np.ndarray) -> SurveyDesign:
        """Read the design from a panel's intervals."""
        units = complete_survey_columns(intervals[is_first])
        is_subject = units["subject"].to_numpy() >= 0
        clusters = pd.factorize(units["cluster"][is_subject])[0]
        first_members = np.unique(clusters, return_index=True)[1]
        strata = pd.factorize(units["stratum"].to_numpy()[is_subject][first_members])[0]
        weights = (units["weight"] * units["survey_weight"]).to_numpy()
        return cls(np.flatnonzero(is_first), is_subject, weights, clusters, strata, intervals)

    @property
    def has_clusters(self) -> bool:
        """Whether any cluster holds several subjects."""
        return len(self.strata) < len(self.clusters)

    @property
    def degrees_of_freedom(self) -> float:
        """The number of clusters less that of strata; infinite without clusters."""
        if not self.has_clusters:
            return np.inf
        return float(max(len(self.strata) - self.strata.max() - 1, 1))

    def format_summary(self) -> str:
        """Return a line that describes the design."""
        parts = [f"effective sample size {self.weights.sum():,.0f}"]
        if self.has_clusters:
            parts.append(f"{len(self.strata):,} clusters")
        if self.strata.any():
            parts.append(f"{self.strata.max() + 1:,} strata")
        return f"Weighted: {', '.join(parts)}"

    def compute_inflation(self, probability: float = 0.95) -> float:
        """Return the ratio of Student's quantile to the normal's, for a central interval."""
        upper = (1 + probability) / 2
        if not self.has_clusters:
            return 1.0
        return float(stdtrit(self.degrees_of_freedom, upper) / ndtri(upper))

    @cached_property
    def scale(self) -> float:
        """The factor that makes the subjects' weights sum to their effective sample size.

        That is Kish's, divided by the cluster effect. It depends on the data alone, so every model
        of the same data has the same scale.
        """
        if not self.is_subject.any():
            return 1.0
        return float(self.weights[self.is_subject].max() / self.raw_weights[self.is_subject].max())

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights after `scale`, which do not depend on the scale of `raw_weights`."""
        weights = self.raw_weights.copy()
        if self.is_subject.any():
            mantissas, exponents = np.frexp(
                weights[self.is_subject] / weights[self.is_subject].max()
            )
            # Rounding makes rescaled weights equal in every bit, so that a seed gives equal draws.
            relative = np.ldexp(
                np.round(np.ldexp(mantissas, _WEIGHT_BITS)), exponents - _WEIGHT_BITS
            )
            design_effect = self._estimate_cluster_effect(relative)
            weights[self.is_subject] = (
                relative * relative.sum() / (relative @ relative) / design_effect
            )
        return weights

    @cached_property
    def interval_units(self) -> np.ndarray:
        """The unit of each interval."""
        lengths = np.diff(self.starts, append=len(self.intervals))
        return np.repeat(np.arange(len(self.starts)), lengths)

    def compute_variance_factor(self, scores: np.ndarray) -> np.ndarray:
        """Return F such that F'F is the variance of ``weights @ scores``, a sum over units.

        Clusters are taken as drawn with replacement within strata.
        """
        cell_rows = np.sqrt(self.weights[~self.is_subject, None]) * scores[~self.is_subject]
        if not self.is_subject.any():
            return cell_rows
        weighted = (self.weights[:, None] * scores)[self.is_subject]
        return np.vstack([self._center_cluster_totals(weighted), cell_rows])

    def _center_cluster_totals(self, values: np.ndarray) -> np.ndarray:
        """A stratum's only cluster is centred at the mean of all clusters."""
        totals = sum_by_group(self.clusters, values)
        sizes = np.bincount(self.strata)[self.strata, None]
        if not self.has_clusters and not self.strata.any():
            return totals - totals.mean(0)
        means = sum_by_group(self.strata, totals)[self.strata] / sizes
        deviations = totals - np.where(sizes > 1, means, totals.mean(0))
        return deviations * np.sqrt(sizes / np.maximum(sizes - 1, 1))

    def _estimate_cluster_effect(self, weights: np.ndarray) -> float:
        """Return the mean factor, at least 1, by which clusters raise a transition's variance."""
        if not self.has_clusters:
            return 1.0
        rows = self.intervals[self.intervals["subject"] >= 0]
        changes = rows.loc[rows["origin"] != rows["destination"], ["origin", "destination"]]
        subjects = rows["subject"].to_numpy()
        ratios = []
        frequencies = []
        for origin, destination in changes.value_counts().index[:_MAX_TRANSITIONS]:
            is_at_risk = rows["origin"] == origin
            trials = weights * np.bincount(subjects, is_at_risk)
            is_event = is_at_risk & (rows["destination"] == destination)
            events = weights * np.bincount(subjects, is_event)
            residuals = events - trials * (events.sum() / trials.sum())
            if residuals.any():
                totals = self._center_cluster_totals(residuals[:, None])
                ratios.append((totals**2).sum() / (residuals @ residuals))
                frequencies.append(is_event.sum())
        return max(float(np.average(ratios, weights=frequencies)), 1.0) if ratios else 1.0


def complete_survey_columns(intervals: pd.DataFrame) -> pd.DataFrame:
    """Return the intervals with any absent survey column set as for a simple random sample."""
    defaults = {"survey_weight": 1.0, "cluster": intervals["subject"], "stratum": 0}
    return intervals.assign(**{name: x for name, x in defaults.items() if name not in intervals})
