"""Rates and transition matrices that the user states, in place of a fit."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import FROM, TO, label_matrix
from ..core.units import normalize_unit
from ..core.validation import validate_duration
from ..ctmc.generators import (
    ROW_TOLERANCE,
    as_square_matrix,
    fill_generator_diagonal,
    get_state_labels,
    piecewise_generator,
)
from .schedules import During, Waning

CYCLE = "cycle"


def list_states(amounts: Any) -> list[Hashable]:
    """Return the states in the (from, to) keys of `amounts`, in order of first appearance."""
    return list(dict.fromkeys(state for pair in _list_pairs(amounts) for state in pair))


def _list_pairs(amounts: Any) -> Iterator[tuple]:
    if amounts is None:
        return
    for part in amounts if isinstance(amounts, list | tuple) else [amounts]:
        entries = part.amounts if isinstance(part, During | Waning) else part
        if not isinstance(entries, Mapping | pd.Series):
            raise ValueError(f"Expected a dict by (from, to) pair; got {entries!r}.")
        for key, _ in entries.items():
            if not isinstance(key, tuple) or len(key) != 2:
                raise ValueError(f"Expected a (from, to) pair as the key; got {key!r}.")
            yield key


def _is_distribution(value: Any) -> bool:
    return hasattr(value, "rvs") or hasattr(value, "owner")


def _create_zero_generator(entries: Any, states: Any, unit: str) -> xr.DataArray:
    labels = list_states(entries) if states is None else list(states)
    return as_square_matrix(np.zeros((len(labels), len(labels))), labels, unit)


@dataclass(frozen=True, eq=False)
class Rates:
    """Rates in continuous time from the literature, for a `Strategy` that needs no fit.

    Parameters
    ----------
    entries : dict, or list of dicts and `During`
        For a (from, to) pair, a number, a distribution, a `Parameter` or an expression of them.
    states : sequence, optional
        By default those in `entries`, in order of first appearance.

    Examples
    --------
    >>> from scipy import stats
    >>> rates = Rates({("well", "dead"): stats.gamma(20, scale=0.005)}, unit="year")
    """

    entries: Any
    _: KW_ONLY
    unit: str
    states: Sequence[Hashable] | None = None

    @cached_property
    def baseline(self) -> xr.DataArray:
        """The generator to which `entries` are added."""
        return _create_zero_generator(self.entries, self.states, self.unit)


@dataclass(frozen=True, eq=False)
class TransitionMatrix:
    """Transition probabilities over one cycle, for a `Strategy` that is evaluated in cycles.

    Parameters
    ----------
    probabilities
        A matrix whose rows are origins, as a DataFrame, an array or nested lists. Its cells may be
        distributions, parameters or expressions. An array with leading dimensions holds draws, as
        `fit_discrete` returns them. A dict by (from, to) pair, or a list of such dicts and
        `During`, gives the probabilities of moving, and staying takes the remainder.
    interval, unit
        The length of a cycle. The unit is that of `horizon` and of `During`.
    states : sequence, optional
        By default the matrix's labels, or 0 to n - 1.
    by_cycle : bool
        Whether `probabilities` is a sequence with a numeric matrix, or its draws, for each cycle.
        The last holds from then on. A DataArray with a `cycle` dimension needs no flag.
    fill_diagonal : bool
        Ignore the given diagonal and set it so that rows sum to one, as rounded values need.

    Examples
    --------
    >>> matrix = TransitionMatrix([[0.9, 0.1], [0, 1]], interval=1, unit="year")
    """

    probabilities: Any = field(repr=False)
    interval: float
    unit: str
    _: KW_ONLY
    states: Sequence[Hashable] | None = None
    by_cycle: bool = False
    fill_diagonal: bool = False
    baseline: xr.DataArray = field(init=False, repr=False)
    """The numeric probabilities minus the identity, which makes them a valid generator."""
    entries: Any = field(init=False, repr=False)
    """The probabilities that are drawn in `evaluate`, and added to `baseline`."""

    def __post_init__(self) -> None:
        validate_duration(self.interval)
        source = self.probabilities
        first = source[0] if isinstance(source, list | tuple) and source else source
        entries = None
        if isinstance(source, xr.DataArray) and CYCLE in source.dims:
            baseline = self._join_cycles(source.transpose(CYCLE, ...))
        elif self.by_cycle:
            baseline = self._join_cycles(source)
        elif isinstance(first, Mapping | During | Waning):
            entries = source
            baseline = _create_zero_generator(entries, self.states, self.unit)
        elif first is not source and any(map(_is_distribution, source)):
            raise ValueError(
                "A whole row cannot be a distribution. For Dirichlet rows, pass the result of "
                "bc.fit_discrete on the counts, or an array of draws with shape (draws, n, n)."
            )
        elif first is not source and np.ndim(first) > 1:
            raise ValueError(
                "A list of matrices is ambiguous. Pass by_cycle=True for one in each cycle, or an "
                "array of shape (draws, n, n) for draws."
            )
        elif np.asarray(source).dtype == object:
            entries, baseline = self._read_cells(source)
        else:
            baseline = self._convert_matrix(source)
        object.__setattr__(self, "entries", entries)
        object.__setattr__(self, "baseline", baseline.assign_attrs(interval=float(self.interval)))

    def _join_cycles(self, matrices: Any) -> xr.DataArray:
        parts = [self._convert_matrix(matrix) for matrix in matrices]
        return piecewise_generator(parts, self.interval * np.arange(len(parts)))

    def _read_cells(self, source: Any) -> tuple[dict, xr.DataArray]:
        """Return a matrix with uncertain cells as a dict, and a zero generator with its labels."""
        cells = pd.DataFrame(source)
        indices = np.arange(cells.size).reshape(cells.shape)
        aligned = as_square_matrix(pd.DataFrame(indices, cells.index, cells.columns), self.states)
        states = get_state_labels(aligned)
        entries = {}
        for (i, j), index in np.ndenumerate(aligned.values):
            cell = cells.to_numpy().flat[int(index)]
            is_ignored = self.fill_diagonal if i == j else isinstance(cell, Real) and cell == 0
            if not is_ignored:
                entries[states[i], states[j]] = cell
        return entries, _create_zero_generator(None, states, self.unit)

    def _convert_matrix(self, source: Any) -> xr.DataArray:
        matrix = as_square_matrix(source, self.states, self.unit)
        states = get_state_labels(matrix)
        values = matrix.values
        if self.fill_diagonal:
            values = fill_generator_diagonal(values) + np.eye(len(states))
        validate_probabilities(values, states, "The transition matrix")
        leading = {str(dim): matrix[dim].values for dim in matrix.dims if dim not in (FROM, TO)}
        unit = normalize_unit(self.unit)
        return label_matrix(fill_generator_diagonal(values), states, unit, leading)


def validate_probabilities(matrices: np.ndarray, states: list[Hashable], description: str) -> None:
    """Raise for the first row that has a negative entry, or does not sum to one."""
    is_valid = (matrices >= -ROW_TOLERANCE).all(-1) & (abs(matrices.sum(-1) - 1) <= ROW_TOLERANCE)
    if is_valid.all():
        return
    index = np.unravel_index(is_valid.argmin(), is_valid.shape)
    row = matrices[index]
    remedy = (
        "Probabilities cannot be negative, and those of leaving a state cannot exceed one in all."
        if (row < -ROW_TOLERANCE).any()
        else "For rounded probabilities, pass fill_diagonal=True to TransitionMatrix."
    )
    raise ValueError(
        f"{description} has the row {row.round(6).tolist()} for {states[index[-1]]!r}, which sums "
        f"to {row.sum():.6g}. {remedy}"
    )
