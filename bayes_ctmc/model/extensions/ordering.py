"""The order of hidden states that neither the data's codes nor the model's options tell apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..observation.misclassification import FIXED, MisclassificationModel
from ..predictors.effects import Effects
from ..rates import BaselineRates
from ..state_space import StateSpace


def describe_transitions(
    state_space: StateSpace, rates: BaselineRates, effects: Effects
) -> np.ndarray:
    """Return a square matrix of text that is equal for transitions with the same options."""
    descriptions = np.full(state_space.adjacency.shape, "", object)
    for transition, pair in enumerate(state_space.pairs):
        parts: list[Any] = [rates.fixed[transition]]
        columns = [(rates.indices, rates.priors), *((x, effects.priors) for x in effects.indices)]
        for indices, priors in columns:
            if (index := indices[transition]) >= 0:
                prior = priors[index]
                parts.append((prior.description, prior.mean, np.count_nonzero(indices == index)))
            parts.append(index >= 0)
        descriptions[pair] = repr(parts)
    return descriptions


def describe_states(observation: MisclassificationModel, membership: np.ndarray) -> list[Any]:
    """Return each state's codes, among those in `membership`, and its fixed probabilities."""
    count = membership.shape[1]
    has_errors = observation.support[:count].sum(1) > 1
    is_anchored = has_errors | observation.support[:count][has_errors].any(0)
    initial = np.where(observation.indices[count:] == FIXED, observation.fixed[count:], -1)
    return [
        (*membership[:, state], *initial[:, state], state if is_anchored[state] else None)
        for state in range(count)
    ]


def find_ordering_parents(transitions: np.ndarray, states: list[Any]) -> dict[int, int]:
    """Return, for each ordered state, an earlier state whose location must be lower.

    Each state is the lowest among those to which a symmetry can map it while fixing all earlier
    states. Exactly one relabelling of any parameter values satisfies all these constraints.
    """

    def extend(images: list[int]) -> Iterator[list[int]]:
        state = len(images) - 1
        sources = np.arange(len(images))
        if states[state] != states[images[-1]] or not np.array_equal(
            transitions[np.ix_(sources, sources)], transitions[np.ix_(images, images)]
        ):
            return
        if len(images) == len(states):
            yield images
        for image in range(len(states)):
            if image not in images:
                yield from extend([*images, image])

    return {
        image: state
        for state in range(len(states))
        for image in range(state + 1, len(states))
        if next(extend([*range(state), image]), None)
    }
