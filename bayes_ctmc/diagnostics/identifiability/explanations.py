"""The sentences that explain verdicts."""

import numpy as np

from ...model.model import Model
from ...results.fit_result import FitResult
from .aliases import find_major_modes, find_posterior_aliases, format_remedy
from .bounds import Verdict
from .classification import Classification
from .combinations import LINEAR, RATIO, SUM, Combination, find_combination
from .estimands import EstimandDraws
from .profile_likelihood import ProfileLikelihood

_MAX_LISTED_MODES = 4
_EXPLANATIONS = {
    Verdict.DETERMINED: "The data bound it on both sides.",
    Verdict.BELOW: "The data rule out low values only; how high it may be rests on the prior.",
    Verdict.ABOVE: "The data rule out high values only; how low it may be rests on the prior.",
    Verdict.PRIOR: "The data say too little to bound it, so the estimate rests on the prior.",
}


def explain_verdicts(
    result: FitResult,
    estimands: EstimandDraws,
    classification: Classification,
    profile: ProfileLikelihood,
) -> list[tuple[str, str]]:
    """Return the verdict and explanation of every row."""
    verdicts = classification.verdicts
    estimates = estimands.to_natural_scale(classification.estimates)
    explanations = [_EXPLANATIONS.get(verdict, "") for verdict in verdicts]
    for row, cause in classification.unobserved_causes.items():
        if verdicts[row] == Verdict.PRIOR:
            explanations[row] = _explain_unobserved_exit(result.model, cause)
    for row in np.flatnonzero(verdicts == Verdict.CONFLICT).tolist():
        explanations[row] = (
            f"The data alone give {estimates[row, 0]:.3g}, and rule out both the prior's 95% "
            "interval and the posterior median. Check the prior and its unit, or widen it."
        )
    if len(rows := np.flatnonzero(verdicts == Verdict.ALIASED)):
        texts = _explain_maxima(result.model, estimates, profile)
        texts |= _explain_modes(result, estimands)
        for row in rows.tolist():
            explanations[row] = texts[row]
    return list(zip(verdicts, explanations, strict=True))


def _explain_maxima(
    model: Model, estimates: np.ndarray, profile: ProfileLikelihood
) -> dict[int, str]:
    """List each row's value at the maxima of the likelihood."""
    positions = np.array([point.position for point in profile.maxima])
    remedy = format_remedy(model, profile.surface.to_values(positions))
    texts = {}
    for row, values in enumerate(np.sort(estimates[:, :_MAX_LISTED_MODES])):
        listed = " or ".join(dict.fromkeys(f"{value:.3g}" for value in values))
        texts[row] = f"Separate maxima of the likelihood put it near {listed}. {remedy}"
    return texts


def _explain_modes(result: FitResult, estimands: EstimandDraws) -> dict[int, str]:
    """List the median and mass of each posterior mode, for the rows on which they disagree."""
    labels = result.mode_labels
    modes = find_major_modes(labels)
    values = np.array([np.median(result.value_rows[labels == mode], axis=0) for mode in modes])
    remedy = format_remedy(result.model, values)
    modes = modes[:_MAX_LISTED_MODES]
    medians = estimands.to_natural_scale(
        np.transpose([np.median(estimands.draws[:, labels == mode], axis=1) for mode in modes])
    )
    masses = np.bincount(labels)[modes] / len(labels)
    texts = {}
    for row in np.flatnonzero(find_posterior_aliases(result, estimands.draws)).tolist():
        pairs = zip(medians[row], masses, strict=True)
        listed = " or ".join(f"{median:.3g} ({mass:.0%})" for median, mass in pairs)
        texts[row] = f"Separate modes fit the data and put it near {listed}. {remedy}"
    return texts


def explain_combinations(
    verdicts: np.ndarray, profile: ProfileLikelihood
) -> dict[int, tuple[str, str]]:
    """Return the verdict and explanation of each open parameter that is in a known combination."""
    return {
        row: _explain_combination(profile.surface.model, verdicts, *combination)
        for row in range(profile.surface.parameter_count)
        if verdicts[row] in (Verdict.PRIOR, Verdict.BELOW, Verdict.ABOVE)
        and (combination := find_combination(profile, row))
    }


def _explain_combination(
    model: Model, verdicts: np.ndarray, combination: Combination, joint_verdict: str
) -> tuple[str, str]:
    """A one-sided parameter stays so, unless it is one of several routes whose sum is known."""
    row, *partners = combination.members
    verdict = verdicts[row]
    others = " and ".join(model.layout.names[partner] for partner in partners)
    subjects = {SUM: "its sum with", RATIO: "its ratio to", LINEAR: "a combination of it with"}
    clause = f"{subjects[combination.form]} {others} is {joint_verdict}."
    if verdict == Verdict.PRIOR or combination.form == SUM:
        return Verdict.COMBINED.value, f"The data do not fix it alone, but {clause}"
    if combination.form == RATIO and verdicts[partners[0]] == verdict:
        return verdict, (
            f"Its total with {others} is {verdict}, and the split between them is determined. "
            f"How {'high' if verdict == Verdict.BELOW else 'low'} they may be rests on the prior."
        )
    return verdict, f"{_EXPLANATIONS[verdict]} But {clause}"


def _explain_unobserved_exit(model: Model, parameter: int) -> str:
    state_space = model.state_space
    origins = state_space.origins[(model.components.rate_predictor.indices == parameter).any(0)]
    states = " or ".join(repr(state_space.states[origin]) for origin in np.unique(origins))
    return (
        f"No interval starts in {states}, so nothing is known of its exits and the estimate rests "
        "on the prior. If it cannot be left, declare it absorbing."
    )
