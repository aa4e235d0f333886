"""Unobserved heterogeneity: each subject has the rates of one component of a mixture.

The components are the latent classes, each crossed with the quadrature nodes of the frailty.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import helmert

from ...core.links import LOG, LOGIT
from ..extension_options import is_integer_between
from ..priors.scalar import ScalarPrior
from ..rates import BaselineRates
from ..state_space import StateSpace
from .graph import Graph, Nodes
from .table import Activation, TableBuilder

MOVER_STAYER = "mover-stayer"
MAX_CLASSES = 10
DEFAULT_FRAILTY_NODES = 15
_MAX_FRAILTY_NODES = 101
_GAP_PRIOR = ScalarPrior("below the class before, on average", 1.0, 1.5)
_CONTRAST_PRIOR = ScalarPrior("below the class before, on average", 0.0, 1.0)


@dataclass(frozen=True)
class Mixture:
    """Its arrays are indices of coefficients."""

    log_odds: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """For each class after the first."""
    log_ratios: np.ndarray = field(default_factory=lambda: np.full((1, 1), -1))
    """By moving class and transition, against the first class; -1 for a ratio of one."""
    has_stayers: bool = False
    log_sd: int = -1
    node_count: int = 1

    @classmethod
    def from_options(
        cls, builder: TableBuilder, spec: Any, state_space: StateSpace, rates: BaselineRates
    ) -> Mixture:
        """Resolve `classes`, `frailty` and `frailty_nodes`, and add their parameters."""
        has_stayers = spec.classes == MOVER_STAYER
        class_count = 2 if has_stayers else 1 if spec.classes is None else spec.classes
        if not is_integer_between(class_count, 1, MAX_CLASSES):
            raise ValueError(
                f"classes must be an integer from 1 to {MAX_CLASSES}, or {MOVER_STAYER!r}; "
                f"got {spec.classes!r}."
            )
        names = ["stayer"] if has_stayers else [f"class {k}" for k in range(2, class_count + 1)]
        log_odds = [builder.add_normal(f"{x} probability", LOGIT, 0.0, 1.5, group=0) for x in names]
        log_ratios = [np.full(len(rates.indices), -1)]
        for name in () if has_stayers else names:
            log_ratios.append(_add_class(builder, name, state_space, rates, log_ratios[-1]))
        node_count = _get_node_count(spec)
        log_sd = builder.add_normal("frailty sd", LOG, math.log(0.5), 0.8) if spec.frailty else -1
        return cls(np.array(log_odds, int), np.array(log_ratios), has_stayers, log_sd, node_count)

    @property
    def class_labels(self) -> list[Any]:
        return ["mover", "stayer"] if self.has_stayers else list(range(1, len(self.log_ratios) + 1))

    @property
    def class_indices(self) -> np.ndarray:
        """The class of each component. The stayers, who need no frailty, are one last component."""
        moving = np.repeat(np.arange(len(self.log_ratios)), self.node_count)
        return np.append(moving, 1) if self.has_stayers else moving

    @property
    def component_labels(self) -> list[Any]:
        labels = [self.class_labels[index] for index in self.class_indices]
        if self.node_count == 1:
            return labels
        return [f"{label}, node {k % self.node_count + 1}" for k, label in enumerate(labels)]

    @property
    def is_stayer(self) -> np.ndarray:
        """Whether each component has no transitions."""
        return self.has_stayers & (self.class_indices == 1)

    def compute_quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Return standard normal scores and their weights.

        Equal spacing resolves a subject's peaked likelihood better than Gauss-Hermite nodes do,
        and has no extreme node whose rates would be slow to exponentiate.
        """
        if self.node_count == 1:
            return np.zeros(1), np.ones(1)
        scores = np.linspace(-1, 1, self.node_count) * min(math.sqrt(self.node_count - 1), 6)
        weights = np.exp(-(scores**2) / 2)
        weights /= weights.sum()
        return scores / math.sqrt(weights @ scores**2), weights

    def create_components(self, graph: Graph, coefficients: Nodes) -> tuple[Nodes, Nodes]:
        """Return each component's log probability, and its log rate ratio by transition."""
        scores, weights = self.compute_quadrature()
        classes = self.class_indices
        nodes = np.arange(len(classes)) % self.node_count
        log_classes = graph.log_softmax(np.append(graph.zero, coefficients[self.log_odds]))
        log_weights = np.log(np.where(self.is_stayer, 1, weights[nodes]))
        sd = graph.exp(graph.select_nodes(coefficients, np.array(self.log_sd)))
        ratios = graph.select_nodes(coefficients, self.log_ratios[classes * ~self.is_stayer])
        return (
            graph.add_terms((1, log_classes[classes]), offsets=log_weights),
            graph.add_terms((1, ratios), (scores[nodes, None], sd)),
        )


def _get_node_count(spec: Any) -> int:
    if not isinstance(spec.frailty, bool | None):
        raise ValueError(f"frailty must be True or False; got {spec.frailty!r}.")
    if spec.frailty_nodes is None:
        return DEFAULT_FRAILTY_NODES if spec.frailty else 1
    if not spec.frailty or not is_integer_between(spec.frailty_nodes, 5, _MAX_FRAILTY_NODES):
        raise ValueError(
            f"frailty_nodes needs frailty=True and an integer from 5 to {_MAX_FRAILTY_NODES}; "
            f"got {spec.frailty_nodes!r}."
        )
    return spec.frailty_nodes


def _add_class(
    builder: TableBuilder,
    name: str,
    state_space: StateSpace,
    rates: BaselineRates,
    previous: np.ndarray,
) -> np.ndarray:
    """Add a class's log rate ratios, whose mean is below that of the `previous` class.

    The first value gives the gap in the mean, and the others are orthonormal contrasts.
    """
    count, first = len(rates.priors), len(builder.rows)
    for parameter in range(count):
        shared = [state_space.labels[k] for k in np.flatnonzero(rates.indices == parameter)]
        builder.add_parameter(
            f"{name} rate ratio: {', '.join(shared)}",
            LOG,
            _CONTRAST_PRIOR if parameter else _GAP_PRIOR,
            activation=Activation.IDENTITY if parameter else Activation.SOFTPLUS,
        )
    for (row, column), weight in np.ndenumerate(np.c_[-np.ones(count), helmert(count).T]):
        builder.mixing[first + row, first + column] = weight
    for parameter, index in dict(zip(rates.indices, previous, strict=True)).items():
        if index >= 0:
            builder.add_row_to(first + parameter, index)
    return np.where(rates.is_free, first + rates.indices, -1)
