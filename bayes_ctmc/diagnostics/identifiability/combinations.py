"""Sums, ratios and other combinations that the data bound where a parameter is open."""

from typing import NamedTuple

import numpy as np

from .bounds import LOWER, UPPER, Verdict
from .profile_likelihood import ProfileLikelihood

SUM, RATIO, LINEAR = "sum", "ratio", "combination"
_MAX_PARTNERS = 3


class Combination(NamedTuple):
    """A function of the parameters `members`, of which the first is being judged."""

    form: str
    members: tuple[int, ...]


def find_combination(profile: ProfileLikelihood, row: int) -> tuple[Combination, str] | None:
    """Return a combination that the data bound where parameter `row` is open, with its verdict."""
    closed_sides = (profile.is_closed(row, LOWER), profile.is_closed(row, UPPER))
    is_rate = profile.surface.is_rate
    if closed_sides == (False, True):
        return _find_sum(profile, row) if is_rate[row] else None
    if is_rate[row] and not any(closed_sides) and (total := _find_unbounded_sum(profile, row)):
        return total
    partners = _find_ridge_partners(profile, row)
    if not partners:
        return None
    if closed_sides == (True, False):
        is_ratio = len(partners) == 1 and is_rate[[row, *partners]].all()
        if is_ratio and profile.is_closed(partners[0], LOWER):
            return Combination(RATIO, (row, *partners)), Verdict.DETERMINED.value
        return None
    return Combination(LINEAR, (row, *partners)), Verdict.DETERMINED.value


def _find_sum(profile: ProfileLikelihood, row: int) -> tuple[Combination, str] | None:
    """Find the rates that replace rate `row` at zero, if they cannot all be zero with it."""
    witness = profile.find_witness(row, LOWER)
    if witness is None:
        return None
    rates = profile.surface.rates
    estimates = np.sinh(profile.maximum.position[rates])
    # Less than one expected transition is no flow to replace.
    if estimates[row] < 1:
        return None
    gains = (np.sinh(witness.position[rates]) - estimates) / estimates[row]
    substitutes = [
        other
        for other in _list_competing_rates(profile, row)
        if gains[other] > 0.2 and not profile.is_closed(other, LOWER)
    ]
    return _judge_sum(profile, [row, *substitutes], witness.position)


def _find_unbounded_sum(profile: ProfileLikelihood, row: int) -> tuple[Combination, str] | None:
    """Find the competing rates that are open on both sides, if they cannot all be zero."""
    others = [
        other
        for other in _list_competing_rates(profile, row)
        if not (profile.is_closed(other, LOWER) or profile.is_closed(other, UPPER))
    ]
    return _judge_sum(profile, [row, *others], profile.maximum.position)


def _list_competing_rates(profile: ProfileLikelihood, row: int) -> list[int]:
    """Return the other rate parameters of exits from the same states as rate `row`."""
    model = profile.surface.model
    indices = model.components.rates.indices
    origins = model.state_space.origins
    return np.setdiff1d(indices[np.isin(origins, origins[indices == row])], [-1, row]).tolist()


def _judge_sum(
    profile: ProfileLikelihood, members: list[int], start: np.ndarray
) -> tuple[Combination, str] | None:
    """Return the sum of the rates `members` and its verdict, unless it can be zero."""
    if len(members) == 1 or profile.find_point_at_limit(members, LOWER, [start]):
        return None
    is_bounded_above = all(profile.is_closed(member, UPPER) for member in members)
    verdict = Verdict.DETERMINED if is_bounded_above else Verdict.BELOW
    return Combination(SUM, tuple(members)), verdict.value


def _find_ridge_partners(profile: ProfileLikelihood, row: int) -> list[int]:
    """Return the open parameters that must move with `row`, if the data fix it given the others."""
    witness = profile.find_witness(row, UPPER)
    if witness is None:
        return []
    shifted = np.array([witness.position, witness.position])
    shifted[:, row] += [-3, 3]
    surface = profile.surface
    log_likelihoods = surface.compute_log_likelihood(shifted.clip(*surface.bounds.T))
    if log_likelihoods.max() >= profile.threshold:
        return []
    displacements = abs(witness.position - profile.maximum.position)[: surface.parameter_count]
    candidates = np.flatnonzero(displacements >= 0.3 * displacements[row])
    return [
        other
        for other in candidates[np.argsort(-displacements[candidates])].tolist()
        if other != row
        and not (profile.is_closed(other, LOWER) and profile.is_closed(other, UPPER))
    ][:_MAX_PARTNERS]
