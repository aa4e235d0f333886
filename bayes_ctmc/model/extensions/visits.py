"""The columns that a model reads at each visit, and their design matrices."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core.links import Link
from ...data.panel import Panel
from ..predictors.formulas import FittedFormula
from ..predictors.scaling import compute_scaling
from ..predictors.selection import MAX_LEVELS
from ..priors.defaults import CONTRAST_PRIOR, SLOPE_PRIOR
from .table import TableBuilder


def attach_visit_values(selected: Panel, data: Panel, columns: Collection[str]) -> Panel:
    """Return `selected` with `columns` of `data`, the panel that it was selected from."""
    if not columns:
        return replace(selected, visit_values=pd.DataFrame())
    if (data.intervals["subject"] < 0).any():
        raise ValueError(
            "Outcomes and covariates of visits need data from bc.read_visits, not count tables."
        )
    values = data.get_visit_covariates()
    for name in sorted(set(columns) - set(values), key=str):
        raise ValueError(f"The data have no column {name!r}; the covariates are {list(values)}.")
    values = values[sorted(columns, key=str)]
    if len(selected.intervals) < len(data.intervals):
        values = values[_create_visit_keys(data).isin(_create_visit_keys(selected))]
    return replace(selected, visit_values=values.reset_index(drop=True))


def _create_visit_keys(data: Panel) -> pd.MultiIndex:
    """A last visit's time is a sum that merged intervals round differently, so it is omitted."""
    visits = data.visits
    times = visits["time"].mask(visits["is_last"], np.inf)
    return pd.MultiIndex.from_arrays([data.subjects[visits["subject"]], times])


class VisitRows(NamedTuple):
    """The rows of `Panel.visit_values`, with what error messages need to locate them."""

    values: pd.DataFrame
    data: Panel | None = None
    """The panel whose visits the index of `values` numbers. Without one, it numbers rows."""

    def select_rows(self, selection: np.ndarray) -> VisitRows:
        """Return the rows in a mask or at some positions."""
        return self._replace(values=self.values.iloc[selection])

    def reject_rows(self, is_invalid: np.ndarray, name: str, problem: str) -> None:
        """Raise for the first row in the mask `is_invalid`, if there is one."""
        if not is_invalid.any():
            return
        index = self.values.index[is_invalid.argmax()]
        location = f"row {index}" if self.data is None else self.data.describe_visit(index)
        (value,) = self.values[name].iloc[[is_invalid.argmax()]].tolist()
        raise ValueError(
            f"{name!r} is {value!r} in {location} ({is_invalid.sum()} such rows in all). {problem}"
        )


@dataclass(frozen=True)
class VisitDesign:
    """The centred columns of a formula that is read at visits."""

    formula: FittedFormula
    levels: dict[str, tuple[Any, ...]]
    """The distinct values of each factor, from which the formula is bound after loading."""
    names: tuple[str, ...]
    means: np.ndarray
    scaling: np.ndarray
    """The map from effects with independent priors to the coefficients of the columns."""
    is_contrast: np.ndarray

    @classmethod
    def fit(cls, text: str, rows: VisitRows) -> VisitDesign:
        """Fit the formula to the visits at which it applies."""
        parsed = FittedFormula(text, {}).parsed
        if parsed.ambiguity:
            raise ValueError(f"In the formula {text!r}, {parsed.ambiguity}.")
        levels = {}
        for name in parsed.columns:
            column = rows.values[name]
            if name in parsed.categorical_columns or not pd.api.types.is_numeric_dtype(column):
                categories = column.astype("category").cat.remove_unused_categories().cat.categories
                levels[name] = tuple(categories.tolist())
                _validate_levels(rows, name, len(categories))
        frame = _convert_columns(rows, parsed.columns, levels)
        formula, columns = FittedFormula.fit(text, frame, np.ones(len(frame))).bind(frame)
        _validate_finite(rows, formula, columns)
        names = tuple(name for name, _ in formula.column_names)
        for index in np.flatnonzero(np.ptp(columns, axis=0) == 0):
            raise ValueError(f"{names[index]!r} never varies where {text!r} applies; remove it.")
        weights = np.full(len(frame), 1 / len(frame))
        scaling, is_contrast = compute_scaling(formula, columns, weights, (), frame)
        return cls(formula, levels, names, columns.mean(0), scaling, is_contrast)

    def evaluate(self, rows: VisitRows, is_needed: np.ndarray) -> np.ndarray:
        """Return the centred columns, which are zero in the rows that are not needed."""
        matrix = np.zeros((len(is_needed), len(self.names)))
        if is_needed.any():
            rows = rows.select_rows(is_needed)
            frame = _convert_columns(rows, self.formula.parsed.columns, self.levels)
            formula, columns = self.formula.bind(frame)
            _validate_finite(rows, formula, columns)
            matrix[is_needed] = columns - self.means
        return matrix

    def add_effects(
        self, builder: TableBuilder, labels: Sequence[Sequence[str]], link: Link, unit: float = 1.0
    ) -> np.ndarray:
        """Add effects per original unit, with their priors in multiples of `unit`.

        `labels` and the returned indices have a row for each design column, and a column for each
        quantity that the formula acts on.
        """
        sds = np.where(self.is_contrast, CONTRAST_PRIOR.scale, SLOPE_PRIOR.scale).tolist()
        # The marginal scales, which the descriptions of the priors state.
        scales = unit * np.linalg.norm(self.scaling * sds, axis=1) / sds
        indices = np.array(
            [
                [builder.add_normal(label, link, 0.0, sd, scale=scale) for label in row]
                for row, sd, scale in zip(labels, sds, scales, strict=True)
            ]
        )
        for (row, column), weight in np.ndenumerate(unit * self.scaling):
            cells = zip(indices[row].tolist(), indices[column].tolist(), strict=True)
            builder.mixing.update(dict.fromkeys(cells, float(weight)))
        return indices


def _validate_levels(rows: VisitRows, name: str, level_count: int) -> None:
    column = rows.values[name]
    is_text = (pd.to_numeric(column.astype(object), errors="coerce").isna() & column.notna()).values
    if column.dtype != "category" and is_text.mean() < 0.5:
        rows.reject_rows(is_text, name, "The column is mostly numbers; correct it.")
    if level_count > MAX_LEVELS:
        raise ValueError(f"{name!r} has {level_count} levels, over the limit of {MAX_LEVELS}.")


def _convert_columns(
    rows: VisitRows, names: Collection[str], levels: dict[str, tuple[Any, ...]]
) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name in names:
        column = rows.values[name]
        rows.reject_rows(column.isna().to_numpy(), name, "A formula needs it there; fill it in.")
        if name in levels:
            codes = pd.Index(levels[name]).get_indexer(pd.Index(column.astype(object)))
            rows.reject_rows(codes < 0, name, f"It must be one of {list(levels[name])}.")
            columns[name] = pd.Categorical.from_codes(codes, pd.Index(levels[name]))
        else:
            columns[name] = pd.to_numeric(column, errors="coerce").to_numpy(float)
    return pd.DataFrame(columns, pd.RangeIndex(len(rows.values)))


def _validate_finite(rows: VisitRows, formula: FittedFormula, columns: np.ndarray) -> None:
    problem = f"The formula {formula.text!r} is not finite there; correct the value or the formula."
    for index in np.flatnonzero(~np.isfinite(columns).all(0)):
        name = min(formula.parsed.term_columns[formula.column_names[index][1]])
        rows.reject_rows(~np.isfinite(columns[:, index]), name, problem)
