"""Gompertz, Weibull and spline dependence on time or age, as columns of the design matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...data.panel import Panel
from ..spec import ModelSpec
from ..state_space import StateSpace
from .clocks import Clocks

TIME_TERM = "time_dependence"
AXIS = "(time axis)"
"""The column of a frame of covariates that holds the exact time or age."""
GOMPERTZ, WEIBULL, SPLINE = FAMILIES = "gompertz", "weibull", "spline"
_KNOT_COUNT = 8
_KNOT_QUANTILES = 0.01, 0.99
_MIN_AXIS_VALUE = 1e-300
_QUADRATURE_POINTS = 4


@dataclass(frozen=True)
class TimeDependence:
    """A column for each family in use, and then the penalised columns of the spline.

    The column of "gompertz" and of "spline" is the axis, and that of "weibull" is its logarithm.
    """

    families: tuple[str | None, ...]
    """For each transition."""
    age: str | None
    """The covariate that is the axis, or None for the data's time."""
    axis: Clocks
    """The rate, typical step and prediction limit of the axis."""
    starts_at_zero: bool
    means: np.ndarray
    scales: np.ndarray
    knots: np.ndarray
    knot_values: np.ndarray
    """Each penalised column at each knot. It is a natural cubic spline, linear beyond them."""
    spline_groups: np.ndarray
    """For each transition, the index of its spline, or -1."""

    @classmethod
    def from_spec(
        cls,
        spec: ModelSpec,
        data: Panel,
        space: StateSpace,
        clocks: Clocks,
        counts: np.ndarray,
        is_free: np.ndarray,
    ) -> TimeDependence:
        """Resolve `time_dependence`, over intervals at risk with these `counts`."""
        families = _resolve_families(spec.time_dependence, space, is_free)
        age = spec.age if isinstance(spec.age, str) else None
        rate = clocks.rates[0] if age else 1.0
        start = (data.covariates[age] if age else data.intervals["start"]).to_numpy(float)
        _validate_axis(data, start, counts > 0, families)
        start = start[counts > 0]
        length = rate * data.intervals["duration"].to_numpy()[counts > 0]
        nodes, node_weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
        points = (start[:, None] + length[:, None] * (nodes + 1) / 2).ravel()
        weights = np.outer(counts[counts > 0], node_weights).ravel()
        weights /= weights.sum()
        columns = _compute_family_columns(families, points)
        means = weights @ columns
        knots, knot_values = np.zeros(0), np.zeros((0, 0))
        if SPLINE in families:
            knots, knot_values = _fit_spline_basis(points, weights)
        axis = (
            clocks
            if age
            else Clocks.from_range(data, {AXIS: 1.0}, start.min(), (start + length).max())
        )
        return cls(
            families,
            age,
            axis,
            bool(start.min() == 0),
            means,
            np.sqrt(weights @ (columns - means) ** 2),
            knots,
            knot_values,
            _group_splines(spec, space, families),
        )

    @property
    def column_names(self) -> list[tuple[str, str]]:
        """The name of each column, and that of its term."""
        names = [family for family in FAMILIES if family in self.families]
        names += [f"{SPLINE}[{k + 1}]" for k in range(self.penalized_count)]
        return [(name, TIME_TERM) for name in names]

    @property
    def penalized_count(self) -> int:
        """The number of penalised columns."""
        return self.knot_values.shape[1]

    @property
    def column_transitions(self) -> list[list[int]]:
        """For each column, the transitions on which it has an effect; none if it is penalised."""
        return [
            [k for k, family in enumerate(self.families) if family == name]
            for name, _ in self.column_names
        ]

    @cached_property
    def _spline(self) -> Any:
        return _create_natural_spline(self.knots, self.knot_values)

    def evaluate(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the columns, for the AXIS of `frame`."""
        points = frame[AXIS].to_numpy(float)
        if WEIBULL in self.families and (points < 0).any():
            raise ValueError(
                f"A Weibull rate is not defined at {self.age or 'time'} {points.min():g}; "
                "it must be zero or more."
            )
        columns = _compute_family_columns(self.families, points)
        if not self.penalized_count:
            return columns
        inside = points.clip(self.knots[0], self.knots[-1])
        values = self._spline(inside) + self._spline(inside, 1) * (points - inside)[:, None]
        return np.hstack([columns, values])

    def list_terms(self, space: StateSpace) -> list[str]:
        """Return the terms of every transition. A spline includes those of a Gompertz rate."""
        included = {GOMPERTZ: [GOMPERTZ], WEIBULL: [WEIBULL], SPLINE: [GOMPERTZ, SPLINE]}
        pairs = zip(space.labels, self.families, strict=True)
        return [
            f"{name} on {self.age or 'time'}: {label}"
            for label, family in pairs
            if family
            for name in included[family]
        ]

    def describe(self, space: StateSpace) -> str:
        """Return sentences on each transition's family, and on the meaning of the estimates."""
        pairs = zip(space.labels, self.families, strict=True)
        families = ", ".join(f"{label} ({family})" for label, family in pairs if family)
        text = f"Rates that change with {self.age or 'time'}: {families}."
        if WEIBULL in self.families:
            text += " A Weibull rate rises if its shape is above one."
        return f"{text} Rates are for the middle of the follow-up."


def _resolve_families(
    option: Any, space: StateSpace, is_free: np.ndarray
) -> tuple[str | None, ...]:
    """One family is for every estimated rate; a dict gives each transition its own."""
    if isinstance(option, Mapping):
        named = {space.get_transition_index(key, TIME_TERM): x for key, x in option.items()}
    else:
        named = dict.fromkeys(np.flatnonzero(is_free).tolist(), option)
    for family in named.values():
        if not isinstance(family, str) or family not in FAMILIES:
            raise ValueError(
                f"time_dependence must be one of {list(FAMILIES)}, or a dict of them by "
                f"transition; got {family!r}."
            )
    return tuple(named.get(index) for index in range(len(space.pairs)))


def _validate_axis(
    data: Panel, start: np.ndarray, is_at_risk: np.ndarray, families: tuple[str | None, ...]
) -> None:
    if np.isnan(start[is_at_risk]).any():
        raise InputError(
            t"time_dependence needs each table's start time; pass {Option('start')}, or name a "
            t"column of ages in {Option('age')}."
        )
    is_negative = start < 0
    if WEIBULL in families and is_negative.any():
        interval = int(is_negative.argmax())
        raise ValueError(
            f"A Weibull rate needs times of zero or more, but an interval starts at "
            f"{start[interval]:g} ({data.describe_interval(interval)}). Count time from the "
            "start of the process, or use 'gompertz'."
        )


def _compute_family_columns(families: tuple[str | None, ...], points: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [
            np.log(np.maximum(points, _MIN_AXIS_VALUE)) if family == WEIBULL else points
            for family in FAMILIES
            if family in families
        ]
    )


def _create_natural_spline(knots: np.ndarray, values: np.ndarray) -> Any:
    from scipy.interpolate import CubicSpline

    return CubicSpline(knots, values, bc_type="natural")


def _fit_spline_basis(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots, and the values there of columns whose coefficients are exchangeable.

    The sum of the squared coefficients is proportional to the integral of the squared second
    derivative. The columns are uncorrelated with a line, and their variances sum to one.
    """
    lower, upper = np.quantile(points, _KNOT_QUANTILES, weights=weights, method="inverted_cdf")
    knots = np.linspace(lower, upper, _KNOT_COUNT)
    unit_knots = np.arange(_KNOT_COUNT, dtype=float)
    spline = _create_natural_spline(unit_knots, np.eye(_KNOT_COUNT))
    # Two Gauss nodes between each pair of knots integrate the squared second derivative exactly.
    nodes = unit_knots[:-1, None] + (np.polynomial.legendre.leggauss(2)[0] + 1) / 2
    _, singular_values, directions = np.linalg.svd(spline(nodes.ravel(), 2))
    values = (directions[:-2].T / singular_values[:-2])[:, ::-1]
    values *= np.sign(values[0])
    positions = np.interp(points, knots, unit_knots)
    root_weights = np.sqrt(weights)[:, None]
    line = np.vander(positions, 2) * root_weights
    columns = spline(positions) @ values * root_weights
    trends = np.linalg.lstsq(line, columns)[0]
    values = values - np.vander(unit_knots, 2) @ trends
    return knots, values / np.linalg.norm(columns - line @ trends)


def _group_splines(
    spec: ModelSpec, space: StateSpace, families: tuple[str | None, ...]
) -> np.ndarray:
    """Return each transition's spline, and check that transitions share only within a family."""
    shared = spec.shared_effects or {}
    listed = shared.get(TIME_TERM, ())
    if listed != "all":
        for index, other in enumerate(space.get_representatives(listed, "shared_effects")):
            if families[index] != families[other]:
                raise ValueError(
                    f"shared_effects joins the time dependence of {space.labels[other]} "
                    f"({families[other]}) and {space.labels[index]} ({families[index]}); "
                    "give them one family in time_dependence."
                )
    groups = shared.get(SPLINE, listed)
    representatives = space.get_representatives(
        [space.transitions] if groups == "all" else groups, "shared_effects"
    )
    is_spline = np.array(families) == SPLINE
    indices = np.full(len(families), -1)
    indices[is_spline] = pd.factorize(representatives[is_spline])[0]
    return indices
