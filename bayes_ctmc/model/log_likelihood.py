"""The log-likelihood of a generator that is given as numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from ..core.dimensions import FROM, TO
from .model import Model


def extract_rates(model: Model, generator: Any) -> np.ndarray:
    """Return the rate of each of the model's transitions; NaN for withdrawal."""
    state_space = model.state_space
    states = list(state_space.user_states)
    if isinstance(generator, xr.DataArray):
        generator = generator.sel({FROM: states, TO: states}).transpose(..., FROM, TO)
    matrix = np.asarray(generator, float)
    if matrix.shape != (len(states),) * 2:
        raise ValueError(
            f"Give one square generator over the states {states}, not shape {matrix.shape}."
        )
    is_allowed = state_space.adjacency[: len(states), : len(states)] | np.eye(
        len(states), dtype=bool
    )
    for origin, destination in np.argwhere((matrix != 0) & ~is_allowed):
        raise ValueError(
            f"The generator has a rate from {states[origin]!r} to {states[destination]!r}, which "
            "the model does not allow. Set it to zero, or allow the transition."
        )
    if np.isfinite(matrix).all() and (abs(matrix.sum(1)) > 0.02 * abs(matrix).sum(1) + 0.02).any():
        raise ValueError(
            "A generator's rows sum to zero, and these do not. Is it a transition matrix?"
        )
    padded = np.pad(matrix, (0, len(state_space.states) - len(states)), constant_values=np.nan)
    return padded[state_space.origins, state_space.destinations]


def log_likelihood(
    model: Model,
    generator: Any,
    *,
    effects: Mapping[str, Any] | None = None,
    misclassification: Any = None,
    initial: Any = None,
) -> float:
    """The log-likelihood of a generator, given each subject's first state and with no constant.

    With withdrawn ratings under ``withdrawn="censor"``, it is maximised over the withdrawal rates.

    Parameters
    ----------
    generator : array
        In state order. With covariates, it is for all of them at zero, in the first period.
    effects : dict, optional
        For a column such as "sex" or "period[from 5]", its log hazard ratio per original unit on
        each of the model's transitions. Those left out, and all group effects, are zero.
    misclassification, initial : array, optional
        The probability of each observed state (column) in each true state, and of each first true
        state. A model of misclassification needs each that it estimates. Otherwise, without
        `initial`, each state of a censored first visit has a weight of one.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> model = bc.Model(bc.read_counts([[8, 2], [0, 0]], interval=1, unit="year"), [(0, 1)])
    >>> round(-2 * bc.log_likelihood(model, [[-0.22314, 0.22314], [0, 0]]), 3)
    10.008
    """
    model.reject_extensions("log_likelihood", "read it from bc.fit_mle")
    rates = extract_rates(model, generator)
    hazard_ratios = _compute_hazard_ratios(model, effects or {})
    matrix = _create_observation_matrix(model, misclassification, initial)
    is_withdrawal = model.state_space.destinations >= model.state_space.user_state_count

    def compute_loss(log_withdrawal_rates: np.ndarray) -> float:
        rates[is_withdrawal] = np.exp(log_withdrawal_rates)
        return -model.likelihood.compute_total(rates * hazard_ratios, matrix)

    start = np.full(is_withdrawal.sum(), np.log(model.components.rates.typical_rate / 2))
    loss = compute_loss(start)
    if is_withdrawal.any() and np.isfinite(loss):
        loss = minimize(compute_loss, start, method="L-BFGS-B", options={"ftol": 1e-14}).fun
    return -float(loss) / model.fitted_data.survey.scale


def _compute_hazard_ratios(model: Model, effects: Mapping[str, Any]) -> np.ndarray:
    """Return each pattern's hazard ratio for each transition, against covariates of zero."""
    design, has_effect = model.components.design, model.components.effects.indices >= 0
    names = [name for name, _ in design.column_names]
    if unknown := set(effects) - set(names):
        raise ValueError(f"effects names {unknown.pop()!r}, but the model's columns are {names}.")
    coefficients = np.zeros(has_effect.shape)
    is_user_transition = model.state_space.destinations < model.state_space.user_state_count
    for row, name in enumerate(names):
        coefficients[row, is_user_transition] = effects.get(name, 0.0)
    columns = model.likelihood.segments.design[:, 1:] @ np.linalg.inv(design.scaling) + design.means
    return np.exp(columns @ (coefficients * has_effect))


def _create_observation_matrix(model: Model, misclassification: Any, initial: Any) -> np.ndarray:
    observation, state_count = model.components.observation, len(model.state_space.states)
    matrix = observation.compute_matrix(np.zeros(len(observation.priors)))
    if not observation.is_misclassified:
        if misclassification is not None or (
            initial is not None and observation.initial_rows.max() < 0
        ):
            raise ValueError("This model has no misclassification; describe it in bc.Model first.")
        weights = observation.support[state_count:] * (
            1.0 if initial is None else np.array(initial)
        )
        matrix[state_count:] = (
            weights if initial is None else weights / weights.sum(1, keepdims=True)
        )
        return matrix
    for name, value, rows in (
        ("misclassification", misclassification, slice(-1)),
        ("initial", initial, -1),
    ):
        if value is not None:
            matrix[rows] = value
        elif (observation.indices[rows] >= 0).any():
            raise ValueError(f"This model estimates {name}, so log_likelihood needs {name}=.")
    return matrix
