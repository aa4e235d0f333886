"""The probability of each true state at each subject's first visit."""

import numpy as np

from ..model.model import Model
from .fit_result import FitResult

_DRAW_COUNT = 40


def find_living_entries(model: Model) -> np.ndarray:
    """Return whether each unit of the survey design can start in a transient state."""
    origins = model.likelihood.constraints.origins[model.fitted_data.survey.starts]
    return origins @ model.state_space.is_transient


def compute_entry_probabilities(result: FitResult) -> np.ndarray:
    """Return the probabilities given all of a unit's visits, by draw, unit and user state.

    There is one draw if every first state is known.
    """
    model = result.model
    origins = model.likelihood.constraints.origins[model.fitted_data.survey.starts]
    if (origins.sum(1) == 1).all():
        probabilities = origins[None].astype(float)
    else:
        rows = result.get_spaced_rows(_DRAW_COUNT)
        probabilities = np.array([_compute_smoothed(model, values) for values in rows])
    return probabilities[..., : model.state_space.user_state_count]


def _compute_smoothed(model: Model, values: np.ndarray) -> np.ndarray:
    if model.extension_names:
        latent = model.latent_likelihood
        return latent.sum_by_state(latent.compute_smoothed(values))[latent.constraints.is_first]
    inputs = model.compute_likelihood_inputs(values)
    ends = model.likelihood.compute_state_probabilities(*inputs, smoothed=True)
    return ends[0, model.fitted_data.survey.starts]
