"""The range of Weibull and gamma shapes that a state's phases can represent."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ...kernels.callbacks import evaluate_callback
from ..components import ModelComponents
from ..extensions.records import Extensions
from ..extensions.sojourns import Sojourn
from ..extensions.table import TableBuilder
from ..parameters import Role
from ..spec import ModelSpec
from .likelihood import LatentLikelihood

# A log shape presses on a limit if it is within this share of its range from that limit.
_MARGIN = 0.05


def _find_shape_indices(components: ModelComponents) -> dict[int, int]:
    """Return the index of each shape among the parameters, by state."""
    start = components.layout.slices[Role.SOJOURN].start
    sojourns = components.extensions.sojourns if components.extensions else ()
    return {x.state: start + int(x.indices[0]) for x in sojourns if x.table is not None}


def _estimate_mode(likelihood: LatentLikelihood) -> np.ndarray:
    """Return the posterior mode under a normal approximation of each prior."""
    priors = likelihood.components.layout.priors
    means, scales = np.array([(prior.mean, prior.scale) for prior in priors]).T
    callback = likelihood.create_callback(gradient=True)
    row = np.empty(len(priors) + 1)

    def compute_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        evaluate_callback(*callback.addresses, len(values), values.copy(), row)
        scores = (values - means) / scales
        return min(scores @ scores / 2 - row[0], 1e100), scores / scales - row[1:]

    options = {"ftol": 1e-6, "maxiter": 100}
    return minimize(compute_loss, means, jac=True, method="L-BFGS-B", options=options).x


def select_phase_counts(spec: ModelSpec, likelihood: LatentLikelihood) -> ModelComponents:
    """Return the components, with more phases for each shape that presses on its upper limit."""
    components = likelihood.components
    if not (indices := _find_shape_indices(components)):
        return components
    shares = expit(_estimate_mode(likelihood))
    long_states = [state for state, index in indices.items() if shares[index] > 1 - _MARGIN]
    builder, extensions = TableBuilder(), components.extensions or Extensions()
    sojourns = tuple(
        Sojourn.from_option(builder, components.state_space, label, option, long_states)
        for label, option in (spec.sojourn or {}).items()
    )
    tables = extensions.tables | {Role.SOJOURN.value: builder.build()}
    return replace(components, extensions=replace(extensions, tables=tables, sojourns=sojourns))


def describe_shape_limits(components: ModelComponents, value_rows: np.ndarray) -> dict[int, str]:
    """Return a sentence, by index, for each shape that is at a limit in a quarter of the rows."""
    layout, sentences = components.layout, {}
    for index in _find_shape_indices(components).values():
        for sign in (-1, 1):
            if np.mean(expit(sign * value_rows[:, index]) > 1 - _MARGIN) > 0.25:
                limit = layout.compute_reported(np.full(len(layout.names), sign * 50.0))[index]
                sentences[index] = (
                    f"{layout.names[index]!r} presses on {np.exp(limit):.3g}, the limit that its "
                    f"phases can represent, so it may be {'higher' if sign > 0 else 'lower'}. Try "
                    "bc.Coxian or classes=, and check the fit with bc.check_fit."
                )
    return sentences
