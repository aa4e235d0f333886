"""Optima at which a state's continuous outcome has shrunk onto one value.

The likelihood is unbounded there, whatever the rest of the model, so they are not estimates.
"""

from collections.abc import Callable

import numpy as np

from ...model.model import Model
from ...model.parameters import Role


def create_collapse_test(model: Model) -> Callable[[np.ndarray], str | None]:
    """Return a function of the parameter values, which gives any collapsed outcome's column."""
    start = model.layout.slices[Role.OUTCOME].start
    limits = [
        (start + int(index), dispersion.collapse_value, term.column)
        for term in model.extensions.outcomes
        for row in term.dispersions
        for index, dispersion in zip(row, term.family.dispersions, strict=True)
    ]

    def find_column(values: np.ndarray) -> str | None:
        return next((column for k, limit, column in limits if values[k] / limit > 1), None)

    return find_column


def describe_collapse(model: Model, column: str) -> str:
    """Return the cause of an outcome's collapse, and the remedies."""
    counts = model.fitted_data.visit_values[column].value_counts()
    return (
        f"The likelihood is unbounded where the outcome {column!r} has no spread in one state, as "
        f"repeated values allow: {counts.index[0]} occurs {counts.iloc[0]:,} times in "
        f"{counts.sum():,}. If that is a detection limit or the scale is coarse, group the values "
        "and use the categorical family. If it is a code for a missing value, leave it empty."
    )
