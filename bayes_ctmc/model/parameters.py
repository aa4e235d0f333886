"""A model's parameters as one vector, in blocks that each give a named variable."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..core.links import LOG, SHAPE, Link, MixedLink
from .priors.hierarchical import HierarchicalTerm, Hierarchy
from .priors.mean_stay import MeanStayTerm
from .priors.normal import NormalTerm
from .priors.scalar import ScalarPrior, constrain, unconstrain
from .priors.tabulated import TabulatedTerm
from .priors.term import PriorTerm


class Role(StrEnum):
    """What a block does in the model. Each value is the name of its variable in a posterior."""

    RATE = "rate"
    EFFECT = "hazard_ratio"
    OBSERVATION = "probability"
    ODDS_RATIO = "odds_ratio"
    OUTCOME = "outcome"
    SOJOURN = "sojourn"
    HETEROGENEITY = "heterogeneity"
    SPLINE = "spline_coefficient"
    GROUP_EFFECT = "group_effect"
    GROUP_SD = "group_sd"
    SPLINE_SD = "spline_sd"
    HYPERPARAMETER = "ordered_prior"


EXTENSION_ROLES = (Role.ODDS_RATIO, Role.OUTCOME, Role.SOJOURN, Role.HETEROGENEITY)
SPLINE_ROLES = (Role.SPLINE, Role.SPLINE_SD)
# Tables and plots show these. They omit group effects, since a group may be a single subject.
REPORTED_ROLES = (Role.RATE, Role.EFFECT, Role.OBSERVATION, *EXTENSION_ROLES, Role.GROUP_SD)


def _keep_values(values: Any, xp: Any) -> Any:
    return values


@dataclass(frozen=True)
class ParameterBlock:
    """Consecutive parameters, and the variable that users see of them.

    The variable is ``link.invert(to_reported(values)[..., entries])``.
    """

    role: Role
    labels: tuple[str, ...]
    priors: tuple[ScalarPrior, ...]
    link: Link | MixedLink
    coords: Mapping[str, list[Any]]
    """The dimensions of the variable, with their labels."""
    entries: np.ndarray
    """The parameter behind each entry of the variable. Transitions may share one."""
    to_reported: Callable[[Any, Any], Any] = _keep_values
    from_reported: Callable[[Any, Any], Any] = _keep_values
    shapes: tuple[int, ...] = ()
    """The effects that tables show as Weibull shapes, and not as hazard ratios."""

    @property
    def variable_name(self) -> str:
        """The variable from which the values can be recovered; a hazard ratio may overflow."""
        return f"log_{self.role}" if self.role is Role.EFFECT else self.role.value

    @property
    def links(self) -> tuple[Link, ...]:
        """The link with which tables show each parameter."""
        if isinstance(self.link, MixedLink):
            return self.link.links
        return tuple(SHAPE if k in self.shapes else self.link for k in range(len(self.labels)))

    @property
    def table_link(self) -> Link | MixedLink:
        """`links`, for the entries along the last axis of the variable."""
        return MixedLink(self.links) if self.shapes else self.link

    @property
    def kinds(self) -> list[str]:
        """The name under which tables list each parameter."""
        return [SHAPE.name if link is SHAPE else self.role.value for link in self.links]

    @cached_property
    def bounds(self) -> np.ndarray:
        """The lower and upper bounds of the priors."""
        return np.array([(prior.lower, prior.upper) for prior in self.priors]).T

    def compute_variable(self, values: Any, xp: Any = np) -> Any:
        """Return the variable named `variable_name`, from the block's values."""
        reported = self.to_reported(values, xp)[..., self.entries]
        return reported if self.role is Role.EFFECT else self.link.invert(reported, xp)

    def compute_values(self, variable: Any, xp: Any = np) -> Any:
        """The inverse of `compute_variable`."""
        first_entries = np.unique(self.entries, return_index=True)[1]
        entries = variable[..., *np.unravel_index(first_entries, self.entries.shape)]
        reported = entries if self.role is Role.EFFECT else self.link.apply(entries, xp)
        return self.from_reported(reported, xp)


