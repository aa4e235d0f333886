"""Hazard ratios on the exits of a state that has phases.

A ratio on each phase's exit would not be a ratio of hazards by time in state. Under proportional
hazards the survival function S of a stay becomes S ** R, where R is the mean of the ratios over
the next states. All of the state's rates are scaled to give the mean of that distribution, and its
exits are reweighted to give its next states. For a Weibull stay, the two distributions are equal.
"""

import numpy as np

from .chains import create_projection

# Multiples of the mean stay, for the trapezoidal rule in log time.
_TIMES = np.exp(np.arange(-9, 7, 0.2))


def scale_phase_rates(rates: np.ndarray, ratios: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Return the rates out of `phases`, which form a Coxian chain, under proportional hazards.

    `rates` has shape (draws, bands, components, phases, latent states), and `ratios` broadcasts
    against it with one row for all phases.
    """
    exits = rates.copy()
    exits[..., phases] = 0.0
    progress = np.zeros(rates.shape)
    progress[..., np.arange(len(phases) - 1), phases[1:]] = np.diagonal(
        rates[..., phases], 1, -2, -1
    )
    totals = (exits + progress).sum(-1)
    # A component whose stay never ends, such as the stayers, gets a mean of zero.
    holding_times = np.divide(1, totals, out=np.zeros(totals.shape), where=totals > 0)
    reach = np.ones(totals.shape)
    reach[..., 1:] = np.cumprod(progress.sum(-1) * holding_times, -1)[..., :-1]
    times = reach * holding_times
    mean_ratios = np.vecdot(times, (exits * ratios).sum(-1))
    survival = _compute_survival(progress[:, 0][..., phases], exits[:, 0].sum(-1), times[:, 0])
    scales = np.stack(
        [
            survival @ _TIMES / (survival ** x[..., None] @ _TIMES)
            for x in mean_ratios.swapaxes(0, 1)
        ],
        axis=1,
    )
    exit_scales = np.divide(scales, mean_ratios, out=np.zeros(scales.shape), where=mean_ratios > 0)
    return progress * scales[..., None, None] + exits * ratios * exit_scales[..., None, None]


def _compute_survival(progress: np.ndarray, exits: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the survival function at `_TIMES`, given the expected `times` in the phases."""
    size = exits.shape[-1] + 1
    rates = np.zeros((*exits.shape[:-1], size, size))
    rates[..., :-1, :-1] = progress
    rates[..., :-1, -1] = exits
    rates *= times.sum(-1)[..., None, None]
    projection = create_projection(rates.reshape(-1, 1, size, size), np.zeros(1), np.eye(1, size))
    survival = projection.compute_probability(_TIMES, np.arange(size) < size - 1)
    return survival.reshape(*exits.shape[:-1], len(_TIMES))
