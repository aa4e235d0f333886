"""The grouping of effects by covariate, and their scaling to a chosen increment."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise
from numbers import Real

import numpy as np
import pandas as pd

from ..results.model_summary import ModelSummary
from .estimates import BOUNDS, QUARTILES

_LEVEL_PATTERN = re.compile(r"(?:C\((?P<wrapped>[^,]+).*\)|(?P<name>.+?))\[(?:T\.)?(?P<level>.*)\]")
_TIME_HEADINGS = {
    "gompertz": "Gompertz, per {} of time or age",
    "weibull": "Weibull, per {} of log time or age",
    "spline": "Spline trend, per {} of time or age",
}


def group_effects(
    table: pd.DataFrame, model: ModelSummary, increments: Mapping[str, float]
) -> pd.DataFrame:
    """Split labels of the form "column: transition", and raise ratios to their `increments`.

    The result is indexed by transition, and has the columns `column` and `heading`.
    """
    columns = [find_column(label, model) for label in table.index]
    _validate_increments(increments, list(dict.fromkeys(columns)))
    powers = np.array([increments.get(column, 1) for column in columns], float)
    with np.errstate(over="ignore"):
        scaled = table[[*BOUNDS, *QUARTILES]].pow(powers, axis=0)
    headings = {x: _format_heading(x, model, increments.get(x)) for x in set(columns)}
    labels = [x.removeprefix(f"{name}: ") for x, name in zip(table.index, columns, strict=True)]
    labels = ["all transitions" if label == "all" else label for label in labels]
    table = table.assign(**scaled, column=columns, heading=[headings[x] for x in columns])
    return table.set_axis(labels).iloc[np.argsort(pd.factorize(table["column"])[0], kind="stable")]


def find_column(label: str, model: ModelSummary) -> str:
    """Return the design column that starts `label`; its own name may contain a colon."""
    matches = (name for name in model.covariate_means if label.startswith(f"{name}: "))
    return max(matches, key=len, default=label.partition(": ")[0])


def _validate_increments(increments: Mapping[str, float], columns: list[str]) -> None:
    numeric_columns = [name for name in columns if not _LEVEL_PATTERN.fullmatch(name)]
    for name, increment in increments.items():
        if name not in numeric_columns:
            raise ValueError(
                f"increments names {name!r}, but the numeric covariates are {numeric_columns}."
            )
        if not isinstance(increment, Real) or not 0 < float(increment) < math.inf:
            raise ValueError(f"increments[{name!r}] must be a positive number; got {increment!r}.")


def _format_heading(column: str, model: ModelSummary, increment: float | None) -> str:
    """Say what the effects of a design column compare."""
    covariates = model.fitted_data.covariates
    for start, end in pairwise([*model.change_points, None]):
        if column == f"period[from {start:g}]":
            period = f"after {start:g}" if end is None else f"{start:g} to {end:g}"
            return f"Time {period} vs before {model.change_points[0]:g}"
    if column in _TIME_HEADINGS and column not in covariates:
        return _TIME_HEADINGS[column].format(
            "unit" if increment is None else f"{increment:,g} units"
        )
    if increment is not None:
        return f"{column}, per {increment:,g}"
    if column in covariates:
        is_binary = covariates[column].isin([0, 1]).all()
        return f"{column}: 1 vs 0" if is_binary else f"{column}, per unit"
    match = _LEVEL_PATTERN.fullmatch(column)
    if not match or (name := match["wrapped"] or match["name"]) not in covariates:
        return column
    levels = [str(level) for level in covariates[name].unique()]
    prefix = column[: match.start("level")]
    references = [x for x in levels if f"{prefix}{x}]" not in model.covariate_means]
    if match["level"] not in levels or len(references) != 1:
        return column
    return f"{name}: {match['level']} vs {references[0]}"
