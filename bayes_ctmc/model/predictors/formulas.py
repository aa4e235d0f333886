"""Evaluation of a formula, with the state that its transforms took from the data.

formulaic is imported on first use, since a model without covariates does not need it.
"""

import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial, update_wrapper
from typing import Any

import numpy as np
import pandas as pd

from .formula_syntax import ParsedFormula, parse_formula

# Transforms are fitted to at most about this many rows of a count table.
_MAX_EXPANDED_ROWS = 1_000_000


@cache
def _get_spline_transforms() -> dict[str, Any]:
    """A B-spline is constant beyond the data. A cubic one is centred: it spans the intercept."""
    from formulaic.transforms import TRANSFORMS

    transforms: dict[str, Any] = {"bs": partial(TRANSFORMS["bs"], extrapolation="clip")}
    transforms |= {
        name: partial(TRANSFORMS[name], constraints="center") for name in ("cr", "cs", "cc")
    }
    return {
        name: update_wrapper(transform, TRANSFORMS[name]) for name, transform in transforms.items()
    }


@dataclass(frozen=True)
class FittedFormula:
    """A formula with fixed centring, scaling and knots."""

    text: str
    transform_state: dict[str, Any]
    casts_to_float: bool = True
    """Whether numbers are cast to float64 first, as they are unless a format 1 file says not."""
    matrix_spec: Any = field(default=None, compare=False)
    """formulaic's record of the columns and levels, which `bind` fills in from the data."""

    @classmethod
    def fit(cls, text: str, rows: pd.DataFrame, counts: np.ndarray) -> FittedFormula:
        """Fit the transforms to `rows`, each repeated by its count."""
        formula = cls(text, {})
        if not formula.parsed.is_stateful:
            return formula
        limit = max(_MAX_EXPANDED_ROWS, len(rows))
        repeats = np.ceil(counts * min(1, limit / counts.sum())).astype(int)
        expanded = rows[list(formula.parsed.columns)].take(np.repeat(np.arange(len(rows)), repeats))
        bound, _ = formula.bind(expanded.reset_index(drop=True))
        return cls(text, dict(bound.matrix_spec.transform_state))

    @classmethod
    def fit_uncast(cls, text: str, frame: pd.DataFrame) -> FittedFormula:
        """Fit with formulaic's own dtypes and spline defaults, as format 1 files require."""
        bound, _ = cls(text, {}, casts_to_float=False).bind(frame)
        return cls(text, dict(bound.matrix_spec.transform_state), casts_to_float=False)

    @property
    def parsed(self) -> ParsedFormula:
        """The checked syntax."""
        return parse_formula(self.text)

    def bind(self, frame: pd.DataFrame) -> tuple[FittedFormula, np.ndarray]:
        """Return a copy with the factor levels of `frame`, and its columns for `frame`."""
        from formulaic import ModelSpec as MatrixSpec

        state = copy.deepcopy(self.transform_state)
        matrix = self._evaluate(MatrixSpec(self.parsed.formula, transform_state=state), frame)
        return replace(self, matrix_spec=matrix.model_spec), np.asarray(matrix, float)[:, 1:]

    def evaluate(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the columns, without the intercept, for new covariates."""
        return np.asarray(self._evaluate(self.matrix_spec, frame), float)[:, 1:]

    @property
    def column_names(self) -> list[tuple[str, str]]:
        """The name of each column, and that of its term."""
        names = self.matrix_spec.column_names
        terms = self.matrix_spec.term_indices.items()
        return [(names[index], str(term)) for term, indices in terms for index in indices][1:]

    def split_term(self, name: str) -> tuple[list[Any], list[Any]]:
        """Return a term's categorical factors, and its numeric ones."""
        term = next(term for term in self.parsed.formula if str(term) == name)
        states = self.matrix_spec.encoder_state.items()
        categorical = {
            expression for expression, (kind, _) in states if kind.value == "categorical"
        }
        return [x for x in term.factors if x.expr in categorical], [
            x for x in term.factors if x.expr not in categorical
        ]

    def evaluate_product(self, factors: list[Any], frame: pd.DataFrame) -> np.ndarray:
        """Return the product of some factors, with a column for every combination of levels."""
        from formulaic import ModelSpec as MatrixSpec
        from formulaic.parser.types import Term

        state = copy.deepcopy(self.transform_state)
        matrix_spec = MatrixSpec([Term(factors)], ensure_full_rank=False, transform_state=state)
        return np.asarray(self._evaluate(matrix_spec, frame), float)

    def _evaluate(self, matrix_spec: Any, frame: pd.DataFrame) -> Any:
        from formulaic.errors import FormulaicError

        frame = frame[list(self.parsed.columns)]
        context = {"C": partial(self._create_factor, frame)}
        if self.casts_to_float or self.transform_state:
            context |= _get_spline_transforms()
        if self.casts_to_float:
            frame = frame.astype(dict.fromkeys(frame.select_dtypes(["number", "bool"]), float))
        try:
            with np.errstate(all="ignore"):
                options = {"context": context, "output": "numpy", "na_action": "ignore"}
                return matrix_spec.get_model_matrix(frame, **options)
        except (FormulaicError, TypeError, ValueError) as error:
            raise ValueError(f"Cannot evaluate the formula {self.text!r}: {error}") from error

    def _create_factor(self, original: pd.DataFrame, data: Any, *args: Any, **options: Any) -> Any:
        """``C()``, with the column's dtype before the cast, and an error for an unknown level."""
        from formulaic.transforms import C

        column = original.get(getattr(data, "name", None))
        if column is not None and column.dtype.kind in "iufb" and data.equals(column.astype(float)):
            data = column
        levels = options.get("levels")
        if levels is None and self.matrix_spec is not None:
            states = self.matrix_spec.encoder_state.values()
            levels = [level for _, state in states for level in state.get("categories", ())]
        if levels is not None and (unknown := set(pd.unique(np.asarray(data))) - set(levels)):
            raise ValueError(f"{unknown.pop()!r} is not one of the levels {list(levels)}.")
        return C(data, *args, **options)
