"""The resolved parts of a model, which hold everything that its draws depend on besides data."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.dimensions import TRANSITION
from ..core.links import IDENTITY, LOG, LOGIT
from .extensions.records import Extensions
from .observation.misclassification import MisclassificationModel
from .parameters import ParameterBlock, ParameterLayout, Role
from .predictors.design import Design
from .predictors.effects import Effects
from .predictors.linear_predictor import LinearPredictor
from .predictors.time_dependence import TIME_TERM, WEIBULL
from .priors.defaults import create_group_sd_prior
from .priors.hierarchical import Hierarchy
from .priors.scalar import ScalarPrior
from .rates import BaselineRates
from .state_space import StateSpace

_GROUP_PRIOR = ScalarPrior("Normal, learned from the other groups", 0.0, 1.0)
_SPLINE_PRIOR = ScalarPrior("Normal, with a learned smoothness", 0.0, 1.0)
_ORDERED_PRIOR = ScalarPrior("LogNormal, learned from moves of each length", 0.0, 1.0)


@dataclass(frozen=True)
class ModelComponents:
    """The parts, and the parameter layout and rate predictor that follow from them."""

    state_space: StateSpace
    rates: BaselineRates
    design: Design
    effects: Effects
    observation: MisclassificationModel
    groups: tuple[Any, ...]
    """The levels of the pooling column."""
    group_sd_prior: ScalarPrior | None
    extensions: Extensions | None = None

    @cached_property
    def layout(self) -> ParameterLayout:
        """The parameter vector."""
        blocks = [
            *self._create_rate_blocks(),
            *self._create_other_blocks(),
            *self._create_spline_blocks(),
        ]
        blocks += self.extensions.create_blocks() if self.extensions else []
        by_role = {block.role: block for block in blocks if block.labels}
        blocks_in_order = {role: by_role[role] for role in Role if role in by_role}
        dimension = sum(len(block.labels) for block in blocks)
        layout = ParameterLayout(
            blocks_in_order, Hierarchy.create_empty(dimension), self.rates.stay_states
        )

        trends, slices = self.rates.trends, layout.slices
        parents = np.full(dimension, -1)
        group_sds = np.arange(dimension)[slices[Role.GROUP_SD]]
        parents[slices[Role.GROUP_EFFECT]] = np.tile(group_sds, len(self.groups))
        if dependence := self.design.timeline.dependence:
            spline_sds = np.arange(dimension)[slices[Role.SPLINE_SD]]
            parents[slices[Role.SPLINE]] = np.repeat(spline_sds, dependence.penalized_count)
        parents[np.flatnonzero(trends.is_ordered)] = (
            slices[Role.HYPERPARAMETER].start + trends.spread_indices
        )
        loadings = np.pad(trends.loadings, ((0, dimension - len(trends.loadings)), (0, 0)))
        return ParameterLayout(
            blocks_in_order, Hierarchy(parents, loadings), self.rates.stay_states
        )

    @cached_property
    def rate_predictor(self) -> LinearPredictor:
        """The rates of the transitions. Without pooling, it has one group row of zeros."""
        rates, slices = self.rates, self.layout.slices
        effects = self.effects.indices
        effects = np.where(effects >= 0, effects + slices[Role.EFFECT].start, -1)
        if (dependence := self.design.timeline.dependence) and dependence.penalized_count:
            count, splines = dependence.penalized_count, dependence.spline_groups
            coefficients = slices[Role.SPLINE].start + count * splines + np.arange(count)[:, None]
            effects[-count:] = np.where(splines >= 0, coefficients, -1)
        starts = slices[Role.GROUP_EFFECT].start + len(rates.priors) * np.arange(len(self.groups))
        groups = np.where(rates.is_free, starts[:, None] + rates.indices, -1)
        indices = np.vstack(
            [rates.indices, effects, groups if self.groups else np.full(len(rates.indices), -1)]
        )
        offsets = np.zeros(indices.shape)
        offsets[0, ~rates.is_free] = np.log(rates.fixed[~rates.is_free])
        return LinearPredictor(indices, offsets, LOG)

    def compute_observation_matrix(self, values: Any, xp: Any = np) -> Any:
        """Return the emission and initial probabilities, from the whole vector of values."""
        log_odds = values[..., self.layout.slices[Role.OBSERVATION]]
        return self.observation.compute_matrix(log_odds, xp)

    def _create_rate_blocks(self) -> list[ParameterBlock]:
        """Return the blocks that have an entry for each transition."""
        rates = self.rates
        entries = rates.indices[rates.is_free]
        transitions = [self.state_space.labels[index] for index in np.flatnonzero(rates.is_free)]
        members: list[list[str]] = [[] for _ in rates.priors]
        for transition, index in zip(transitions, entries, strict=True):
            members[index].append(transition)
        labels = tuple(", ".join(shared) for shared in members)
        priors = tuple(
            _ORDERED_PRIOR if is_ordered else prior
            for prior, is_ordered in zip(rates.priors, rates.trends.is_ordered, strict=True)
        )
        coords = {TRANSITION: transitions}
        blocks = [ParameterBlock(Role.RATE, labels, priors, LOG, coords, entries)]
        if self.group_sd_prior is None:
            return blocks
        effect_labels = tuple(f"{group}: {label}" for group in self.groups for label in labels)
        effect_entries = len(labels) * np.arange(len(self.groups))[:, None] + entries
        effect_priors = (_GROUP_PRIOR,) * len(effect_labels)
        effect_coords = {"group": list(self.groups), **coords}
        sd_labels = tuple(f"sd: {label}" for label in labels)
        sd_priors = (self.group_sd_prior,) * len(labels)
        return [
            *blocks,
            ParameterBlock(
                Role.GROUP_EFFECT,
                effect_labels,
                effect_priors,
                IDENTITY,
                effect_coords,
                effect_entries,
            ),
            ParameterBlock(Role.GROUP_SD, sd_labels, sd_priors, LOG, coords, entries),
        ]

    def _create_spline_blocks(self) -> list[ParameterBlock]:
        """Return the penalised coefficients of each spline, and their standard deviations."""
        dependence = self.design.timeline.dependence
        if dependence is None or not dependence.penalized_count:
            return []
        transitions, splines = np.array(self.state_space.labels), dependence.spline_groups
        names = [", ".join(transitions[splines == k]) for k in range(splines.max() + 1)]
        terms = list(range(1, dependence.penalized_count + 1))
        labels = tuple(f"spline[{term}]: {name}" for name in names for term in terms)
        entries = np.arange(len(labels)).reshape(len(names), -1)
        coords: dict[str, list[Any]] = {"spline": names, "spline_term": terms}
        sd_labels = tuple(f"spline sd: {name}" for name in names)
        sd_priors = (create_group_sd_prior(),) * len(names)
        return [
            ParameterBlock(
                Role.SPLINE, labels, (_SPLINE_PRIOR,) * len(labels), IDENTITY, coords, entries
            ),
            ParameterBlock(
                Role.SPLINE_SD, sd_labels, sd_priors, LOG, {"spline": names}, np.arange(len(names))
            ),
        ]

    def _create_other_blocks(self) -> list[ParameterBlock]:
        """Return the blocks that have an entry for each parameter."""

        def create_block(
            role: Role, dimension: str, labels: Any, priors: Any, link: Any, *fields: Any
        ) -> ParameterBlock:
            coords = {dimension: list(labels)}
            return ParameterBlock(
                role, labels, priors, link, coords, np.arange(len(labels)), *fields
            )

        effects, observation, scaling = self.effects, self.observation, self.design.scaling
        effect_maps = (
            partial(_transform_effects, effects, x) for x in (scaling, np.linalg.inv(scaling))
        )
        observation_maps = (partial(f, observation) for f in (_compute_logits, _compute_log_odds))
        hyperpriors = dict(self.rates.trends.hyperpriors)
        names = self.design.column_names
        shapes = (k for k, x in enumerate(effects.cells[0]) if names[x] == (WEIBULL, TIME_TERM))
        return [
            create_block(
                Role.EFFECT,
                "effect",
                effects.labels,
                effects.priors,
                LOG,
                *effect_maps,
                tuple(shapes),
            ),
            create_block(
                Role.OBSERVATION,
                "reading",
                observation.labels,
                observation.priors,
                LOGIT,
                *observation_maps,
            ),
            create_block(
                Role.HYPERPARAMETER,
                "hyperparameter",
                tuple(hyperpriors),
                tuple(hyperpriors.values()),
                IDENTITY,
            ),
        ]


def _transform_effects(effects: Effects, matrix: np.ndarray, values: Any, xp: Any) -> Any:
    return effects.transform(values, matrix)


def _compute_logits(observation: MisclassificationModel, log_odds: Any, xp: Any) -> Any:
    return LOGIT.apply(observation.compute_probabilities(log_odds, xp), xp)


def _compute_log_odds(observation: MisclassificationModel, logits: Any, xp: Any) -> Any:
    return observation.compute_log_odds(LOGIT.invert(logits, xp), xp)
