"""Categorical emissions and initial probabilities, with their NumPy, PyMC and numba forms."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ...core.links import LOG, LOGIT
from ...data.panel import Panel
from ...kernels.jit import inner_kernel
from ..predictors.linear_predictor import LinearPredictor
from ..priors.defaults import ERROR_PRIOR, INITIAL_PRIOR
from ..priors.scalar import ScalarPrior
from ..spec import validate_prior
from ..state_space import StateSpace, get_state_index, get_state_pair

REFERENCE, FIXED = -1, -2
UNWEIGHTED = -1
"""In place of a row of initial probabilities: each possible first state has weight one."""


@dataclass(frozen=True)
class MisclassificationModel:
    """An `ObservationModel` in which each true state can be recorded as another.

    Its matrix has a row of emission probabilities for each state, followed by rows of initial
    probabilities. Each entry is `fixed`, or shares the rest of its row through a softmax.
    """

    indices: np.ndarray
    """Each entry's parameter, the log odds against its row's REFERENCE; or REFERENCE or FIXED."""
    fixed: np.ndarray
    priors: tuple[ScalarPrior, ...]
    labels: tuple[str, ...]
    initial_rows: np.ndarray
    """For each code at a first visit, its row of initial probabilities, or UNWEIGHTED."""
    is_misclassified: bool
    initial_time: float | None = None
    """The time or age at which the initial probabilities hold; None for each first visit."""

    @classmethod
    def from_options(
        cls,
        data: Panel,
        state_space: StateSpace,
        errors: Any,
        initial: Any,
        can_start: np.ndarray | None = None,
    ) -> MisclassificationModel:
        """Resolve the options `misclassification` and `initial`.

        An uncertain first state is among those in `can_start`, by default the transient ones.
        """
        can_start = state_space.is_transient if can_start is None else can_start
        states, state_count = state_space.states, len(state_space.states)
        is_misclassified = errors is not None or initial not in (None, False)
        is_uncertain, distributions = _find_initial_supports(data, can_start, is_misclassified)
        initial_rows = np.full(len(data.codes), UNWEIGHTED)
        if is_misclassified:
            initial_rows[:] = 0
        elif initial is not False:
            initial_rows[list(distributions)] = range(len(distributions))

        indices = np.full((state_count + max(initial_rows.max(), 0) + 1, state_count), FIXED)
        np.fill_diagonal(indices, REFERENCE)
        fixed = np.zeros(indices.shape)
        free = _read_errors(states, errors or (), fixed)
        if initial not in (None, False):
            fixed[state_count] = _read_initial(states, initial)
        elif not is_uncertain or (initial is False and not is_misclassified):
            fixed[state_count] = 1 / state_count
        else:
            for row, (code, support) in enumerate(distributions.items(), state_count):
                indices[row, support[0]] = REFERENCE
                suffix = "" if is_misclassified else f" if {data.codes[code]}"
                for state in support[1:]:
                    free[row, state] = f"starts in {states[state]}{suffix}", INITIAL_PRIOR
        cells = sorted(free)
        for index, cell in enumerate(cells):
            indices[cell] = index
        labels, priors = (tuple(free[cell][k] for cell in cells) for k in range(2))
        return cls(indices, fixed, priors, labels, initial_rows, is_misclassified)

    @property
    def support(self) -> np.ndarray:
        """Which entries of the matrix can be positive."""
        return (self.indices != FIXED) | (self.fixed > 0)

    @cached_property
    def _odds(self) -> LinearPredictor:
        indices = np.maximum(self.indices, REFERENCE)[None]
        return LinearPredictor(indices, np.zeros(indices.shape), LOG)

    def compute_matrix(self, log_odds: Any, xp: Any = np) -> Any:
        """Return the emission and initial probabilities, from parameters along the last axis."""
        is_shared = self.indices != FIXED
        odds = is_shared * (self._odds.predict_baseline(log_odds, xp) if self.priors else 1.0)
        total = odds.sum(-1, keepdims=True) + ~is_shared.any(-1, keepdims=True)
        return self.fixed + odds / total * (1 - self.fixed.sum(-1, keepdims=True))

    def compute_probabilities(self, log_odds: Any, xp: Any = np) -> Any:
        """Return the free entries of the matrix, which are the reported parameters."""
        return self.compute_matrix(log_odds, xp)[..., *np.nonzero(self.indices >= 0)]

    def compute_log_odds(self, probabilities: Any, xp: Any = np) -> Any:
        """The inverse of `compute_probabilities`."""
        rows = np.nonzero(self.indices >= 0)[0]
        is_same_row = (rows[:, None] == rows).astype(float)
        reference = 1 - self.fixed.sum(1)[rows] - probabilities @ is_same_row
        return LOG.apply(probabilities, xp) - LOG.apply(reference, xp)


def _find_initial_supports(
    data: Panel, can_start: np.ndarray, is_misclassified: bool
) -> tuple[bool, dict[int, list[int]]]:
    """Return whether any first state is uncertain, and the states of each initial distribution.

    With misclassification there is one distribution. Otherwise each censoring code that occurs at
    a first visit has its own. The first state of each is its reference.
    """
    first = data.intervals[data.is_first_interval]
    counts = np.bincount(first["origin"], first["weight"], len(data.codes))
    membership = data.membership
    censored_codes = np.flatnonzero((counts > 0) & (membership.sum(1) > 1)).tolist()
    if is_misclassified:
        counts = counts[: len(data.states)]
        reference = int(counts.argmax())
        others = np.flatnonzero(can_start | (counts > 0)).tolist()
        is_uncertain = bool(censored_codes) or not first["origin_known"].all()
        return is_uncertain, {0: [reference, *(state for state in others if state != reference)]}
    supports = {}
    for code in censored_codes:
        possible = membership[code] & can_start
        supports[code] = np.flatnonzero(possible if possible.any() else membership[code]).tolist()
    return bool(supports), supports


def _read_errors(
    states: tuple[Hashable, ...], errors: Any, fixed: np.ndarray
) -> dict[tuple[int, int], Any]:
    """Write the known error probabilities to `fixed`; return the label and prior of the others."""
    free = {}
    for pair in errors:
        true_state, observed = get_state_pair(states, pair, "misclassification")
        value = errors[pair] if isinstance(errors, Mapping) else None
        if isinstance(value, Real):
            fixed[true_state, observed] = value
            continue
        prior = ERROR_PRIOR if value is None else validate_prior(value, LOGIT, "misclassification")
        free[true_state, observed] = f"{states[true_state]} read as {states[observed]}", prior
    if not (fixed >= 0).all() or (fixed.sum(1) >= 1).any():
        raise ValueError(
            "A state's fixed error rates must not be negative, and must sum to less than 1."
        )
    return free


def _read_initial(states: tuple[Hashable, ...], initial: Any) -> np.ndarray:
    if isinstance(initial, Mapping):
        probabilities = np.zeros(len(states))
        for state, probability in initial.items():
            probabilities[get_state_index(states, state, "initial")] = probability
    else:
        probabilities = np.asarray(initial, float)
    is_valid = probabilities.shape == (len(states),) and (probabilities >= 0).all()
    if not is_valid or abs(probabilities.sum() - 1) > 1e-6:
        raise ValueError(
            f"initial needs probabilities that sum to 1 over {list(states)}; got {initial!r}."
        )
    return probabilities


@inner_kernel
def fill_matrix(
    indices: np.ndarray,
    fixed: np.ndarray,
    state_count: int,
    log_odds: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """The numba form of `compute_matrix`, on flat arrays."""
    for row in range(0, len(indices), state_count):
        remainder = 1.0
        total = 0.0
        for k in range(row, row + state_count):
            matrix[k] = (
                math.exp(log_odds[indices[k]]) if indices[k] >= 0 else indices[k] == REFERENCE
            )
            remainder -= fixed[k]
            total += matrix[k]
        for k in range(row, row + state_count):
            matrix[k] = fixed[k] if indices[k] == FIXED else matrix[k] * remainder / total


@inner_kernel
def add_matrix_gradient(
    indices: np.ndarray,
    state_count: int,
    matrix: np.ndarray,
    cotangent: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The reverse pass of `fill_matrix`."""
    for row in range(0, len(indices), state_count):
        remainder = weighted_sum = 0.0
        for k in range(row, row + state_count):
            if indices[k] != FIXED:
                remainder += matrix[k]
                weighted_sum += matrix[k] * cotangent[k]
        for k in range(row, row + state_count):
            if indices[k] >= 0:
                gradient[indices[k]] += matrix[k] * (cotangent[k] - weighted_sum / remainder)