@dataclass(frozen=True)
class ParameterLayout:
    """The blocks, in the order of `Role`, and the joint prior of the vector theta.

    Priors are stated for theta. *Values* are theta constrained to the priors' bounds.
    """

    blocks: Mapping[Role, ParameterBlock]
    """The blocks that have parameters."""
    hierarchy: Hierarchy
    stay_states: np.ndarray = field(repr=False)

    @cached_property
    def slices(self) -> dict[Role, slice]:
        """The slice of the vector for every role; it is empty without a block."""
        sizes = [len(self.blocks[role].labels) if role in self.blocks else 0 for role in Role]
        ends = np.cumsum(sizes).tolist()
        return {
            role: slice(end - size, end) for role, size, end in zip(Role, sizes, ends, strict=True)
        }

    @cached_property
    def names(self) -> list[str]:
        """The name of each parameter."""
        return [label for block in self.blocks.values() for label in block.labels]

    @cached_property
    def roles(self) -> np.ndarray:
        """The role of each parameter."""
        return np.array([role.value for role, block in self.blocks.items() for _ in block.labels])

    @cached_property
    def priors(self) -> list[ScalarPrior]:
        """The prior of each parameter; for a joint prior, the part that describes it."""
        return [prior for block in self.blocks.values() for prior in block.priors]

    @cached_property
    def bounds(self) -> np.ndarray:
        """The lower and upper bound of each value."""
        return np.hstack([block.bounds for block in self.blocks.values()])

    @property
    def coords(self) -> dict[str, list[Any]]:
        """The labels along each dimension of the variables."""
        return {
            name: labels for block in self.blocks.values() for name, labels in block.coords.items()
        }

    @cached_property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each variable."""
        return {
            name: tuple(block.coords)
            for block in self.blocks.values()
            for name in (block.variable_name, block.role.value)
        }

    @cached_property
    def prior_terms(self) -> list[tuple[Role, PriorTerm]]:
        """The factors of the prior, each with the role of its block. Parents come first."""
        return [
            (role, term)
            for role in reversed(list(self.blocks))
            for term in self._create_terms(role)
        ]

    def _create_terms(self, role: Role) -> list[PriorTerm]:
        groups: dict[Any, list[int]] = {}
        for index in range(len(self.names))[self.slices[role]]:
            prior = self.priors[index]
            if self.hierarchy.parents[index] >= 0:
                key: Any = HierarchicalTerm, None
            elif role is Role.RATE and self.stay_states[index] >= 0:
                key = MeanStayTerm, self.stay_states[index]
            else:
                key = (NormalTerm, None) if prior.table is None else (TabulatedTerm, prior)
            groups.setdefault(key, []).append(index)
        terms: list[PriorTerm] = []
        for (family, _), members in groups.items():
            indices, prior = np.array(members), self.priors[members[0]]
            if family is HierarchicalTerm:
                terms.append(HierarchicalTerm(indices, self.hierarchy))
            elif family is MeanStayTerm:
                terms.append(MeanStayTerm(indices, prior.mean, prior.scale))
            elif family is TabulatedTerm:
                terms.append(TabulatedTerm(indices, prior))
            else:
                moments = np.array([(self.priors[k].mean, self.priors[k].scale) for k in members])
                terms.append(NormalTerm(indices, *moments.T))
        return terms

    def constrain(self, theta: np.ndarray) -> np.ndarray:
        """Return the values of theta."""
        return constrain(theta, *self.bounds)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `constrain`."""
        return unconstrain(values, *self.bounds)

    def compute_log_prior(self, theta: np.ndarray) -> np.ndarray:
        """Return each parameter's contribution to the log prior density."""
        log_prior = np.empty(theta.shape)
        for _, term in self.prior_terms:
            log_prior[..., term.indices] = term.compute_log_density(theta)
        return log_prior

    def draw_prior(
        self, count: int, rng: np.random.Generator, *, stratified: bool = False
    ) -> np.ndarray:
        """Draw theta. If `stratified`, each marginal is spread evenly over its quantiles."""

        def draw_scores(size: int) -> np.ndarray:
            if not stratified:
                return rng.standard_normal((count, size))
            return rng.permuted(
                np.tile(ndtri((np.arange(count) + 0.5) / count), (size, 1)), axis=1
            ).T

        theta = np.zeros((count, len(self.names)))
        for _, term in self.prior_terms:
            theta[:, term.indices] = term.draw(theta, draw_scores)
        return theta

    def compute_reported(self, values: np.ndarray) -> np.ndarray:
        """Return each parameter on the link scale of its variable, in the covariates' own units."""
        blocks = self.blocks.items()
        parts = [block.to_reported(values[..., self.slices[role]], np) for role, block in blocks]
        return np.concatenate(parts, axis=-1)

    def compute_variables(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the variables of a posterior, by name."""
        variables = {}
        for role, block in self.blocks.items():
            variables[block.variable_name] = block.compute_variable(values[..., self.slices[role]])
            if role is Role.EFFECT:
                variables[role.value] = LOG.invert(variables[block.variable_name])
        return variables

    def compute_values(self, variables: Mapping[str, Any]) -> np.ndarray:
        """The inverse of `compute_variables`."""
        parts = [
            block.compute_values(variables[block.variable_name]) for block in self.blocks.values()
        ]
        return np.concatenate(parts, axis=-1)
