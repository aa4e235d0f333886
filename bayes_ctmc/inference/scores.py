"""Each subject's score, from differences of its log-likelihood."""

import numpy as np
from scipy.special import logsumexp

from ..model.model import Model

STEP = 1e-5


def compute_unit_log_likelihoods(model: Model, values: np.ndarray) -> np.ndarray:
    """Return the unweighted log-likelihood of each subject, or of one observation of each cell.

    It includes the first visit's term, so their weighted sum is the log-likelihood.
    """
    if model.extension_names:
        latent = model.latent_likelihood
        is_last = np.roll(latent.constraints.is_first, -1)
        return logsumexp(latent.compute_log_forward(values)[:, is_last], axis=(0, 2))
    inputs = model.compute_likelihood_inputs(values)
    by_interval = model.likelihood.compute_by_interval(*inputs, include_initial=True)
    return np.add.reduceat(by_interval, model.fitted_data.survey.starts)


def create_neighbors(position: np.ndarray) -> np.ndarray:
    """Return the points one `STEP` below and above `position`, by side and parameter."""
    steps = STEP * np.eye(len(position))
    return np.array([position - steps, position + steps])


def compute_scores(model: Model, neighbors: np.ndarray) -> np.ndarray:
    """Return the scores by unit and parameter, from the model's values at `create_neighbors`."""
    differences = [
        compute_unit_log_likelihoods(model, above) - compute_unit_log_likelihoods(model, below)
        for below, above in zip(*neighbors, strict=True)
    ]
    return np.transpose(differences) / (2 * STEP)
