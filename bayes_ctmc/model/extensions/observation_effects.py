"""Error and initial probabilities as expressions, with the effects of covariates on their odds."""

from dataclasses import dataclass

import numpy as np

from ...core.links import LOG
from ...kernels.fields import LOG_ZERO
from ..observation.misclassification import FIXED, MisclassificationModel
from .graph import Graph, Nodes
from .table import TableBuilder
from .visits import VisitDesign, VisitRows


@dataclass(frozen=True)
class OddsEffects:
    """Log odds ratios on some rows of the observation matrix."""

    design: VisitDesign
    indices: np.ndarray
    """For each entry of those rows and each design column, its coefficient or -1."""

    @classmethod
    def from_formula(
        cls,
        builder: TableBuilder,
        design: VisitDesign,
        observation: MisclassificationModel,
        rows: slice,
    ) -> OddsEffects:
        """Add an effect of each column on each estimated probability in `rows`."""
        parameters = observation.indices[rows]
        indices = np.full((*parameters.shape, len(design.names)), -1)
        targets = [observation.labels[index] for index in parameters[parameters >= 0]]
        labels = [[f"{name}: {target}" for target in targets] for name in design.names]
        indices[parameters >= 0] = design.add_effects(builder, labels, LOG).T
        return cls(design, indices)

    def create_shifts(
        self, graph: Graph, coefficients: Nodes, visits: VisitRows, is_needed: np.ndarray
    ) -> Nodes:
        """Return the change in each log odds, by visit."""
        matrix = self.design.evaluate(visits, is_needed)
        effects = graph.select_nodes(coefficients, self.indices)
        return graph.compute_dot(effects, matrix[:, None, None])


def create_log_probabilities(
    graph: Graph, observation: MisclassificationModel, rows: slice, values: Nodes, shifts: Nodes
) -> Nodes:
    """Return the log of `rows` of the observation matrix, with `shifts` added to the log odds."""
    indices, fixed = observation.indices[rows], observation.fixed[rows]
    is_shared = indices != FIXED
    log_odds = graph.add(graph.select_nodes(values, indices), shifts)
    log_shares = graph.log_softmax(np.where(is_shared, log_odds, graph.create_constant(LOG_ZERO)))
    log_remainders = np.log(np.maximum(1 - fixed.sum(1, keepdims=True), 1e-300))
    shared = graph.add_terms((1, log_shares), offsets=log_remainders)
    return np.where(is_shared, shared, graph.create_log_constant(fixed))
