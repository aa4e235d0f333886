"""Estimands on which separate modes disagree, and what would tell those modes apart."""

import numpy as np

from ...inference.mode_search.starts import has_long_cycle
from ...inference.mode_search.symmetries import Symmetries
from ...model.model import Model
from ...results.fit_result import FitResult
from .likelihood_evidence import are_modes_connected

MIN_MODE_MASS = 0.01


def find_major_modes(labels: np.ndarray) -> np.ndarray:
    """Return the modes with enough mass, and enough draws, to judge."""
    return np.flatnonzero(np.bincount(labels) >= min(max(MIN_MODE_MASS * len(labels), 10), 40))


def differs_between_modes(draws: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each row has disjoint 98% intervals in two major modes."""
    modes = find_major_modes(labels)
    if len(modes) < 2:
        return np.zeros(len(draws), bool)
    intervals = np.array([np.quantile(draws[:, labels == x], [0.01, 0.99], axis=1) for x in modes])
    return intervals[:, 0].max(0) > intervals[:, 1].min(0)


def find_posterior_aliases(result: FitResult, draws: np.ndarray) -> np.ndarray:
    """Whether each row of `draws` differs between modes, and the likelihood falls between them."""
    is_aliased = differs_between_modes(draws, result.mode_labels)
    if is_aliased.any() and are_modes_connected(result, find_major_modes(result.mode_labels)):
        return np.zeros(len(draws), bool)
    return is_aliased


def format_remedy(model: Model, mode_values: np.ndarray) -> str:
    """Say what would separate modes, given a row of parameter values for each."""
    model = model.with_default_priors
    first, *others = mode_values[:, : len(model.layout.names)]
    images = Symmetries(model).relabel_states(first)
    if any(
        abs(image - other).sum() < abs(first - other).sum() / 2
        for image in images
        for other in others
    ):
        return "They relabel states, so only observing those states can tell them apart."
    if has_long_cycle(model.state_space):
        return "Visits at another interval can tell them apart."
    return "They are different explanations, which more data can tell apart."
