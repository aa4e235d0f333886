"""The outcomes of a hidden Markov model: their parameters, log densities and distributions."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...core.links import IDENTITY, LOG
from ...kernels.fields import LOG_ZERO
from ..extension_options import Outcome
from ..predictors.selection import MAX_LEVELS
from ..priors.scalar import ScalarPrior
from .families import FAMILIES, Family
from .graph import Graph, Nodes
from .table import Activation, TableBuilder
from .visits import VisitDesign, VisitRows

_LOCATION_SD = 2.0


@dataclass(frozen=True)
class OutcomeTerm:
    """One outcome. Its arrays are indices of coefficients, with a row for each emitting state.

    The last axis of `locations` and `effects` has one entry, or one for each later category.
    """

    column: str
    family_name: str
    size: int | None
    categories: tuple[Any, ...]
    states: np.ndarray
    """The states in which the outcome can be measured."""
    design: VisitDesign | None
    locations: np.ndarray
    effects: np.ndarray
    """By design column, and then as `locations`."""
    dispersions: np.ndarray

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    def get_state_indices(self, states: Collection[int]) -> np.ndarray:
        """Return a row of all its coefficients for each of `states` that emits."""
        indices = np.hstack([self.locations, *self.effects, self.dispersions])
        return indices[np.isin(self.states, list(states))]

    def read_values(self, rows: VisitRows) -> np.ndarray:
        """Return the outcome as numbers or category indices, with NaN where it is missing."""
        return _read_values(rows, self.column, self.family_name, self.size, self.categories)

    def create_parameters(
        self, graph: Graph, coefficients: Nodes, rows: VisitRows, is_needed: np.ndarray
    ) -> list[Nodes]:
        """Return the location by needed row and emitting state, and each log dispersion."""
        locations = coefficients[self.locations]
        matrix = np.ones((is_needed.sum(), 1))
        if self.design is not None:
            matrix = np.c_[matrix, self.design.evaluate(rows, is_needed)[is_needed]]
        terms = np.moveaxis(np.concatenate([locations[None], coefficients[self.effects]]), 0, -1)
        linear = graph.compute_dot(terms, matrix[:, None, None])
        return [linear if self.categories else linear[..., 0], *coefficients[self.dispersions].T]

    def create_log_densities(
        self, graph: Graph, coefficients: Nodes, rows: VisitRows, state_count: int
    ) -> Nodes:
        """Return the log density by visit and state, which is zero for a missing value."""
        values = self.read_values(rows)
        is_measured = ~np.isnan(values)
        nodes = np.full((len(values), state_count), graph.zero)
        if is_measured.any():
            parameters = self.create_parameters(graph, coefficients, rows, is_measured)
            nodes[is_measured] = graph.create_constant(LOG_ZERO)
            nodes[np.ix_(is_measured, self.states)] = self.family.create_log_density(
                graph, values[is_measured, None], self.size, *parameters
            )
        return nodes

    def create_distribution(self, location: np.ndarray, *log_dispersions: np.ndarray) -> Any:
        """Return the SciPy distribution, given the values of `create_parameters`."""
        from scipy import stats

        dispersions = map(np.exp, log_dispersions)
        return self.family.create_distribution(stats, self.size, location, *dispersions)


def _read_values(
    rows: VisitRows, name: str, family_name: str, size: int | None, categories: tuple[Any, ...]
) -> np.ndarray:
    column, family = rows.values[name].astype(object), FAMILIES[family_name]
    if categories:
        values = pd.Index(categories).get_indexer(pd.Index(column)).astype(float)
    else:
        values = pd.to_numeric(column, errors="coerce").to_numpy(float)
    is_present = column.notna().to_numpy()
    is_valid = np.isfinite(values) & family.is_supported(values, size)
    support = family.support.replace("its size", str(size))
    problem = f"A {family_name} outcome must be {support}. Correct it, or leave the cell empty."
    rows.reject_rows(is_present & ~is_valid, name, problem)
    return np.where(is_present, values, np.nan)


def _find_categories(column: pd.Series) -> tuple[Any, ...]:
    categories = column.astype("category").cat.remove_unused_categories().cat.categories
    if len(categories) > MAX_LEVELS:
        raise ValueError(
            f"The categorical outcome {column.name!r} has {len(categories)} values, over the "
            f"limit of {MAX_LEVELS}. Merge them, or choose another family."
        )
    is_whole = categories.dtype.kind == "f" and (categories % 1 == 0).all()
    return tuple((categories.astype(int) if is_whole else categories).tolist())


@dataclass(frozen=True)
class OutcomeResolver:
    """Adds the parameters of outcomes to `builder`."""

    builder: TableBuilder
    rows: VisitRows
    state_labels: tuple[Any, ...]
    can_emit: np.ndarray
    """Whether each visit (row) can be in each state and have an outcome there."""

    def create_term(self, name: str, option: Outcome, parents: Mapping[int, int]) -> OutcomeTerm:
        """Resolve one outcome. A state in `parents` has a higher location than its parent."""
        family = FAMILIES[option.family]
        is_categorical = option.family == "categorical"
        categories = _find_categories(self.rows.values[name]) if is_categorical else ()
        values = _read_values(self.rows, name, option.family, option.size, categories)
        is_measured = ~np.isnan(values)
        y = values[is_measured]
        if len(np.unique(y)) < 2:
            raise ValueError(f"The outcome {name!r} never varies in the data; remove it.")
        states = np.flatnonzero(self.can_emit[is_measured].any(0))
        centre, unit = family.standardize(y, option.size)
        prefixes = [f"{name} = {category}" for category in categories[1:]] or [name]
        locations = self._add_locations(family, prefixes, states, (centre, unit), parents)
        design = None
        effects = np.zeros((0, *locations.shape), int)
        if option.covariates is not None:
            design = VisitDesign.fit(option.covariates, self.rows.select_rows(is_measured))
            effects = self._add_effects(option, design, prefixes, states, unit)
        dispersions = self._add_dispersions(family, name, states, y)
        return OutcomeTerm(
            name, option.family, option.size, categories, states, design, locations, effects,
            dispersions,
        )  # fmt: skip

    def _add_locations(
        self,
        family: Family,
        prefixes: list[str],
        states: np.ndarray,
        standardization: tuple[float, float],
        parents: Mapping[int, int],
    ) -> np.ndarray:
        builder, (centre, unit) = self.builder, standardization
        indices: dict[int, list[int]] = {state: [] for state in states.tolist()}
        for state, row in indices.items():
            group = len(builder.rows) if len(prefixes) > 1 else -1
            for prefix in prefixes:
                label = f"{prefix} {family.location_name}: {self.state_labels[state]}"
                if row or state not in parents:
                    index = builder.add_normal(
                        label, family.link, centre, _LOCATION_SD, scale=unit, group=group
                    )
                else:
                    description = f"above that of {self.state_labels[parents[state]]}"
                    index = builder.add_parameter(
                        label, family.link, ScalarPrior(description, 1.0, _LOCATION_SD),
                        offset=centre, scale=unit, activation=Activation.SOFTPLUS, group=group,
                    )  # fmt: skip
                    builder.add_row_to(index, indices[parents[state]][0])
                row.append(index)
        return np.array(list(indices.values()))

    def _add_effects(
        self,
        option: Outcome,
        design: VisitDesign,
        prefixes: list[str],
        states: np.ndarray,
        unit: float,
    ) -> np.ndarray:
        is_additive = FAMILIES[option.family].link is IDENTITY
        kind, link = ("difference", IDENTITY) if is_additive else ("ratio", LOG)
        targets = ["all"] if option.shared_effects else [self.state_labels[k] for k in states]
        labels = [
            [f"{prefix} {kind} for {name}: {target}" for target in targets for prefix in prefixes]
            for name in design.names
        ]
        effects = design.add_effects(self.builder, labels, link, unit)
        effects = effects.reshape(len(labels), len(targets), len(prefixes))
        return np.broadcast_to(effects, (len(effects), len(states), len(prefixes))).copy()

    def _add_dispersions(
        self, family: Family, name: str, states: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        indices = np.empty((len(states), len(family.dispersions)), int)
        for column, dispersion in enumerate(family.dispersions):
            median = dispersion.compute_median(y)
            for row, state in enumerate(states):
                label = f"{name} {dispersion.name}: {self.state_labels[state]}"
                indices[row, column] = (
                    self.builder.add_bounded(label, dispersion.bounds, median, dispersion.sd)
                    if dispersion.bounds
                    else self.builder.add_normal(label, LOG, math.log(median), dispersion.sd)
                )
        return indices
