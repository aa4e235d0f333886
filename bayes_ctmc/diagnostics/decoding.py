"""Each subject's likeliest path of hidden states, and their probability of each latent class."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ..core.dimensions import STATE, TIME
from ..kernels import fields as f
from ..model.latent.likelihood import LatentLikelihood
from ..model.likelihood.panel_likelihood import group_by_rank
from ..results.fit_result import Fit, FitResult
from .states import find_subject_visits


def decode_states(fit: Fit) -> pd.DataFrame:
    """The jointly likeliest sequence of true states at each subject's visits, by Viterbi's method.

    For a posterior it uses the median parameters of the heaviest mode. With `sojourn`, `classes` or
    `frailty`, it is the states of the likeliest component and sequence of phases.

    Returns
    -------
    DataFrame
        Indexed by subject and time, with the column `state`. `state_probabilities` gives the
        uncertainty at each visit.
    """
    result = FitResult.from_fit(fit)
    model, data, labels = result.model, result.model.fitted_data, result.mode_labels
    is_subject = find_subject_visits(model)
    values = np.median(result.value_rows[labels == np.bincount(labels).argmax()], axis=0)
    latent = model.latent_likelihood
    phases = _run_viterbi(_compute_visit_matrices(latent, values), latent.constraints.is_first)
    states = latent.expressions.phase_space.state_indices[phases[is_subject]]
    visits = data.visits
    index = pd.MultiIndex.from_arrays(
        [data.subjects[visits["subject"]], visits["time"]], names=["subject", TIME]
    )
    return pd.DataFrame({STATE: pd.Index(data.states, tupleize_cols=False)[states]}, index)


def _compute_visit_matrices(latent: LatentLikelihood, values: np.ndarray) -> np.ndarray:
    """Return the log factor by visit, component, and latent state before and at the visit."""
    log_likelihood, get_field = latent.evaluate(values)
    if log_likelihood == -np.inf:
        raise ValueError("The data have zero probability at these parameter values.")
    log_factors, steps, edges = get_field(f.LOG_FACTOR), latent.trellis.steps, latent.trellis.edges
    step_count, count = steps.after.shape
    matrices = np.full((step_count, latent.trellis.component_count, count, count), -np.inf)
    emissions = np.zeros(steps.after.shape)
    emissions[steps.after] = log_factors[latent.term.emissions]
    matrices[edges.step, edges.component, edges.origin, edges.destination] = (
        log_factors[latent.term.edge_factors] + emissions[edges.step, edges.destination]
    )
    # The states at change points between two visits are summed over.
    visits = np.cumsum(steps.is_visit) - steps.is_visit
    for rows in group_by_rank(np.arange(step_count) - np.searchsorted(visits, visits))[1:]:
        for state in range(count):
            products = matrices[rows - 1, :, state, :, None] + matrices[rows]
            matrices[rows - 1, :, state] = logsumexp(products, axis=-2)
        matrices[rows] = matrices[rows - 1]
    return matrices[steps.is_visit]


def _run_viterbi(matrices: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Return the latent state at each visit."""
    subjects = np.cumsum(is_first) - 1
    levels = group_by_rank(np.arange(len(subjects)) - np.flatnonzero(is_first)[subjects])
    scores = logsumexp(matrices, axis=-2)
    predecessors = np.zeros(scores.shape, int)
    for rows in levels[1:]:
        candidates = scores[rows - 1, :, :, None] + matrices[rows]
        scores[rows] = candidates.max(-2)
        predecessors[rows] = candidates.argmax(-2)
    is_last = np.roll(is_first, -1)
    best = scores[is_last].reshape(is_last.sum(), -1).argmax(1)
    components, final_states = np.divmod(best, scores.shape[-1])
    states = final_states[subjects]
    for rows in reversed(levels[1:]):
        states[rows - 1] = predecessors[rows, components[subjects[rows]], states[rows]]
    return states


def compute_class_probabilities(fit: Fit, *, draws: int = 400) -> pd.DataFrame:
    """The probability of each latent class for each subject, given all of their visits.

    Returns
    -------
    DataFrame
        Indexed by subject, with a column for each class. It is averaged over `draws` of a
        posterior, or is for the values of an estimate.
    """
    result = FitResult.from_fit(fit)
    model, mixture = result.model, result.model.extensions.mixture
    if len(mixture.class_labels) == 1:
        raise ValueError("The model has no latent classes; set classes= in bc.Model.")
    latent, rows = model.latent_likelihood, result.get_spaced_rows(draws)
    is_first = latent.constraints.is_first & find_subject_visits(model)
    totals = np.sum([latent.compute_smoothed(x)[:, is_first].sum(-1) for x in rows], axis=0)
    probabilities = totals.T @ np.eye(len(mixture.class_labels))[mixture.class_indices] / len(rows)
    subjects = model.fitted_data.subjects.rename("subject")
    return pd.DataFrame(probabilities, subjects, pd.Index(mixture.class_labels, name="class"))
