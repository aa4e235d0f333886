"""The verdict on each parameter or entry of a quantity, taken alone."""

from dataclasses import dataclass

import numpy as np

from ...model.parameters import Role
from ...results.fit_result import FitResult
from .aliases import find_posterior_aliases
from .bounds import LOWER, UPPER, Verdict, classify_sides
from .conflicts import find_hierarchy_conflicts, find_parameter_conflicts
from .estimands import EstimandDraws, QuantityFunction
from .group_effects import find_closed_group_sides
from .marginal_likelihood import MarginalLikelihood
from .profile_likelihood import ProfileLikelihood
from .quantity_sides import QuantityProfile

# An entry that changes by this much on its link scale rests on the parameter that changes it.
_MIN_DEPENDENCE = 1.0
# An entry inherits an alias or a conflict that changes it by this many posterior sds.
_MIN_SHIFT = 2.0


@dataclass
class Classification:
    """For each row of an `EstimandDraws`."""

    verdicts: np.ndarray
    bases: np.ndarray
    """The source of each verdict: "likelihood", "marginal likelihood" or "posterior"."""
    estimates: np.ndarray
    """On the link scale, with a column for each maximum of the likelihood."""
    unobserved_causes: dict[int, int]
    """For a row that rests on an exit from a state that starts no interval, that parameter."""

    def add_aliases(self, result: FitResult, estimands: EstimandDraws, rows: np.ndarray) -> None:
        """Mark `rows` as aliased, and any others on which the posterior's modes disagree."""
        is_aliased = find_posterior_aliases(result, estimands.draws)
        self.verdicts[is_aliased] = Verdict.ALIASED.value
        self.verdicts[rows] = Verdict.ALIASED.value
        is_aliased[rows] = False
        self.bases[is_aliased] = "posterior"


def _get_basis(profile: ProfileLikelihood) -> str:
    return "likelihood" if profile.marginal is None else "marginal likelihood"


def _find_aliased_parameters(profile: ProfileLikelihood) -> np.ndarray:
    return np.flatnonzero([profile.is_aliased(x) for x in range(profile.surface.parameter_count)])


def classify_parameters(
    result: FitResult, estimands: EstimandDraws, profile: ProfileLikelihood
) -> Classification:
    """Judge the sides, the prior and the aliases of every parameter in the layout."""
    layout, surface = result.model.layout, profile.surface
    count = len(layout.names)
    is_closed = np.ones((count, 2), bool)
    is_closed[: surface.parameter_count] = profile.find_closed_sides()
    conflicts = find_parameter_conflicts(result, profile)
    maxima = surface.to_values(np.array([point.position for point in profile.maxima]))
    maxima = np.pad(maxima, ((0, 0), (0, count - maxima.shape[1])))
    bases = np.full(count, "marginal likelihood", object)
    bases[: surface.parameter_count] = _get_basis(profile)
    marginals = {}
    if profile.marginal is not None:
        is_closed[layout.slices[Role.GROUP_EFFECT]] = find_closed_group_sides(profile)
        marginals[Role.GROUP_SD] = profile.marginal
    if Role.HYPERPARAMETER in layout.blocks:
        start = maxima[0].clip(-5, 5)
        start[surface.rates.stop :] = [prior.mean for prior in layout.priors[surface.rates.stop :]]
        marginals[Role.HYPERPARAMETER] = MarginalLikelihood(result.model, start[None])
    for role, marginal in marginals.items():
        rows = layout.slices[role]
        for row in range(count)[rows]:
            is_closed[row] = [marginal.is_closed(row, side) for side in (LOWER, UPPER)]
        conflicts += find_hierarchy_conflicts(result, marginal, rows)
        maxima[:, rows] = marginal.maximum.position[rows]
    verdicts = classify_sides(is_closed)
    verdicts[conflicts] = Verdict.CONFLICT.value
    causes = {row: row for row in np.flatnonzero(profile.is_unobserved).tolist()}
    classification = Classification(verdicts, bases, estimands.evaluate(maxima), causes)
    classification.add_aliases(result, estimands, _find_aliased_parameters(profile))
    return classification


def classify_entries(
    function: QuantityFunction, estimands: EstimandDraws, profile: ProfileLikelihood
) -> Classification:
    """Judge the sides of each entry of a quantity, and what it inherits from the parameters."""
    result = function.result
    entries = QuantityProfile(profile, estimands, function)
    sensitivities = entries.compute_sensitivities()
    verdicts = classify_sides(entries.find_closed_sides(sensitivities))
    parameters = entries.open_sides[:, 0]
    dependences = abs(sensitivities) * profile.is_unobserved[parameters]
    is_assumed = (dependences > _MIN_DEPENDENCE).any(1) & (verdicts != Verdict.DETERMINED)
    rows = np.flatnonzero(is_assumed).tolist()
    causes = {row: int(parameters[dependences[row].argmax()]) for row in rows}
    verdicts[is_assumed] = Verdict.PRIOR.value

    estimates = entries.evaluate(np.array([point.position for point in profile.maxima]))
    mode_draws = estimands.draws[:, result.mode_labels == np.bincount(result.mode_labels).argmax()]
    min_shifts = _MIN_SHIFT * mode_draws.std(1) + 1e-6
    if conflicts := find_parameter_conflicts(result, profile):
        position = profile.maximum.position.copy()
        medians = np.median(profile.surface.to_position(result.value_rows), axis=0)
        position[conflicts] = medians[conflicts]
        shifts = abs(entries.evaluate(position[None])[:, 0] - estimates[:, 0])
        offsets = abs(np.median(estimands.draws, axis=1) - estimates[:, 0])
        verdicts[np.minimum(shifts, offsets) > min_shifts] = Verdict.CONFLICT.value
    is_aliased = (np.ptp(estimates, axis=1) > 2 * min_shifts) & (verdicts == Verdict.DETERMINED)
    is_aliased &= len(_find_aliased_parameters(profile)) > 0
    bases = np.full(len(verdicts), _get_basis(profile), object)
    classification = Classification(verdicts, bases, estimates, causes)
    classification.add_aliases(result, estimands, np.flatnonzero(is_aliased))
    return classification
