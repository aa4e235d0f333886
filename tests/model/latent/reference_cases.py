"""Parameter values for the cases of msm_extended.json."""

import numpy as np
from scipy.special import logit

from bayes_ctmc.model.parameters import Role


def create_values(model, case):
    """Return the case's fixed values, which are for covariates of zero, as the model's."""
    fixed, layout = case["fixed"], model.layout
    generator = np.array(fixed["Q"])
    phases = model.extensions.create_phase_space(model.state_space)
    first = phases.first_phases
    values = np.zeros(len(layout.names))
    space = model.state_space
    values[layout.slices[Role.RATE]] = np.log(
        generator[first[space.origins], first[space.destinations]]
    )
    coefficients = values.copy()
    for sojourn in model.extensions.sojourns:
        phase, target = first[sojourn.state], first[sojourn.state + 1]
        rates = generator[[phase, phase + 1], [phase + 1, target]]
        indices = layout.slices[Role.SOJOURN].start + sojourn.indices[0]
        coefficients[indices] = np.log(rates / generator[phase, target])
    for term in model.extensions.outcomes:
        set_outcome(coefficients[layout.slices[Role.OUTCOME]], term, fixed["outcomes"][term.column])
    if "misclassification" in fixed:
        set_odds(model, fixed, values, coefficients[layout.slices[Role.ODDS_RATIO]])
    for role in model.extensions.tables:
        block = layout.slices[role]
        values[block] = layout.blocks[role].from_reported(coefficients[block], np)
    return values


def set_outcome(coefficients, term, parameters):
    sign = -1 if term.family_name == "gamma" else 1
    match term.family_name:
        case "normal":
            location = np.array(parameters["mean"], float)
        case "poisson":
            location = np.log(parameters["rate"])
        case "binomial":
            location = logit(parameters["prob"])
        case "gamma":
            location = np.log(parameters["shape"]) - np.log(parameters["rate"])
    for column, effects in enumerate(parameters.get("effects", {}).values()):
        coefficients[term.effects[column]] = sign * effects[0]
        location += sign * effects[0] * term.design.means[column]
    coefficients[term.locations[:, 0]] = location
    if term.dispersions.size:
        coefficients[term.dispersions[:, 0]] = np.log(parameters.get("sd", parameters.get("shape")))


def set_odds(model, fixed, values, coefficients):
    observation = model.components.observation
    odds = np.vstack([fixed["misclassification"], fixed["initial_probs"]])
    references = (observation.indices == -1).argmax(1)
    for effects, key, rows in (
        (model.extensions.error_effects, "misclassification_effects", slice(-1)),
        (model.extensions.initial_effects, "initial_effects", slice(-1, None)),
    ):
        for column, name in enumerate(effects.design.names if effects else ()):
            slopes = np.atleast_2d(fixed[key][name])
            slopes = slopes - np.take_along_axis(slopes, references[rows, None], 1)
            indices = effects.indices[..., column]
            coefficients[indices[indices >= 0]] = slopes[indices >= 0]
            odds[rows] *= np.exp(slopes * effects.design.means[column])
    rows, columns = np.nonzero(observation.indices >= 0)
    values[model.layout.slices[Role.OBSERVATION]] = np.log(
        odds[rows, columns] / odds[rows, references[rows]]
    )
