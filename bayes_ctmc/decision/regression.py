"""Nonparametric regression of net benefit on parameters, or on a study's statistics.

The basis is a sequence of mutually orthogonal blocks: linear terms, products chosen by forward
selection, jumps, P-splines and pairwise interactions. Each block is shrunk by empirical Bayes. All
tests use sandwich variances, since the noise in a sensitivity analysis is seldom homoscedastic.
"""

from copy import copy
from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import ndtri
from scipy.stats import rankdata

_SPLINE_SEGMENTS = 14
_PRIOR_SCALES = np.geomspace(1e-2, 1e14, 65)
# Twice the gain in log marginal likelihood that a block needs to enter the basis.
_MIN_BLOCK_GAIN = 8.0
# Below this gain in a quick test that assumes constant noise, a predictor gets no curve.
_MIN_SCREENING_GAIN = 3.0
# A linear term with a squared score above this is not shrunk together with the others.
_STRONG_SCORE = 40.0
_MAX_PARENTS = 150
_SELECTION_ROUNDS = 10
_CANDIDATES_PER_ROUND = 12
_MAX_JUMPS = 4
# The squared score that a jump needs beside a spline, at the best of all locations.
_MIN_JUMP_SCORE = 16.0


class Basis:
    """Orthonormal columns in blocks, with each column's relative prior variance."""

    def __init__(self, row_count: int) -> None:
        self.columns = np.full((row_count, 1), row_count**-0.5)
        self.prior_variances: list[np.ndarray] = []

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return `values` without their projection on the basis."""
        projection = np.dot(self.columns, self.columns.T @ values)
        return np.subtract(values, projection, out=projection)

    def add_block(self, design: np.ndarray, outcomes: np.ndarray | None = None) -> None:
        """Add columns with exchangeable coefficients; with `outcomes`, only if they predict one."""
        residuals = self.compute_residuals(design)
        variances, rotation = np.linalg.eigh(residuals.T @ residuals)
        is_retained = variances > 1e-12 * np.vdot(design, design)
        if not is_retained.any():
            return
        variances = variances[is_retained]
        columns = ((rotation[:, is_retained] / np.sqrt(variances)).T @ residuals.T).T
        variances /= variances.max()
        if outcomes is not None:
            outcomes = self.compute_residuals(outcomes)
            scores = columns.T @ outcomes
            noise = _compute_score_variances(columns**2, outcomes - columns @ scores)
            if _compute_shrinkage(scores, noise, variances)[1].max() < _MIN_BLOCK_GAIN:
                return
        self.columns = np.vstack([self.columns.T, columns.T]).T
        self.prior_variances = [*self.prior_variances, variances]

    def compute_shrinkage(self, outcomes: np.ndarray) -> np.ndarray:
        """Return the factor on each column's coefficient, for each column of `outcomes`.

        It is the square root of the posterior mean's factor, so that fitted values have the
        variance of the true regression function (constrained Bayes).
        """
        scores = self.columns.T @ outcomes
        residuals = outcomes - (scores.T @ self.columns.T).T
        noise = _compute_score_variances(self.columns**2, residuals)
        factors = np.ones(scores.shape)
        first = 1
        for variances in self.prior_variances:
            block = slice(first, first + len(variances))
            factors[block] = _compute_shrinkage(scores[block], noise[block], variances)[0]
            first = block.stop
        return np.sqrt(factors)

    def smooth_values(self, values: np.ndarray, shrinkage: np.ndarray) -> np.ndarray:
        """Return the fitted values of each column of `values`, in column-major order."""
        return ((values.T @ self.columns * shrinkage.T) @ self.columns.T).T


def _compute_score_variances(squared_columns: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the HC2 variance of each column's score, for each outcome."""
    leverage = squared_columns @ np.ones(squared_columns.shape[1])
    return squared_columns.T @ (residuals**2 / np.maximum(1 - leverage, 1e-6)[:, None])


