"""The effects that link design columns to transitions, and their priors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.links import IDENTITY
from ..priors.defaults import CONTRAST_PRIOR, SLOPE_PRIOR, create_weibull_prior
from ..priors.scalar import ScalarPrior
from ..spec import ModelSpec, validate_prior
from ..state_space import StateSpace
from .design import Design
from .time_dependence import TIME_TERM, WEIBULL


@dataclass(frozen=True)
class Effects:
    """The log hazard ratios, which are parameters on the scaled columns."""

    indices: np.ndarray
    """For each column and transition, the index of its effect, or -1."""
    labels: tuple[str, ...]
    priors: tuple[ScalarPrior, ...]

    @classmethod
    def from_spec(
        cls,
        spec: ModelSpec,
        state_space: StateSpace,
        design: Design,
        column_transitions: Sequence[Sequence[int]],
    ) -> Effects:
        """Create an effect for each column and each of its transitions, unless they share one."""
        shared = spec.shared_effects or {}
        _validate_names(design, shared, "shared_effects")
        indices = np.full((len(design.column_names), len(state_space.pairs)), -1)
        numbers: dict[tuple[str, int], int] = {}
        for column, (name, term) in enumerate(design.column_names):
            groups = shared.get(name, shared.get(term, ()))
            groups = [state_space.transitions] if groups == "all" else groups
            representatives = state_space.get_representatives(groups, "shared_effects")
            for transition in column_transitions[column]:
                key = name, representatives[transition]
                indices[column, transition] = numbers.setdefault(key, len(numbers))
        members: list[list[str]] = [[] for _ in numbers]
        for column, transition in np.argwhere(indices >= 0).tolist():
            members[indices[column, transition]].append(state_space.labels[transition])
        labels = tuple(
            f"{name}: {'all' if len(names) == len(state_space.pairs) > 2 else ', '.join(names)}"
            for (name, _), names in zip(numbers, members, strict=True)
        )
        return cls(indices, labels, _get_priors(spec.effect_prior, state_space, design, indices))

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The first column and transition of each effect."""
        return _find_cells(self.indices)

    def transform(self, effects: Any, matrix: np.ndarray) -> Any:
        """Multiply each transition's effects, along the last axis, by a matrix over the columns."""
        columns, transitions = self.cells
        sources = self.indices[:, transitions].T
        weights = np.where(sources >= 0, matrix[columns], 0)
        # Only the few columns that are mixed with each effect's own are gathered.
        order = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights != 0).sum(1).max()]
        sources, weights = (np.take_along_axis(array, order, 1) for array in (sources, weights))
        return (effects[..., np.maximum(sources, 0)] * weights).sum(-1)


def get_default_priors(design: Design, columns: np.ndarray) -> tuple[ScalarPrior, ...]:
    """Return the default prior of an effect on each of `columns`."""
    priors = [CONTRAST_PRIOR if is_contrast else SLOPE_PRIOR for is_contrast in design.is_contrast]
    if design.contrast_means is not None:
        means = np.linalg.solve(design.term_scaling, design.contrast_means)
        # A description is of the reported contrast, which may mix several scaled columns.
        reported_means = (design.contrast_means * design.column_units).round(2) + 0.0
        scale = CONTRAST_PRIOR.scale
        for k in np.flatnonzero(design.is_contrast & (abs(means) + abs(reported_means) > 1e-12)):
            description = f"Normal({reported_means[k]:g}, {scale:g})"
            priors[k] = ScalarPrior(description, float(means[k]), scale)
    dependence = design.timeline.dependence
    if dependence and dependence.starts_at_zero and WEIBULL in dependence.families:
        column = design.column_names.index((WEIBULL, TIME_TERM))
        priors[column] = create_weibull_prior(1 / design.scaling[column, column])
    return tuple(priors[k] for k in columns)


def is_coding_invariant(effect_prior: Any) -> bool:
    """Whether the general prior is a centred normal, under which levels can be exchangeable."""
    return not isinstance(effect_prior, ScalarPrior) or (
        effect_prior.table is None and not effect_prior.mean
    )


def get_stated_terms(effect_prior: Any) -> set[str]:
    """Return the terms and columns that `effect_prior` gives a prior per original unit."""
    keys = effect_prior if isinstance(effect_prior, Mapping) else ()
    return {_split_key(key)[0] for key in keys}


def _split_key(key: Any) -> tuple[str, Any]:
    """Split a key of `effect_prior` into a term and a transition, which may be None."""
    if isinstance(key, tuple) and len(key) in (2, 3):
        return key[0], key[1] if len(key) == 2 else key[1:]
    if isinstance(key, str) and " -> " in key.rpartition(": ")[2] and ": " in key:
        term, _, transition = key.rpartition(": ")
        return term, transition
    return key, None


def _find_cells(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    effects, first = np.unique(indices, return_index=True)
    return np.divmod(first[effects >= 0], indices.shape[1])


def _validate_names(design: Design, names: Collection[str], option: str) -> None:
    known = sorted({name for pair in design.column_names for name in pair})
    for name in names:
        if name not in known:
            raise ValueError(f"{option} names {name!r}, but the model's terms are {known}.")


def _get_priors(
    option: Any, state_space: StateSpace, design: Design, indices: np.ndarray
) -> tuple[ScalarPrior, ...]:
    """Return each effect's prior. One for a transition overrides one for a column or a term."""
    columns, _ = _find_cells(indices)
    priors = list(get_default_priors(design, columns))
    if option is None:
        return tuple(priors)
    if not isinstance(option, Mapping):
        return (validate_prior(option, IDENTITY, "effect_prior"),) * len(columns)
    _validate_names(design, get_stated_terms(option), "effect_prior")
    entries = []
    for key, value in option.items():
        name, transition = _split_key(key)
        by_transition = value.items() if isinstance(value, Mapping) else [(transition, value)]
        entries += [(name, *entry) for entry in by_transition]
    terms = {term for _, term in design.column_names}
    entries.sort(key=lambda entry: (entry[1] is not None, entry[0] not in terms))
    for name, transition, prior in entries:
        cells = indices[[name in pair for pair in design.column_names]]
        if transition is not None:
            cells = cells[:, state_space.get_transition_index(transition, "effect_prior")]
        if (cells < 0).all():
            raise ValueError(
                f"effect_prior names {name!r} for {transition!r}, which it does not affect."
            )
        effects = np.unique(cells[cells >= 0])
        for column in np.unique(columns[effects]):
            factor = 1 / design.scaling[column, column]
            scaled = validate_prior(prior, IDENTITY, "effect_prior").rescale(factor)
            for effect in effects[columns[effects] == column]:
                priors[effect] = scaled
    return tuple(priors)
