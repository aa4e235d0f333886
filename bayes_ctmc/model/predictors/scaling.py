"""The map from a formula's centred columns to those on which effects have independent priors."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..priors.rare_levels import compute_level_means
from .formulas import FittedFormula


def compute_scaling(
    formula: FittedFormula,
    columns: np.ndarray,
    weights: np.ndarray,
    unmixed_names: Collection[str],
    covariates: pd.DataFrame | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaling matrix, and whether each column compares levels of discrete covariates.

    A column is scaled by its standard deviation or, with two values, by its range. An interaction
    or a power is first made orthogonal to the earlier terms that it contains, or its prior would
    depend on their origin. `unmixed_names` must keep their own coefficients.

    Given the patterns' `covariates`, a factor's columns are also mixed so that its levels are
    exchangeable under a centred normal prior. The coding and the reference then do not matter.
    """
    names, term_columns = formula.column_names, formula.parsed.term_columns
    means = weights @ columns
    ranges = np.ptp(columns, axis=0)
    for column in np.flatnonzero(~(ranges > 1e-12 * abs(means))):
        raise ValueError(
            f"{names[column][0]!r} never varies in the data; remove it from the formula."
        )
    is_contrast = _is_two_valued(columns)
    root_weights = np.sqrt(weights)[:, None]
    weighted = (columns - means) * root_weights
    scaling = np.eye(len(names))
    for term in dict.fromkeys(term for _, term in names):
        members = [k for k, (_, other) in enumerate(names) if other == term]
        earlier = [j for j in range(members[0]) if term_columns[names[j][1]] <= term_columns[term]]
        categorical, numeric = formula.split_term(term)
        is_mixed = covariates is not None and not any(names[k][0] in unmixed_names for k in members)
        if covariates is not None and is_mixed and (categorical or len(numeric) > 1):
            parts = [formula.evaluate_product([factor], covariates) for factor in numeric]
            is_contrast[members] = all(_is_two_valued(part).all() for part in parts)
            ranges[members] = math.prod(np.ptp(part) for part in parts)
        for k in members:
            nested = [j for j in earlier if {*names[k], *names[j]}.isdisjoint(unmixed_names)]
            residuals = weighted[:, k]
            if nested and (is_mixed or not is_contrast[k]):
                regressors = weighted @ scaling[:, nested]
                coefficients = np.linalg.lstsq(regressors, residuals)[0]
                scaling[:, k] -= scaling[:, nested] @ coefficients
                residuals = residuals - regressors @ coefficients
            if not is_contrast[k] and np.linalg.norm(residuals) < 1e-9 * ranges[k]:
                raise ValueError(
                    f"{names[k][0]!r} repeats earlier terms; remove it from the formula."
                )
            scaling[:, k] /= ranges[k] if is_contrast[k] else np.linalg.norm(residuals)
        if covariates is not None and is_mixed and categorical:
            levels = (
                formula.evaluate_product(categorical + numeric, covariates) / ranges[members[0]]
            )
            regressors = weighted @ scaling[:, members + earlier]
            factor = _fit_level_factor(
                (levels - weights @ levels) * root_weights, regressors, len(members)
            )
            total_sd = np.linalg.norm(regressors[:, : len(members)] @ factor)
            factor /= (
                math.sqrt(2 ** len(categorical))
                if is_contrast[members[0]]
                else total_sd / math.sqrt(len(members))
            )
            scaling[:, members] = scaling[:, members] @ factor
    return scaling, is_contrast


def compute_contrast_means(
    formula: FittedFormula, columns: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the default prior mean of each column's coefficient, per original unit.

    It is zero except for the main effect of a factor or a binary column, whose rare levels have
    higher means. The implied rates do not depend on the coding.
    """
    terms = [term for _, term in formula.column_names]
    term_columns = formula.parsed.term_columns
    means = np.zeros(len(terms))
    for term in dict.fromkeys(terms):
        members = [k for k, other in enumerate(terms) if other == term]
        categorical, numeric = formula.split_term(term)
        block = columns[:, members]
        is_discrete = not numeric or (not categorical and _is_two_valued(block).all())
        is_nested = any(term_columns[x] < term_columns[term] for x in terms)
        if not is_discrete or is_nested:
            continue
        shares = pd.Series(weights).groupby(list(block.T)).sum()
        if len(shares) == len(members) + 1:
            levels = shares.index.to_frame().to_numpy()
            level_means = compute_level_means(shares.to_numpy())
            differences = levels[1:] - levels[0]
            means[members] = np.linalg.lstsq(differences, level_means[1:] - level_means[0])[0]
    return means


def _is_two_valued(columns: np.ndarray) -> np.ndarray:
    return ((columns == columns.min(0)) | (columns == columns.max(0))).all(0)


def _fit_level_factor(levels: np.ndarray, regressors: np.ndarray, count: int) -> np.ndarray:
    """Return the Cholesky factor of the covariance that independent level effects imply.

    The covariance is for the coefficients of the first `count` regressors, a term's own columns.
    """
    loadings = np.linalg.lstsq(regressors, levels)[0][:count]
    factor = np.linalg.qr(loadings.T, mode="r").T
    return factor * np.where(np.diag(factor) < 0, -1, 1)
