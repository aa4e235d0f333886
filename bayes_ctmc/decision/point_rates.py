"""A strategy's uncertain rates at given values of some of their parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..ctmc.generator_batch import GeneratorBatch, LatentBatch
from ..ctmc.generators import fill_generator_diagonal
from ..results.fit_result import FitResult
from .analysis import Analysis
from .sampled_strategy import Baseline, SampledStrategy
from .sources import get_generators

type Point = Mapping[str, float]


def predict_baseline(
    analysis: Analysis, strategy: SampledStrategy, points: Sequence[Point]
) -> Baseline:
    """Return a baseline with a draw for each point, regressed on the parameters that it sets."""
    generators, draw_indices, is_allowed = strategy.baseline
    if len(generators.values) == 1:
        return Baseline(generators, np.zeros(len(points), dtype=int), is_allowed)
    source = next(x for x in analysis.sources if strategy.name in x.strategy_names)
    names = {name for point in points for name in point}
    inputs = analysis.parameters[
        sorted(name for name in names if analysis.parameter_sources.get(name) is source)
    ]
    if source.result is not None and (strategy.is_latent or strategy.is_smooth):
        # These rates are far from linear in a shape, a variance or a slope.
        result = _predict_fit(source.result, draw_indices, inputs, points)
        specification = analysis.settings["strategies"][strategy.name]
        generators = get_generators(result, specification.at, specification.start_time)
    else:
        generators = _predict_generators(strategy, inputs, points)
    return Baseline(generators, np.arange(len(points)), is_allowed)


def _regress_draws(draws: np.ndarray, inputs: pd.DataFrame, points: Sequence[Point]) -> np.ndarray:
    """Return the linear prediction of `draws` at each point, from the `inputs` that it sets."""
    means = inputs.mean().to_dict()
    indices = {name: index for index, name in enumerate(inputs)}
    deviations = inputs.to_numpy(float) - list(means.values())
    rows = draws.reshape(len(draws), -1)
    covariances = deviations.T @ rows
    values = np.tile(rows.mean(0), (len(points), 1))
    for row, point in zip(values, points, strict=True):
        if names := [name for name in point if name in indices]:
            columns = [indices[name] for name in names]
            shifts = [point[name] - means[name] for name in names]
            gram = deviations[:, columns].T @ deviations[:, columns]
            row += np.linalg.lstsq(gram, shifts)[0] @ covariances[columns]
    return values.reshape(-1, *draws.shape[1:])


def _predict_generators(
    strategy: SampledStrategy, inputs: pd.DataFrame, points: Sequence[Point]
) -> GeneratorBatch:
    generators, draw_indices, _ = strategy.baseline
    rates = _regress_draws(generators.values[draw_indices], inputs, points)
    values = fill_generator_diagonal(np.maximum(rates, 0))
    if strategy.interval is not None:
        values /= np.maximum(-np.einsum("...ii->...i", values), 1)[..., None]
    if isinstance(generators, LatentBatch):
        weights = np.maximum(_regress_draws(generators.weights[draw_indices], inputs, points), 0)
        weights /= generators.sum_phases(weights.sum(1))[:, None, generators.state_indices]
        generators = replace(generators, weights=weights)
    return replace(generators, values=values)


def _predict_fit(
    result: FitResult, draw_indices: np.ndarray, inputs: pd.DataFrame, points: Sequence[Point]
) -> FitResult:
    """Return the fit with a draw for each point, regressing each parameter on its natural scale."""
    layout = result.model.layout
    rows = result.value_rows[draw_indices]
    parts = []
    for role, block in layout.blocks.items():
        draws = block.link.invert(block.to_reported(rows[:, layout.slices[role]], np))
        values = block.link.apply(_regress_draws(draws, inputs, points))
        parts.append(block.from_reported(values, np))
    return result.with_values(np.clip(np.hstack(parts), *layout.bounds))
