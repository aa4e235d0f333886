"""A model as a plain PyMC model, whose free variables are those of its posterior.

PyMC's predictive functions redraw any free variable that a trace lacks, so the names must match.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from ...core.links import LOG
from ...data.panel import Panel
from ..components import ModelComponents
from ..likelihood.panel_likelihood import PanelLikelihood
from ..parameters import ParameterLayout, Role
from ..priors.external import ExternalPrior
from ..priors.hierarchical import HierarchicalTerm
from ..priors.scalar import constrain, unconstrain
from .observe import observe_rates
from .ops import ObservedPanel


def build_pymc_model(
    components: ModelComponents,
    likelihood: PanelLikelihood,
    data: Panel,
    external_prior: ExternalPrior | None,
    source: Any,
) -> pm.Model:
    """Return a model with a variable for each block, and the data as the observed "state"."""
    layout, segments = components.layout, likelihood.segments
    with pm.Model(coords=layout.coords) as model:
        values = pt.zeros(len(layout.names))
        # Parents come last in the vector, and have no bounds, so their values equal theta.
        for role in reversed(list(layout.blocks)):
            block = layout.blocks[role]
            if role is Role.RATE and external_prior:
                variable = _create_external_rates(components, external_prior)
            else:
                variable = _BlockVariable(layout, role).register(values)
            if role is Role.EFFECT:
                pm.Deterministic(role.value, LOG.invert(variable, pt), dims=tuple(block.coords))
            values = values[layout.slices[role]].set(block.compute_values(variable, pt))
        design = pt.specify_shape(
            pm.Data("covariates", segments.design), (None, segments.design.shape[1])
        )
        groups = segments.groups if components.groups else None
        rates = components.rate_predictor.predict(values, design, groups, pt)
        matrix = components.compute_observation_matrix(values, pt)
        observe_rates(ObservedPanel("state", data, likelihood, source, values), rates, matrix)
    return model


def _create_external_rates(components: ModelComponents, prior: ExternalPrior) -> Any:
    """Run the user's function on the first transition of each rate parameter."""
    block, indices = components.layout.blocks[Role.RATE], components.rates.indices
    first = [indices.tolist().index(parameter) for parameter in range(len(block.labels))]
    rates = prior.create_rates([components.state_space.transitions[index] for index in first])
    model = pm.modelcontext(None)
    if Role.RATE.value in model.named_vars:
        return rates[block.entries]
    return pm.Deterministic(Role.RATE.value, rates[block.entries], dims=tuple(block.coords))


@dataclass(frozen=True, eq=False)
class _BlockVariable(Transform):
    """One block's variable, and the transform to its unconstrained, non-centred coordinates.

    The log density is that of theta, so it is relative to the link scale.
    """

    layout: ParameterLayout
    role: Role
    name = "link"

    @property
    def ndim_supp(self) -> int:
        return self.layout.blocks[self.role].entries.ndim

    @property
    def terms(self) -> list[Any]:
        return [term for role, term in self.layout.prior_terms if role is self.role]

    def register(self, parents: Any) -> Any:
        """Add the variable to the current model; `parents` holds the later blocks' values."""
        block = self.layout.blocks[self.role]
        core_dimensions = ",".join("ij"[: self.ndim_supp])
        return pm.CustomDist(
            block.variable_name,
            parents,
            dist=self.draw,
            logp=self.compute_logp,
            support_point=self.get_support_point,
            signature=f"(d)->({core_dimensions})",
            default_transform=self,
            dims=tuple(block.coords),
            class_name="BlockPrior",
        )

    def convert_to_variable(self, theta: Any) -> Any:
        block = self.layout.blocks[self.role]
        values = constrain(
            theta[self.layout.slices[self.role]], block.bounds[0], block.bounds[1], pt
        )
        return pt.specify_shape(block.compute_variable(values, pt), block.entries.shape)

    def convert_to_theta(self, variable: Any, parents: Any) -> Any:
        block = self.layout.blocks[self.role]
        theta = unconstrain(
            block.compute_values(variable, pt), block.bounds[0], block.bounds[1], pt
        )
        return parents[self.layout.slices[self.role]].set(theta)

    def draw(self, theta: Any, size: Any) -> Any:
        for term in self.terms:
            theta = theta[term.indices].set(term.draw(theta, lambda k: pm.Normal.dist(size=k), pt))
        return self.convert_to_variable(theta)

    def get_support_point(self, variable: Any, size: Any, theta: Any) -> Any:
        for term in self.terms:
            theta = theta[term.indices].set(term.draw(theta, pt.zeros, pt))
        return self.convert_to_variable(theta)

    def compute_logp(self, variable: Any, parents: Any) -> Any:
        theta = self.convert_to_theta(variable, parents)
        return sum(term.compute_log_density(theta, pt).sum() for term in self.terms)

    def _get_moments(self, inputs: tuple[Any, ...]) -> tuple[Any, Any, Any]:
        """Return the parents' values, and each parameter's conditional mean and log scale."""
        parents = inputs[1]
        means = log_scales = np.zeros(len(self.layout.names))
        for term in self.terms:
            if isinstance(term, HierarchicalTerm):
                means, log_scales = (
                    pt.zeros(len(means))[term.indices].set(x) for x in term.compute_moments(parents)
                )
        block = self.layout.slices[self.role]
        return parents, means[block], log_scales[block]

    def forward(self, value: Any, *inputs: Any) -> Any:
        parents, means, log_scales = self._get_moments(inputs)
        theta = self.convert_to_theta(value, parents)[self.layout.slices[self.role]]
        scores = (theta - means) * pt.exp(-log_scales)
        return pt.specify_shape(scores, len(self.layout.blocks[self.role].labels))

    def backward(self, value: Any, *inputs: Any) -> Any:
        parents, means, log_scales = self._get_moments(inputs)
        block = self.layout.slices[self.role]
        return self.convert_to_variable(parents[block].set(means + pt.exp(log_scales) * value))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.sum(self._get_moments(inputs)[2])
