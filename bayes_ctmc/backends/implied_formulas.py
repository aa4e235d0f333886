"""Formulas under which given log rates are exactly linear in the data's covariates."""

from itertools import combinations

import numpy as np
import pandas as pd

from ..model.predictors.formulas import FittedFormula
from ..model.predictors.selection import MAX_LEVELS

_TOLERANCE = 1e-9
_MAX_COLUMNS = 400
_MAX_INTERACTING_COVARIATES = 12


def find_formulas(covariates: pd.DataFrame, log_rates: np.ndarray) -> list[str] | None:
    """Return a minimal formula for each transition; `log_rates` is by draw, row and transition.

    Main effects are tried first, then products, squares and logarithms, and then numbers as
    factors. The result is None if none of these is exact.
    """
    responses = [np.ascontiguousarray(response.T) for response in np.moveaxis(log_rates, -1, 0)]
    for terms in _list_candidate_terms(covariates):
        blocks = {term: _evaluate_term(term, covariates) for term in terms}
        if sum(block.shape[1] for block in blocks.values()) > _MAX_COLUMNS:
            continue
        if _is_exact(blocks, all_responses := np.hstack(responses)):
            blocks = _eliminate_terms(blocks, all_responses)
            return [" + ".join(_eliminate_terms(blocks, response)) for response in responses]
    return None


def find_basis(log_rates: np.ndarray) -> pd.DataFrame:
    """Return the principal components of the log rates across rows, with unit variance."""
    rows = np.moveaxis(log_rates, 1, 0).reshape(log_rates.shape[1], -1)
    vectors, singular_values, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    basis = vectors[:, singular_values > _TOLERANCE * singular_values[0]] * np.sqrt(len(rows))
    return pd.DataFrame(
        basis.round(12), columns=[f"component_{k + 1}" for k in range(basis.shape[1])]
    )


def _list_candidate_terms(covariates: pd.DataFrame) -> list[list[str]]:
    main_effects, factors, curves = [], [], []
    for name, column in covariates.items():
        is_numeric, level_count = column.dtype.kind in "iufb", column.nunique()
        is_valid = isinstance(name, str) and "`" not in name and column.notna().all()
        if (
            not is_valid
            or level_count < 2
            or not (np.isfinite(column).all() if is_numeric else level_count <= MAX_LEVELS)
        ):
            continue
        quoted = name if name.isidentifier() else f"`{name}`"
        main_effects.append(quoted)
        if is_numeric and level_count > 2:
            factors += [f"C({quoted})"] if level_count <= MAX_LEVELS else []
            curves += (
                [f"I({quoted}**2)", f"log({quoted})"] if column.min() > 0 else [f"I({quoted}**2)"]
            )
    products = [
        f"{a} * {b}" for a, b in combinations(main_effects[:_MAX_INTERACTING_COVARIATES], 2)
    ]
    return [main_effects, main_effects + curves + products, main_effects + factors]


def _evaluate_term(term: str, covariates: pd.DataFrame) -> np.ndarray:
    block = FittedFormula(term, {}).bind(covariates)[1]
    return (block - block.mean(0)) / np.maximum(block.std(0), 1e-300)


def _is_exact(blocks: dict[str, np.ndarray], response: np.ndarray) -> bool:
    if not blocks:
        return False
    design, centered = np.hstack(list(blocks.values())), response - response.mean(0)
    residual = centered - design @ np.linalg.lstsq(design, centered)[0]
    return bool(abs(residual).max() <= _TOLERANCE * abs(centered).max())


def _eliminate_terms(blocks: dict[str, np.ndarray], response: np.ndarray) -> dict[str, np.ndarray]:
    """Remove each term, last first, that an exact fit does not need."""
    for term in reversed(list(blocks)):
        others = {name: block for name, block in blocks.items() if name != term}
        if _is_exact(others, response):
            blocks = others
    return blocks
