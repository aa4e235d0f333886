"""A validated generator as plain arrays, and its initial distributions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import (
    COMPONENT,
    FROM,
    INITIAL_WEIGHT,
    PERIOD,
    STATE,
    STEP_HALF,
    TO,
    USER_STATE,
)
from .generators import (
    ROW_TOLERANCE,
    Matrix,
    as_square_matrix,
    extract_rates,
    get_state_indices,
    get_state_labels,
    is_single_state,
    make_read_only,
    validate_generator,
    validate_period_starts,
)
from .magnus import has_magnus_steps

type Start = Hashable | Mapping[Any, float] | Sequence[float] | np.ndarray | pd.Series


@dataclass(frozen=True, eq=False)
class GeneratorBatch:
    """A validated generator as plain arrays, with the labels of its results.

    Attributes
    ----------
    values : ndarray
        Shape (batch, periods, n, n), where `batch` runs over all leading dimensions.
    starts : ndarray
        The time at which each period starts.
    frame : DataArray
        An array with the leading dimensions, their coordinates and the generator's attributes.
    is_smooth : bool
        Whether the periods are the steps of smooth rates; see magnus.py.
    """

    values: np.ndarray
    starts: np.ndarray
    states: list[Hashable]
    frame: xr.DataArray
    is_smooth: bool = field(default=False, kw_only=True)

    @classmethod
    def from_generator(cls, generator: Matrix, *, keep_periods: bool = False) -> GeneratorBatch:
        """Validate a generator. With `keep_periods`, `period` is treated as a leading dimension."""
        labeled = as_square_matrix(generator)
        if USER_STATE in labeled.coords:
            return LatentBatch.from_latent_generator(labeled, keep_periods)
        starts = np.zeros(1)
        first_indices = {FROM: 0, TO: 0}
        if PERIOD in labeled.dims and not keep_periods:
            labeled = labeled.transpose(..., PERIOD, FROM, TO)
            starts = _get_period_starts(labeled)
            first_indices = {PERIOD: 0, **first_indices}
        values = make_read_only(labeled.values)
        validate_generator(labeled, values)
        values = values.reshape(-1, len(starts), *values.shape[-2:])
        frame = labeled.isel(first_indices, drop=True)
        is_smooth = STEP_HALF in labeled.coords and has_magnus_steps(
            starts, labeled[STEP_HALF].values
        )
        return cls(values, starts, get_state_labels(labeled), frame, is_smooth=is_smooth)

    @property
    def n(self) -> int:
        """The number of states."""
        return len(self.states)

    def absorbing(self) -> np.ndarray:
        """Whether each state has no exit in any period, with shape (batch, n)."""
        return ~((self.values > 0).any(1) & ~np.eye(self.n, dtype=bool)).any(-1)

    def find_transitions(self) -> np.ndarray:
        """Whether each state (row) has a positive rate to each other in any draw or period."""
        return self.values.max((0, 1)) > 0

    def get_state_mask(self, selection: Any) -> np.ndarray:
        """Return a mask of one state, or of a collection of states."""
        return np.isin(np.arange(self.n), get_state_indices(self.states, selection))

    def get_origin_labels(self, start: Start | None) -> list[Hashable] | None:
        """Return the labels of the rows of `parse_start`; None for a single distribution."""
        return self.states if start is None else None

    def parse_start(self, start: Start | xr.DataArray | None) -> np.ndarray:
        """Return initial distributions of shape (1 or batch, rows, n); a row per state if None."""
        if start is None:
            return np.eye(self.n)[None]
        if isinstance(start, xr.DataArray) and start.ndim == 0:
            start = start.item()
        if isinstance(start, xr.DataArray):
            probabilities = self._parse_labeled_start(start)
        else:
            probabilities = parse_state_vector(self.states, start, "start")[None]
        is_valid = (probabilities >= 0).all(-1) & (abs(probabilities.sum(-1) - 1) <= ROW_TOLERANCE)
        if not is_valid.all():
            raise ValueError(
                "`start` must be a state, or probabilities that sum to one, but found "
                f"{probabilities[is_valid.argmin()].tolist()}."
            )
        return np.ascontiguousarray((probabilities / probabilities.sum(-1, keepdims=True))[:, None])

    def _parse_labeled_start(self, start: xr.DataArray) -> np.ndarray:
        if STATE not in start.dims or not set(start.dims) <= {STATE, *self.frame.dims}:
            raise ValueError(
                f"A labelled start needs the dimension {STATE!r}, and may also have "
                f"{self.frame.dims}, but has {start.dims}."
            )
        start = xr.align(start, self.frame, join="exact")[0].broadcast_like(self.frame)
        values = start.transpose(*self.frame.dims, STATE).values.reshape(len(self.values), -1)
        probabilities = np.zeros((len(values), self.n))
        probabilities[:, get_state_indices(self.states, start.get_index(STATE))] = values
        return probabilities

    def label_result(
        self, values: np.ndarray, name: str, trailing: Mapping[str, Any]
    ) -> xr.DataArray:
        """Label a result; `trailing` maps its later dimensions to their labels.

        A dimension whose labels are None has length one, and is left out.
        """
        coords = {
            dim: pd.Index(labels, name=dim, tupleize_cols=False)
            for dim, labels in trailing.items()
            if labels is not None
        }
        if conflicts := set(coords) & set(self.frame.dims):
            raise ValueError(
                f"Rename the generator's dimension {conflicts.pop()!r}: results use it."
            )
        shape = (*self.frame.shape, *map(len, coords.values()))
        result = xr.DataArray(
            values.reshape(shape),
            dims=(*self.frame.dims, *coords),
            coords=self.frame.drop_vars(list(coords), errors="ignore").coords,
            name=name,
            attrs=dict(self.frame.attrs),
        )
        return result.assign_coords(coords)


@dataclass(frozen=True, eq=False)
class LatentBatch(GeneratorBatch):
    """Generators over phases and mixture components, with `states` the user's.

    `values` has shape (batch, periods, components, latent states, latent states). The phases of
    a state are adjacent, and it is entered at the first.
    """

    state_indices: np.ndarray
    """For each latent state, its index in `states`."""
    weights: np.ndarray
    """By batch, component and latent state: its probability, given the state at time 0."""

    @classmethod
    def from_latent_generator(cls, generator: xr.DataArray, keep_periods: bool) -> LatentBatch:
        """Validate a generator that has the coordinates of latent states."""
        if INITIAL_WEIGHT not in generator.coords:
            raise ValueError(
                f"This generator over latent states has lost its coordinate {INITIAL_WEIGHT!r}, "
                "as it does in a mean over draws. Compute the quantity first, and then summarise."
            )
        if COMPONENT not in generator.dims:
            generator = generator.expand_dims(COMPONENT)
        generator = generator.transpose(COMPONENT, ...)
        plain = generator.drop_vars([USER_STATE, INITIAL_WEIGHT])
        batch = GeneratorBatch.from_generator(plain, keep_periods=keep_periods)
        count = generator.sizes[COMPONENT]
        template = batch.frame.variable.set_dims({**batch.frame.sizes, FROM: batch.n})
        weights = generator[INITIAL_WEIGHT].variable.set_dims(template.sizes).values
        weights = weights.reshape(count, -1, batch.n).swapaxes(0, 1)
        indices, states = pd.factorize(generator[USER_STATE].values)
        # After a selection of components, the weights are conditional on those.
        totals = np.add.reduceat(weights.sum(1), np.unique(indices, return_index=True)[1], axis=-1)
        return cls(
            np.moveaxis(batch.values.reshape(count, -1, *batch.values.shape[1:]), 0, 2),
            batch.starts,
            states.tolist(),
            batch.frame.isel({COMPONENT: 0}, drop=True),
            indices,
            weights / totals[:, None, indices],
            is_smooth=batch.is_smooth,
        )

    @property
    def first_phases(self) -> np.ndarray:
        """The latent state at which each state is entered."""
        return np.unique(self.state_indices, return_index=True)[1]

    def sum_phases(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        """Sum an axis of latent states by state."""
        return np.add.reduceat(values, self.first_phases, axis=axis)

    def absorbing(self) -> np.ndarray:
        return self.sum_phases(extract_rates(self.values).sum((1, 2, 4))) == 0

    def find_transitions(self) -> np.ndarray:
        totals = self.sum_phases(self.sum_phases(extract_rates(self.values).sum((0, 1, 2))), 0)
        return (totals > 0) & ~np.eye(self.n, dtype=bool)

    def compute_stays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of a stay from its start, and the next state's probabilities.

        They are for the first period, and are averaged over components by their probabilities.
        """
        rates = extract_rates(self.values[:, 0])
        totals = rates.sum(-1)
        jumps = rates / np.where(totals > 0, totals, 1.0)[..., None]
        reach = np.zeros(totals.shape)
        reach[..., self.first_phases] = self.sum_phases(self.weights)
        for phase in np.flatnonzero(np.diff(self.state_indices) == 0):
            reach[..., phase + 1] = reach[..., phase] * jumps[..., phase, phase + 1]
        with np.errstate(divide="ignore", over="ignore"):
            times = np.divide(reach, totals, out=np.zeros(reach.shape), where=reach > 0)
        flows = self.sum_phases(self.sum_phases((reach[..., None] * jumps).sum(1)), -2)
        return self.sum_phases(times.sum(1)), flows * ~np.eye(self.n, dtype=bool)


def parse_state_vector(states: list[Hashable], specification: Any, name: str) -> np.ndarray:
    """Return a number for each state, from a mapping, a vector, or one state (which gets 1)."""
    vector = np.zeros(len(states))
    if isinstance(specification, Mapping | pd.Series):
        for state, value in specification.items():
            vector[get_state_indices(states, [state])] = value
    elif is_single_state(states, specification):
        vector[get_state_indices(states, specification)] = 1.0
    elif np.shape(specification) == vector.shape and np.asarray(specification).dtype.kind in "biuf":
        vector[:] = specification
    else:
        raise ValueError(f"`{name}` needs a number for each of {states}; got {specification!r}.")
    return vector


def _get_period_starts(generator: xr.DataArray) -> np.ndarray:
    starts = generator[PERIOD].values
    if PERIOD not in generator.coords or starts.dtype.kind not in "iuf" or starts[0] != 0:
        raise ValueError(
            f"The {PERIOD!r} coordinate must give the time at which each period starts, the first "
            "being 0. piecewise_generator() builds it."
        )
    validate_period_starts(starts.astype(float))
    return starts.astype(float)
