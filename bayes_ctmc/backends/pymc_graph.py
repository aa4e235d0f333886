"""A PyMC model as functions of theta, the concatenation of its unconstrained variables."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad, rvs_in_graph
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from ..model.pymc_form.ops import ObservedPanel, PointwiseLogLikelihood
from .pymc_callback import CompiledGraph

# These graphs run on whole batches, or only for prior draws, so they are interpreted.
_MODE = "FAST_COMPILE"
_BATCH_NUMBERS = 5_000_000
# Draws from an improper prior are replaced by these, on the unconstrained scale.
_IMPROPER_PRIOR_SD = 10.0


def _concatenate_flat(tensors: Sequence[Any]) -> Any:
    return pt.concatenate([pt.as_tensor(x, allow_xtensor_conversion=True).ravel() for x in tensors])


class PyMCGraph:
    """The observed panels of a model, and its free variables."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.panels: list[ObservedPanel] = []
        self.panel_inputs: list[Any] = []
        """For each panel, its rates and then its observation matrix, from the value variables."""
        self.panel_variables = []
        self._workspaces: dict[Any, ObservedPanel] = {}
        for variable in model.observed_RVs:
            nodes = (tensor.owner for tensor in ancestors(model.logp(vars=[variable], sum=False)))
            for node in nodes:
                if node and isinstance(node.op, PointwiseLogLikelihood):
                    self.panels.append(node.op.panel)
                    self.panel_inputs += node.inputs[:2]
                    self.panel_variables.append(variable)
                    self._workspaces[node.inputs[-1]] = node.op.panel
        if not self.panels:
            raise ValueError("bc.sample needs a PyMC model that calls bc.observe; use pm.sample.")
        if not model.free_RVs or model.discrete_value_vars:
            raise ValueError(
                "bc.sample needs at least one free variable, and only continuous ones. Sum out "
                f"the discrete ones, {model.discrete_value_vars}, as pm.Mixture does."
            )
        point = make_initial_point_fn(model=model, return_transformed=True)(0)
        values = [point[variable.name] for variable in model.value_vars]
        self.shapes = [np.shape(value) for value in values]
        self.initial_theta = np.concatenate([np.ravel(value) for value in values]).astype(float)

    def _replace_values(self, outputs: Sequence[Any]) -> tuple[Any, list[Any]]:
        """Return theta, and `outputs` with slices of it in place of the value variables."""
        theta = pt.dvector("theta", shape=self.initial_theta.shape)
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        replacements = {
            variable: theta[end - math.prod(shape) : end].reshape(shape).astype(variable.dtype)
            for variable, shape, end in zip(self.model.value_vars, self.shapes, ends, strict=True)
        }
        tensors = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
        return theta, graph_replace(tensors, replacements, strict=False)

    def create_function(self, outputs: Sequence[Any]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Return a function from rows of theta to `outputs`, which use the value variables."""
        theta, tensors = self._replace_values(outputs)
        batch = pt.dmatrix("batch", shape=(None, len(self.initial_theta)))
        batched = vectorize_graph(tensors, {theta: batch})
        function = pytensor.function([batch], batched, mode=_MODE, on_unused_input="ignore")

        def evaluate(rows: np.ndarray) -> list[np.ndarray]:
            with np.errstate(all="ignore"):
                results = zip(function(rows), tensors, strict=True)
            return [
                np.broadcast_to(x, (len(rows), *x.shape[x.ndim - tensor.ndim :]))
                for x, tensor in results
            ]

        return evaluate

    def count_batches(self, draw_count: int) -> int:
        """Return the number of batches that keeps a generator for each interval within memory."""
        size = sum(
            len(panel.likelihood.segments.groups) * len(panel.data.states) ** 2
            for panel in self.panels
        )
        return min(draw_count * size // _BATCH_NUMBERS + 1, draw_count)

    def compile_density(self, prior_power: float) -> CompiledGraph:
        """Compile the log density. The power applies to variables without random parents."""
        model = self.model
        logp = model.logp()
        if prior_power != 1:
            roots = [
                rv
                for rv in model.free_RVs
                if not set(ancestors(rv.owner.inputs)) & set(model.free_RVs)
            ]
            logp += (prior_power - 1) * model.logp(vars=roots)
        if not model.check_bounds:
            logp = rewrite_graph(logp, include=["local_remove_check_parameter"])
        logp = rewrite_pregrad(logp)
        gradient = _concatenate_flat(pt.grad(logp, model.value_vars))
        theta, outputs = self._replace_values([logp, gradient])
        with model:
            return CompiledGraph(theta, outputs[0], outputs[1], self._workspaces)

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw theta from the free variables' distributions. Potentials are ignored."""
        model, outputs, proper = self.model, [], {}
        for rv, shape in zip(model.free_RVs, self.shapes, strict=True):
            transform = model.rvs_to_transforms[rv]
            outputs.append(transform.forward(rv, *rv.owner.inputs) if transform else rv)
            if isinstance(rv.owner.op, FlatRV | HalfFlatRV):
                family = pm.Normal if isinstance(rv.owner.op, FlatRV) else pm.LogNormal
                proper[rv] = family.dist(0, _IMPROPER_PRIOR_SD, size=shape)
        theta = _concatenate_flat(outputs)
        theta = graph_replace(theta, proper) if proper else theta
        with np.errstate(all="ignore"):
            draws = pm.draw(theta, max(count, 2), random_seed=rng, mode=_MODE)[:count]
        return np.nan_to_num(draws, posinf=700, neginf=-700)

    def convert_to_value_graph(self, tensor: Any) -> Any | None:
        """Return a tensor in terms of the value variables; None if it is not from this model."""
        (converted,) = self.model.replace_rvs_by_values([tensor])
        return None if rvs_in_graph(converted) else converted