def _compute_shrinkage(
    scores: np.ndarray, noise: np.ndarray, prior_variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shrinkage factors with the highest marginal likelihood, and twice its gain."""
    noise = np.maximum(noise, 1e-24 * (scores**2).max(0) + 1e-200)
    ratios = _PRIOR_SCALES[:, None, None] * prior_variances[:, None] * noise.min(0) / noise
    factors = ratios / (1 + ratios)
    gains = (factors * scores**2 / noise - np.log1p(ratios)).sum(1)
    best = np.take_along_axis(factors, gains.argmax(0)[None, None], 0)[0]
    return best * (gains.max(0) > 0), gains.max(0)


def build_basis(predictors: np.ndarray, outcomes: np.ndarray) -> Basis:
    """Return a basis in `predictors` for any linear combination of the whitened `outcomes`."""
    basis = Basis(len(predictors))
    linear = _standardize(predictors[:, np.ptp(predictors, axis=0) > 0])
    if linear.shape[1] == 1:
        basis.add_block(linear)
        _add_curve(basis, linear[:, 0], outcomes, is_alone=True)
    if linear.shape[1] < 2:
        return basis
    _add_linear_terms(basis, linear, outcomes)
    # A nonlinear function of a weighted sum needs only a spline in that sum.
    scores = basis.columns[:, 1:].T @ outcomes
    indices = basis.columns[:, 1:] @ np.linalg.svd(scores, full_matrices=False)[0][:, :2]
    for column in np.hstack([linear, indices]).T:
        _add_curve(basis, column, outcomes, is_alone=False)
    factors = [_create_factors(column) for column in linear.T]
    _add_selected_products(basis, linear, np.hstack(factors), outcomes)
    pairs = list(combinations(factors, 2))
    width = min(int(np.sqrt(min(len(linear) // 10, 200) / len(pairs))), 4)
    if width:
        decay = 0.5 ** np.arange(width)
        scaled = [[x[:, :width] * decay[: x.shape[1]] for x in pair] for pair in pairs]
        products = [(a[:, :, None] * b[:, None]).reshape(len(a), -1) for a, b in scaled]
        basis.add_block(np.hstack(products), outcomes)
    return basis


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / values.std(0)


def whiten_columns(values: np.ndarray) -> np.ndarray:
    """Return uncorrelated combinations of the columns that vary."""
    values = _standardize(values[:, np.ptp(values, axis=0) > 0])
    vectors, singular_values, _ = np.linalg.svd(values, full_matrices=False)
    vectors = vectors[:, singular_values > 1e-6 * singular_values.max(initial=0)]
    return vectors if vectors.size else np.zeros((len(values), 1))


@lru_cache(maxsize=2)
def _tabulate_spline(row_count: int) -> np.ndarray:
    """Return a P-spline in the normal score of each rank, scaled so that its penalty is a ridge."""
    scores = ndtri((np.arange(row_count) + 0.5) / row_count)
    step = (scores[-1] - scores[0]) * (1 + 1e-9) / _SPLINE_SEGMENTS
    knots = scores[0] + step * np.arange(-3, _SPLINE_SEGMENTS + 4)
    design = BSpline.design_matrix(scores, knots, 3).toarray()
    differences = np.diff(np.eye(design.shape[1]), 3, axis=0)
    return np.column_stack([design @ np.linalg.pinv(differences), scores, scores**2])


def _create_spline(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the spline's design, given the `order` that sorts `values`. Ties share a row."""
    firsts = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
    counts = np.diff(firsts, append=len(values))
    ranks = np.empty(len(values), dtype=int)
    ranks[order] = np.repeat(firsts + counts // 2, counts)
    return _tabulate_spline(len(values)).take(ranks, axis=0)


@lru_cache(maxsize=2)
def _tabulate_screening_block(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the spline's orthonormal columns in order of rank, and their prior variances."""
    basis = Basis(row_count)
    basis.add_block(_tabulate_spline(row_count))
    return basis.columns[:, 1:], basis.prior_variances[0]


def _add_curve(basis: Basis, values: np.ndarray, outcomes: np.ndarray, *, is_alone: bool) -> None:
    """Add jumps and a spline in `values`, unless no outcome shows any sign of them."""
    order = np.argsort(values)
    residuals = basis.compute_residuals(outcomes)
    columns, variances = _tabulate_screening_block(len(values))
    scores = columns.T @ residuals.take(order, axis=0)
    noise = np.broadcast_to(np.einsum("ij,ij->j", residuals, residuals) / len(values), scores.shape)
    if _compute_shrinkage(scores, noise, variances)[1].max() < _MIN_SCREENING_GAIN:
        return
    spline = _create_spline(values, order)
    _add_jumps(basis, spline, values, outcomes)
    basis.add_block(spline, None if is_alone else outcomes)


def _add_jumps(basis: Basis, spline: np.ndarray, values: np.ndarray, outcomes: np.ndarray) -> None:
    """Add each step in `values` that `spline` cannot follow."""
    order = np.argsort(values)
    smooth_basis = copy(basis)
    smooth_basis.add_block(spline)
    for _ in range(_MAX_JUMPS):
        residuals = smooth_basis.compute_residuals(outcomes)
        step = _find_step(smooth_basis, values, order, residuals)
        column = smooth_basis.compute_residuals(step)
        if (
            _compute_squared_scores(basis.columns[:, :1], column, residuals).item()
            < _MIN_JUMP_SCORE
        ):
            break
        basis.add_block(step)
        smooth_basis.add_block(step)


def _find_step(
    basis: Basis, values: np.ndarray, order: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the indicator column of the threshold on `values` that best predicts `residuals`."""
    projections = basis.columns[order].cumsum(0)
    squared_norms = np.arange(1, len(values) + 1) - np.vecdot(projections, projections)
    sums = residuals[order].cumsum(0)
    gains = (sums**2 / (np.vecdot(residuals.T, residuals.T) + 1e-20)).max(1)
    is_candidate = (np.diff(values[order], append=values.max()) > 0) & (squared_norms > 1e-3)
    index = np.divide(gains, squared_norms, np.zeros(len(values)), where=is_candidate).argmax()
    return (values <= values[order[index]])[:, None] * float(is_candidate[index])


def _create_factors(values: np.ndarray) -> np.ndarray:
    """Return `values` and powers of their normal scores, as uncorrelated standardized columns."""
    scores = ndtri((rankdata(values) - 0.5) / len(values))
    design = np.column_stack([values, scores**2, np.tanh(2 * scores), scores**3])
    columns, triangle = np.linalg.qr(design - design.mean(0))
    return columns[:, abs(triangle.diagonal()) > 1e-6] * np.sqrt(len(values))


def _compute_squared_scores(
    parents: np.ndarray, factors: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the score statistic of each parent times each factor, at its best over outcomes."""
    statistics = np.zeros((parents.shape[1], factors.shape[1]))
    for residual in residuals.T:
        weighted = factors * residual[:, None]
        variances = (parents**2).T @ weighted**2
        statistics = np.maximum(statistics, (parents.T @ weighted) ** 2 / (variances + 1e-20))
    return statistics


def _add_linear_terms(basis: Basis, linear: np.ndarray, outcomes: np.ndarray) -> None:
    intercept = basis.columns
    is_strong = _compute_squared_scores(intercept, linear, outcomes)[0] > _STRONG_SCORE
    for mask in (is_strong, ~is_strong):
        if mask.any():
            basis.add_block(linear[:, mask])


def _add_selected_products(
    basis: Basis, linear: np.ndarray, factors: np.ndarray, outcomes: np.ndarray
) -> None:
    """Add products by forward selection. Each is a factor times a monomial or an earlier choice."""
    count = linear.shape[1]
    parents = [np.ones(len(linear))]
    for order in range(1, count):
        if len(parents) + comb(count, order) > _MAX_PARENTS:
            break
        parents += [linear[:, list(x)].prod(1) for x in combinations(range(count), order)]
    min_score = 2 * np.log(len(parents) * factors.shape[1] * outcomes.shape[1]) + 2
    intercept = basis.columns[:, :1]
    for _ in range(_SELECTION_ROUNDS):
        parent_count = len(parents)
        residuals = basis.compute_residuals(outcomes)
        scores = _compute_squared_scores(np.column_stack(parents), factors, residuals)
        for index in np.argsort(-scores, axis=None)[:_CANDIDATES_PER_ROUND]:
            parent_index, factor_index = divmod(index, factors.shape[1])
            product = parents[parent_index] * factors[:, factor_index]
            column = basis.compute_residuals(product[:, None])
            if _compute_squared_scores(intercept, column, residuals).item() > min_score:
                basis.add_block(product[:, None])
                parents.append(product / product.std())
                residuals = basis.compute_residuals(outcomes)
        if len(parents) == parent_count:
            return
