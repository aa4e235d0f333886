"""Construction and validation of labelled generators."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import FROM, PERIOD, TO, label_matrix
from ..core.units import normalize_unit
from ..kernels.propagation import find_invalid_row

type Matrix = xr.DataArray | pd.DataFrame | np.ndarray | Sequence[Any]

MAX_STATES = 500
# Large enough for rows that were stored in single precision.
ROW_TOLERANCE = 1e-6


def as_generator(
    values: Matrix,
    states: Sequence[Hashable] | None = None,
    unit: str | None = None,
    *,
    fill_diagonal: bool = False,
) -> xr.DataArray:
    """Label a matrix of rates, or a batch of them, and check that it is a generator.

    Parameters
    ----------
    values : array, DataFrame or DataArray
        Rows are origins. The leading dimensions of an array are named `draw`, or `chain` and
        `draw`; any before those are `dim_0`, `dim_1` and so on.
    states : sequence, optional
        Names for the states, in order. By default they are the table's labels, or 0 to n - 1.
    unit : str, optional
        The time unit of the rates. Discounting needs one.
    fill_diagonal : bool
        Ignore the given diagonal and set it so that rows sum to zero, as rounded rates need.

    Examples
    --------
    >>> Q = as_generator([[-0.4, 0.4], [0.2, -0.2]], ["well", "ill"], "year")
    >>> float(Q.sel(from_state="ill", to_state="well"))
    0.2
    """
    generator = as_square_matrix(values, states, unit)
    if fill_diagonal:
        generator = generator.copy(data=fill_generator_diagonal(generator.values))
    validate_generator(generator, make_read_only(generator.values))
    return generator


def piecewise_generator(
    generators: Sequence[Matrix] | xr.DataArray,
    starts: Sequence[float] | np.ndarray | None = None,
    *,
    origin: float = 0.0,
) -> xr.DataArray:
    """Join generators into one whose rates change with time or age.

    Parameters
    ----------
    generators : sequence of generators, or a generator with a `period` dimension
    starts : sequence of float
        The time or age at which each takes over. The last holds for ever.
    origin : float
        The time or age that becomes time 0. Periods that have ended by then are left out. A
        `start_time` attribute advances by the time from the first period's start to `origin`.

    Examples
    --------
    >>> death = [[[-rate, rate], [0, 0]] for rate in (0.01, 0.02, 0.05)]
    >>> piecewise_generator(death, [50, 60, 70], origin=65).period.values
    array([0., 5.])
    """
    if isinstance(generators, xr.DataArray) and PERIOD in generators.dims:
        joined = as_generator(generators)
        starts = joined[PERIOD].values if starts is None else starts
    else:
        joined = _concatenate_periods([as_generator(generator) for generator in generators])
    times = np.asarray(starts, dtype=float)
    if times.shape != (joined.sizes[PERIOD],):
        raise ValueError(f"`starts` needs one time for each of {joined.sizes[PERIOD]} generators.")
    if not times[0] <= origin < np.inf:
        raise ValueError(
            f"The first period starts at {times[0]:g}, so no rates apply at {origin:g}. "
            "Set origin= to the time or age at which the projection begins."
        )
    validate_period_starts(times)
    first = int(np.searchsorted(times, origin, side="right")) - 1
    joined = joined.isel({PERIOD: slice(first, None)}).transpose(..., PERIOD, FROM, TO)
    if "start_time" in joined.attrs:
        elapsed = float(origin - times[0])
        joined = joined.assign_attrs(start_time=joined.attrs["start_time"] + elapsed)
    return joined.assign_coords({PERIOD: np.maximum(times[first:] - origin, 0.0)})


def _concatenate_periods(parts: list[xr.DataArray]) -> xr.DataArray:
    if not parts:
        raise ValueError("`generators` must not be empty.")
    for name, values in (
        ("states", [tuple(get_state_labels(part)) for part in parts]),
        ("time unit", [part.attrs.get("unit") for part in parts]),
    ):
        if different := [value for value in values if value != values[0]]:
            raise ValueError(
                f"Every period needs the same {name}, but found {values[0]!r} and {different[0]!r}."
            )
    if any(PERIOD in part.dims for part in parts):
        raise ValueError("A generator in the list has periods of its own. List each separately.")
    # Scalar coordinates, such as the age at which a generator was taken, differ between periods.
    stripped = [part.drop_vars([k for k, c in part.coords.items() if not c.ndim]) for part in parts]
    expanded = [
        part.transpose(..., FROM, TO).expand_dims(PERIOD, -3)
        for part in xr.broadcast(*xr.align(*stripped, join="exact", copy=False))
    ]
    return xr.concat(expanded, PERIOD, join="exact", coords="different", compat="equals")


def as_square_matrix(
    values: Matrix, states: Sequence[Hashable] | None = None, unit: str | None = None
) -> xr.DataArray:
    """Label a batch of square matrices, with the columns in the order of the rows."""
    if isinstance(values, pd.DataFrame):
        labels = {FROM: values.index.rename(FROM), TO: values.columns.rename(TO)}
        values = xr.DataArray(_as_float_array(values), dims=list(labels), coords=labels)
    if not isinstance(values, xr.DataArray):
        array = _as_float_array(values)
        if array.ndim < 2:
            raise ValueError(f"Expected a square matrix, but found shape {array.shape}.")
        leading = [*(f"dim_{k}" for k in range(array.ndim - 4)), "chain", "draw"]
        values = xr.DataArray(array, dims=[*leading, FROM, TO][-array.ndim :])
    if not {FROM, TO} <= set(values.dims):
        raise ValueError(f"Expected dimensions {FROM!r} and {TO!r}, but found {values.dims}.")
    n = values.sizes[FROM]
    if n != values.sizes[TO] or not 2 <= n <= MAX_STATES:
        raise ValueError(
            f"Expected a square matrix of 2 to {MAX_STATES} states, but found {n} rows and "
            f"{values.sizes[TO]} columns. Every state needs a row, even an absorbing one."
        )
    if values.dims[-2:] != (FROM, TO):
        values = values.transpose(..., FROM, TO)
    matrix = _align_columns(values)
    matrix = matrix.copy(deep=False) if matrix.dtype == float else matrix.astype(float)
    if states is not None or FROM not in matrix.indexes or TO not in matrix.indexes:
        names = get_state_labels(matrix) if states is None else list(states)
        if len(names) != n or len(set(names)) != n:
            raise ValueError(f"Expected {n} distinct states, but found {names}.")
        matrix = matrix.assign_coords(label_matrix(np.empty((n, n)), names, None).coords)
    return matrix if unit is None else _assign_unit(matrix, normalize_unit(unit))


def _as_float_array(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Expected a square matrix of numbers, but found a {type(values).__name__} that is "
            "not one. A table needs its states as the index; for a posterior, call generator()."
        ) from error


def _align_columns(matrix: xr.DataArray) -> xr.DataArray:
    rows, columns = matrix.get_index(FROM), matrix.get_index(TO)
    if rows.is_unique and (rows.equals(columns) or TO not in matrix.indexes):
        return matrix
    # A file's header is text even where its first column is read as numbers.
    row_names, column_names = list(map(str, rows)), list(map(str, columns))
    if len(set(row_names)) < len(rows) or set(row_names) != set(column_names):
        raise ValueError(
            f"Rows and columns must name the same distinct states, but the rows are "
            f"{rows.tolist()} and the columns {columns.tolist()}."
        )
    ordered = matrix.isel({TO: [column_names.index(name) for name in row_names]})
    return ordered.assign_coords({TO: rows.rename(TO)})


def _assign_unit(matrix: xr.DataArray, unit: str) -> xr.DataArray:
    if normalize_unit(matrix.attrs.get("unit", unit)) != unit:
        raise ValueError(f"The unit is already {matrix.attrs['unit']!r}, so it cannot be {unit!r}.")
    return matrix.assign_attrs(unit=unit)


def get_state_labels(matrix: xr.DataArray) -> list[Hashable]:
    """Return the states of a labelled matrix, as plain Python values."""
    return matrix.get_index(FROM).tolist()


def is_single_state(states: list[Hashable], selection: Any) -> bool:
    """Whether `selection` is one label, which may be a tuple, and not a collection."""
    is_tuple_label = isinstance(selection, tuple) and selection in states
    return is_tuple_label or not pd.api.types.is_list_like(selection)


def get_state_indices(states: list[Hashable], selection: Any) -> list[int]:
    """Return the indices of one state, or of a collection of states."""
    labels = [selection] if is_single_state(states, selection) else list(selection)
    if unknown := [label for label in labels if label not in states]:
        raise ValueError(f"{unknown[0]!r} is not a state. The states are {states}.")
    return [states.index(label) for label in labels]


def extract_rates(matrices: np.ndarray) -> np.ndarray:
    """Return a copy that keeps only the positive off-diagonal entries."""
    rates = np.maximum(matrices, 0.0, order="C")
    np.einsum("...ii->...i", rates)[:] = 0.0
    return rates


def fill_generator_diagonal(rates: np.ndarray) -> np.ndarray:
    """Return a copy whose diagonal makes each row sum to zero."""
    generators = np.array(rates, dtype=float)
    diagonal = np.einsum("...ii->...i", generators)
    diagonal[:] = 0.0
    diagonal -= generators.sum(-1)
    return generators


def make_read_only(values: np.ndarray) -> np.ndarray:
    """Return a contiguous, read-only view, so that kernels are compiled for one array type."""
    view = np.ascontiguousarray(values, dtype=float).view()
    view.flags.writeable = False
    return view


def validate_generator(generator: xr.DataArray, values: np.ndarray) -> None:
    """Raise for the first invalid row of `generator`, given its `make_read_only` values."""
    rows = values.reshape(-1, values.shape[-1])
    if not len(rows):
        raise ValueError(f"The generator is empty: its sizes are {dict(generator.sizes)}.")
    row_index = find_invalid_row(rows, ROW_TOLERANCE)
    if row_index < 0:
        return
    *leading, origin = np.unravel_index(row_index, generator.shape[:-1])
    row = rows[row_index]
    states = get_state_labels(generator)
    location = "".join(
        f" at {dim} {generator.get_index(dim).tolist()[k]!r}"
        for dim, k in zip(generator.dims, leading, strict=False)
    )
    is_invalid = ~np.isfinite(row) | ((row < -1e-14) & (np.arange(len(row)) != origin))
    if is_invalid.any():
        raise ValueError(
            f"The rate from {states[origin]!r} to {states[is_invalid.argmax()]!r}{location} is "
            f"{row[is_invalid.argmax()]:g}. Rates must be finite and not negative."
        )
    remedy = (
        "If these are transition probabilities, principal_generator() turns them into rates."
        if abs(row.sum() - 1) < 0.02
        else "For rounded rates or a blank diagonal, use as_generator(..., fill_diagonal=True)."
    )
    raise ValueError(
        f"A generator's rows sum to zero, but that of {states[origin]!r}{location} sums to "
        f"{row.sum():g}. {remedy}"
    )


def validate_period_starts(starts: np.ndarray) -> None:
    """Raise unless the start times of the periods are finite and increasing."""
    if not (np.isfinite(starts).all() and (np.diff(starts) > 0).all()):
        raise ValueError(f"Periods must start at finite, increasing times, not at {starts}.")
