"""Polynomial interpolation of a smooth function over many people, from a few of them.

Each degree adds the people at whom the new polynomials are least well represented, so the nodes
are nested. The function's values at those people measure the previous degree's error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from ..model.model import Model

# The bound on the estimated error of the previous degree's mean, relative to that mean. The
# estimate ignores cancellation between people, and is about 100 times the final error.
TOLERANCE = 1e-4
# An entry below this share of the largest has the absolute tolerance of an entry of that size.
_SMALL_SHARE = 0.1
_RANK_TOLERANCE = 1e-7
_MIN_DEGREE = 3
_MIN_PEOPLE = 100
# Larger populations are interpolated in blocks, which bounds the size of the basis.
_MAX_PEOPLE = 10_000
_MAX_CANDIDATES = 1000
_MAX_STORED_NUMBERS = 50_000_000


class Interpolant(NamedTuple):
    """The function at every person is about ``basis @ values + constant``."""

    basis: np.ndarray
    values: np.ndarray
    """By node, and then the function's own axes."""
    constant: np.ndarray
    """The entries that are the same infinity for everyone, such as time in death; else zero."""

    def compute_total(self, shares: np.ndarray) -> np.ndarray:
        """Return the sum of each person's values times their share."""
        return np.tensordot(shares @ self.basis, self.values, 1) + self.constant


def interpolate_population(
    model: Model,
    profiles: pd.DataFrame,
    start_times: np.ndarray,
    shares: np.ndarray,
    evaluate: Callable[[np.ndarray], np.ndarray],
) -> tuple[list[tuple[np.ndarray, Interpolant]], np.ndarray]:
    """Return blocks of people with their interpolants, and the people who have none.

    `evaluate` takes indices of people, and returns the function along a first axis.
    """
    indices = np.arange(len(shares))
    has_kinks = model.components.design.timeline.change_points and np.ptp(start_times)
    if len(indices) < _MIN_PEOPLE or has_kinks:
        return [], indices
    interpolants = []
    remaining = [indices[:0]]
    for block in np.array_split(indices, -(-len(indices) // _MAX_PEOPLE)):
        features = _compute_features(model, profiles.take(block), start_times[block])
        if interpolant := _interpolate_block(block, features, shares[block], evaluate):
            interpolants.append((block, interpolant))
        else:
            remaining.append(block)
    return interpolants, np.concatenate(remaining)


def _compute_features(model: Model, profiles: pd.DataFrame, start_times: np.ndarray) -> np.ndarray:
    """Return independent columns in which each person's log rates are smooth at every time.

    They span the clocks, the groups, and the design at three common values of the clocks.
    """
    design = model.components.design
    clocks = profiles[list(design.timeline.clocks.columns)].astype(float)
    columns = [clocks.to_numpy(), start_times[:, None]]
    if model.pooling is not None:
        columns.append(pd.get_dummies(profiles[model.pooling]).to_numpy(float))
    periods = np.zeros(len(profiles), int)
    for level in (0, 0.5, 1):
        common = profiles.assign(**{name: x.quantile(level) for name, x in clocks.items()})
        times = np.full(len(profiles), np.quantile(start_times, level))
        columns.append(design.evaluate(design.timeline.advance(common, times, 0 * times), periods))
    features = np.hstack(columns)
    features = features[:, np.ptp(features, axis=0) > 1e-12 * abs(features).max(0)]
    features = (2 * features - features.min(0) - features.max(0)) / np.ptp(features, axis=0)
    return features[:, _select_nodes(features.T)[0]]


def _interpolate_block(
    block: np.ndarray,
    features: np.ndarray,
    shares: np.ndarray,
    evaluate: Callable[[np.ndarray], np.ndarray],
) -> Interpolant | None:
    """Return an interpolant with an accurate weighted mean; None if that takes too many nodes."""
    nodes = np.array([(features**2).sum(1).argmin()])
    basis = newest = np.ones((len(features), 1))
    values = evaluate(block[nodes])
    constant = np.where(np.isfinite(values[0]), 0, values[0])
    values = np.where(constant == 0, values, 0)
    max_node_count = min(len(features) // 2, _MAX_STORED_NUMBERS // values.size)
    for degree in range(1, len(features)):
        if newest.shape[1] * features.shape[1] > _MAX_CANDIDATES:
            break
        candidates = (newest[:, :, None] * features[:, None]).reshape(len(features), -1)
        added, newest = _select_nodes(candidates - basis @ candidates[nodes])
        if not 0 < len(added) <= max_node_count - len(nodes):
            break
        added_values = evaluate(block[added])
        if (np.where(np.isfinite(added_values), 0, added_values) != constant).any():
            break
        added_values = np.where(constant == 0, added_values, 0)
        surpluses = added_values - np.tensordot(basis[added], values, 1)
        error = np.tensordot(abs(shares) @ abs(newest), abs(surpluses), 1)
        basis = np.hstack([basis - newest @ basis[added], newest])
        nodes = np.r_[nodes, added]
        values = np.concatenate([values, added_values])
        totals = abs(np.tensordot(shares @ basis, values, 1))
        is_accurate = error <= TOLERANCE * np.maximum(totals, _SMALL_SHARE * totals.max())
        if degree >= _MIN_DEGREE and is_accurate.all():
            return Interpolant(basis, values, constant)
    return None


def _select_nodes(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows that span `residuals`, and a basis of its columns that is the identity there."""
    triangle, order = linalg.qr(residuals.T, mode="r", pivoting=True)
    rank = int((abs(np.diag(triangle)) > _RANK_TOLERANCE).sum())
    basis = np.empty((len(residuals), rank))
    basis[order] = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank]).T
    return order[:rank], basis
