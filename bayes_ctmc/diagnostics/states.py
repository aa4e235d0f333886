"""The probability of each true state at each visit."""

import numpy as np
import pandas as pd

from ..model.model import Model
from ..results.fit_result import Fit, FitResult


def state_probabilities(fit: Fit, *, draws: int = 400) -> pd.DataFrame:
    """The probability of each true state at each visit, given all of the subject's visits.

    Returns
    -------
    DataFrame
        Indexed by subject, time and the state observed, with a column for each true state. It is
        averaged over `draws` of a posterior, or is for the values of an estimate.
    """
    result = FitResult.from_fit(fit)
    model, data = result.model, result.model.fitted_data
    if not len(data.subjects):
        raise ValueError("Count tables have no visits; this needs data from bc.read_visits.")
    rows = result.get_spaced_rows(draws)
    if not model.likelihood.has_latent_states:
        rows = rows[:1]
    visits = data.visits
    labels = {
        "subject": data.subjects[visits["subject"]],
        "time": visits["time"],
        "observed": pd.Index(data.codes)[visits["code"]],
    }
    index = pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
    probabilities = sum(_compute_smoothed(model, values, visits) for values in rows) / len(rows)
    return pd.DataFrame(probabilities, index, pd.Index(data.states, name="state"))


def _compute_smoothed(model: Model, values: np.ndarray, visits: pd.DataFrame) -> np.ndarray:
    if model.extension_names:
        latent = model.latent_likelihood
        smoothed = latent.sum_by_state(latent.compute_smoothed(values))
        return smoothed[find_subject_visits(model)]
    inputs = model.compute_likelihood_inputs(values)
    ends = model.likelihood.compute_state_probabilities(*inputs, smoothed=True)
    return ends[visits["is_last"].astype(int), visits["interval"]]


def find_subject_visits(model: Model) -> np.ndarray:
    """Whether each visit of the latent likelihood is a subject's, and not a count table's."""
    data = model.fitted_data
    if not len(data.subjects):
        raise ValueError("Count tables have no visits; this needs data from bc.read_visits.")
    return np.repeat(data.intervals["subject"].to_numpy() >= 0, 1 + data.is_first_interval)
