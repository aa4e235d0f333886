"""Checks of each outcome's probability integral transform, given the subject's earlier visits.

Under a correct model the transforms are independent and uniform. A discrete one is randomised.
"""

import numpy as np

from ...model.extensions.outcomes import OutcomeTerm
from ...model.latent.likelihood import LatentLikelihood
from ..forecasts import Forecaster
from ..outcome_forecasts import generate_outcome_forecasts
from .cells import Cells, Outcome, combine_outcomes, run_deviance_test
from .design_effects import RowDesign
from .residuals import has_several_groups, label_bins

_LEVELS = np.array([0, 0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99, 1])
_TERCILES = ("lowest third", "middle third", "highest third")
_TIME_BIN_COUNT = 4


def check_outcomes(
    forecaster: Forecaster, value_rows: np.ndarray, rng: np.random.Generator
) -> dict[str, Outcome | None]:
    """Test each outcome's transforms for uniformity, overall and by time, and for dependence."""
    latent = forecaster.latent_filter
    subjects = np.cumsum(latent.constraints.is_first)
    design = RowDesign.from_forecaster(forecaster)
    intervals = np.cumsum(~latent.constraints.is_first) - 1 + latent.constraints.is_first
    times = np.where(
        latent.constraints.is_first,
        forecaster.start_times[intervals],
        forecaster.end_times[intervals],
    )
    time_labels = label_bins("time", times, np.isfinite(times), _TIME_BIN_COUNT)
    uniformity, by_time, dependence = [], [], []
    for term in forecaster.model.extensions.outcomes:
        is_measured = ~np.isnan(term.read_values(latent.visits))
        if not is_measured.any():
            continue
        transforms = rng.uniform(*_compute_cdf_bounds(latent, term, value_rows))
        rows = design and design.select_rows(intervals[is_measured])
        quantiles = _count_quantiles(transforms, rows)
        labels = np.full(len(transforms), term.column, object)
        uniformity.append(run_deviance_test([quantiles.sum_by_group(labels)], rng))
        labels = f"{term.column} at " + time_labels[is_measured]
        if has_several_groups(labels):
            by_time.append(run_deviance_test([quantiles.sum_by_group(labels)], rng))
        has_next = np.diff(subjects[is_measured]) == 0
        pairs = _count_pairs(term.column, transforms, np.flatnonzero(has_next), rows)
        dependence.append(run_deviance_test([pairs], rng))
    return {
        "distribution of outcomes": combine_outcomes(uniformity),
        "outcomes by time": combine_outcomes(by_time),
        "dependence between outcomes": combine_outcomes(dependence),
    }


def _compute_cdf_bounds(
    latent: LatentLikelihood, term: OutcomeTerm, value_rows: np.ndarray
) -> np.ndarray:
    """Return the mean probability of less than each measured value, and of at most that value.

    The states are weighted by everything known at the visit, except this outcome.
    """
    outcome = term.read_values(latent.visits)
    measured = outcome[~np.isnan(outcome), None]
    points = np.array([measured - term.family.is_discrete, measured])
    total = np.zeros((2, len(measured)))
    for probabilities, arguments in generate_outcome_forecasts(latent, term, value_rows):
        total += (term.create_distribution(*arguments).cdf(points) * probabilities).sum(-1)
    return np.sort(total / len(value_rows), axis=0)


def _count_quantiles(transforms: np.ndarray, design: RowDesign | None) -> Cells:
    weights = (np.ones(len(transforms)) if design is None else design.weights)[:, None]
    bins = np.searchsorted(_LEVELS[1:-1], transforms)
    bounds = zip(_LEVELS, _LEVELS[1:], strict=False)
    return Cells(
        weights * np.eye(len(_LEVELS) - 1)[bins],
        weights * np.diff(_LEVELS),
        [f"forecast quantiles {lower:g} to {upper:g}" for lower, upper in bounds],
        is_multinomial=True,
        design=design,
    )


def _count_pairs(
    name: str, transforms: np.ndarray, firsts: np.ndarray, design: RowDesign | None
) -> Cells:
    """Count the terciles of the transforms at `firsts`, and of those that follow them."""
    design = design and design.select_rows(firsts)
    weights = (np.ones(len(firsts)) if design is None else design.weights)[:, None]
    terciles = np.minimum(3 * transforms, 2).astype(int)
    observed = weights * np.eye(3)[terciles[firsts + 1]]
    cells = Cells(
        observed,
        weights * observed.sum(0) / max(weights.sum(), 1e-300),
        [f"then in the {label}" for label in _TERCILES],
        is_multinomial=True,
        design=design,
    )
    labels = np.array([f"{name} in the {label} of its forecast" for label in _TERCILES], object)
    return cells.sum_by_group(labels[terciles[firsts]])
