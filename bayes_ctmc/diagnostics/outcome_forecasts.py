"""The forecast of each measured outcome, from everything else that is known at its visit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from ..ctmc.simulation.jump_paths import draw_categories
from ..model.extensions.outcomes import OutcomeTerm
from ..model.latent.likelihood import LatentLikelihood
from ..model.parameters import Role


def generate_outcome_forecasts(
    latent: LatentLikelihood, term: OutcomeTerm, value_rows: np.ndarray
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield each draw's state probabilities and the arguments of `term.create_distribution`.

    Both are by measured visit and by state in `term.states`.
    """
    expressions, outcome = latent.expressions, term.read_values(latent.visits)
    is_measured = ~np.isnan(outcome)
    graph, coefficients = expressions.graph, expressions.coefficients[Role.OUTCOME]
    parameters = term.create_parameters(graph, coefficients, latent.visits, is_measured)
    measured = outcome[is_measured, None]
    log_densities = term.family.create_log_density(graph, measured, term.size, *parameters)
    evaluate: Any = graph.create_function(log_densities, *parameters)
    for values in value_rows:
        log_density, *arguments = evaluate(values)
        log_forward = np.logaddexp.reduce(latent.compute_log_forward(values)[:, is_measured])
        by_state = np.logaddexp.reduceat(log_forward, expressions.phase_space.first_phases, axis=1)
        yield softmax(by_state[:, term.states] - log_density, axis=1), arguments


def replicate_outcome(
    latent: LatentLikelihood, term: OutcomeTerm, value_rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a replicate of each measured value, by draw. A category is its index."""
    replicates = []
    for probabilities, arguments in generate_outcome_forecasts(latent, term, value_rows):
        visits = np.arange(len(probabilities))
        states = draw_categories(probabilities, visits, rng)
        candidates = term.create_distribution(*arguments).ppf(rng.random((len(visits), 1)))
        replicates.append(candidates[visits, states])
    return np.array(replicates)
