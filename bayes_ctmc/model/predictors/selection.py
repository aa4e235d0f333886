"""Selection and validation of the covariate columns that a model uses."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_count, format_values, normalize_name
from ...data.labels import find_label_index
from ...data.missing import carry_forward, drop_visits
from ...data.panel import Panel

MAX_LEVELS = 100


def select_covariates(
    data: Panel,
    formula_columns: Collection[str],
    pooling: str | None,
    missing: str,
    is_code_at_risk: np.ndarray,
) -> Panel:
    """Return the data with only the model's covariates, typed and with none missing."""
    required = {*formula_columns, pooling} - {None}
    if pooling == "subject" and pooling not in data.covariates and len(data.subjects):
        data = _add_subject_column(data)
    data = data.select_covariates(_match_columns(data, required))
    if not required:
        return data
    data = _ignore_absorbed_covariates(data, is_code_at_risk)
    is_missing = data.covariates.isna().any(axis=1).to_numpy()
    if is_missing.any() and missing == "drop":
        data = drop_visits(data, is_missing)
    elif is_missing.any() and missing == "carry_forward":
        data = carry_forward(data, data.covariates.columns)
    columns = {}
    for name in data.covariates:
        _validate_complete(data, name, missing)
        columns[name] = _convert_column(data, name, name in formula_columns)
    return replace(data, covariates=pd.DataFrame(columns, copy=False))


def set_reference_levels(
    data: Panel, references: Mapping[str, Any], rate_columns: set[str], visit_columns: set[str]
) -> Panel:
    """Return the data with each named covariate as a factor that starts at its reference level."""
    formula_columns = sorted(rate_columns | visit_columns)
    for name in references:
        if name not in formula_columns:
            raise ValueError(
                f"reference_levels names {name!r}, but the formulas use {formula_columns}."
            )

    def reorder_columns(frame: pd.DataFrame, columns: set[str]) -> pd.DataFrame:
        names = [name for name in references if name in columns]
        return frame.assign(**{x: _reorder_levels(frame[x], references[x]) for x in names})

    return replace(
        data,
        covariates=reorder_columns(data.covariates, rate_columns),
        visit_values=reorder_columns(data.visit_values, visit_columns),
    )


def _reorder_levels(column: pd.Series, reference: Any) -> pd.Series:
    factor = column.astype("category").cat.remove_unused_categories()
    levels = factor.cat.categories.tolist()
    if (index := find_label_index(reference, levels)) < 0 or len(levels) > MAX_LEVELS:
        raise ValueError(
            f"reference_levels needs a factor and one of its levels; got {reference!r} for "
            f"{column.name!r}, which has the values {format_values(levels)}."
        )
    return factor.cat.reorder_categories([levels.pop(index), *levels])


def _add_subject_column(data: Panel) -> Panel:
    """Return the data with the subjects' labels as a covariate; missing for a table's cells."""
    labels = pd.Categorical.from_codes(data.intervals["subject"].to_numpy(), data.subjects)
    return replace(data, covariates=data.covariates.assign(subject=labels))


def _match_columns(data: Panel, required: Collection[Any]) -> dict[Any, Any]:
    """Map each required name to its column, which may differ in case or spacing."""
    available = list(data.covariates)
    sources = {}
    for name in sorted(required, key=str):
        similar = [
            column
            for column in available
            if column not in required and normalize_name(column) == normalize_name(name)
        ]
        if name not in available and len(similar) != 1:
            raise ValueError(f"The data have no column {name!r}; the covariates are {available}.")
        sources[name] = name if name in available else similar[0]
    return dict(sorted(sources.items(), key=lambda item: available.index(item[1])))


def _ignore_absorbed_covariates(data: Panel, is_code_at_risk: np.ndarray) -> Panel:
    """Give intervals that start in an absorbing state the covariates of an interval at risk.

    Their likelihood is one, so their own values must not add levels, knots or missing values.
    """
    is_at_risk = is_code_at_risk[data.intervals["origin"].to_numpy()]
    if is_at_risk.all():
        return data
    indices = np.where(is_at_risk, np.arange(len(is_at_risk)), is_at_risk.argmax())
    covariates = data.covariates.take(np.maximum.accumulate(indices)).reset_index(drop=True)
    if covariates.equals(data.covariates):
        return data
    count = format_count(int((~is_at_risk).sum()), "interval")
    note = f"The covariates of {count} that start in an absorbing state are ignored."
    return replace(data, covariates=covariates, notes=(*data.notes, note))


def _validate_complete(data: Panel, name: Any, missing: str) -> None:
    is_missing = data.covariates[name].isna().to_numpy()
    if is_missing.any():
        alternative = t" or {Option('missing', 'carry_forward')}" if missing == "error" else t""
        raise InputError(
            t"{name!r} is missing at the start of {is_missing.sum()} intervals; in the first, "
            t"{data.describe_interval(int(is_missing.argmax()))}. Fill it in, or pass "
            t"{Option('missing', 'drop')}{alternative}."
        )


def _convert_column(data: Panel, name: Any, is_in_formula: bool) -> pd.Series:
    """Return a column as NumPy numbers, or as a factor."""
    column = data.covariates[name]
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(getattr(column.dtype, "numpy_dtype", column.dtype))
    factor = column.astype("category").cat.remove_unused_categories()
    levels = factor.cat.categories
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    variants = levels[levels.map(normalize_name).duplicated(keep=False)]
    if len(variants) and not is_declared:
        rarest = column[column.isin(variants)].value_counts().index[-1]
        location = data.describe_interval(int((column == rarest).argmax()))
        raise ValueError(
            f"{name!r} has the values {format_values(variants)}, which differ only in how they "
            f"are typed; it is {rarest!r} where {location}. "
            "Spell them alike, or make the column a pd.Categorical if they are different."
        )
    if not is_in_formula:
        return factor
    is_text = pd.to_numeric(levels.astype(str), errors="coerce").isna()[factor.cat.codes]
    if not is_declared and 0 < is_text.mean() < 0.5:
        raise ValueError(
            f"{name!r} is mostly numbers but holds {column.iloc[is_text.argmax()]!r} where "
            f"{data.describe_interval(int(is_text.argmax()))}. Correct it, or make the column a "
            "pd.Categorical."
        )
    if len(levels) > MAX_LEVELS:
        raise InputError(
            t"{name!r} is not a number and has {len(levels)} levels, over the limit of "
            t"{MAX_LEVELS}. Convert it to numbers, merge levels, or pass {Option('pooling', name)}."
        )
    return factor
