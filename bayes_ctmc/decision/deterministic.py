"""One-way and two-way sensitivity analysis, with the other parameters at their means."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.validation import compute_tail_quantiles
from .amounts import Expression, ParameterDrawCache, Uncertain
from .analysis import Analysis
from .information import select_parameters, validate_parameter_names
from .outcomes import compute_net_benefits, find_best, get_strategy_index, validate_threshold
from .point_rates import Point, predict_baseline
from .sampled_strategy import Baseline, SampledStrategy
from .totals import compute_totals


def sample_at_points(
    analysis: Analysis, points: Sequence[Point]
) -> dict[Hashable, SampledStrategy]:
    """Return the strategies with a draw for each point. Parameters not in it are at their means.

    The parameters of one fit or array are correlated, so its rates follow their linear regression
    on those that a point sets.
    """
    strategies = analysis.get_strategies()
    assert analysis.cache is not None
    validate_parameter_names(analysis.parameters, (name for point in points for name in point))
    overrides = {
        column: _create_override(analysis.cache, column, points)
        for column in analysis.cache.columns
    }
    settings = analysis.settings
    cache = ParameterDrawCache(len(points), settings["random_seed"], overrides)
    sampled = {}
    baselines: dict[tuple, Baseline] = {}
    for name, strategy in strategies.items():
        specification = settings["strategies"][name]
        key = (id(specification.rates), id(specification.at), specification.start_time)
        if key not in baselines:
            baselines[key] = predict_baseline(analysis, strategy, points)
        sampled[name] = SampledStrategy(
            name, specification, baselines[key], settings["mortality"], cache
        )
    return sampled


def _create_override(cache: ParameterDrawCache, name: str, points: Sequence[Point]) -> Any:
    """Return a parameter's value at each point. An expression follows its operands unless set."""
    mean = cache.columns[name].mean()
    values = np.array([point.get(name, mean) for point in points], dtype=float)
    if not isinstance(distribution := cache.get_distribution(name), Uncertain):
        return values
    is_set = [name in point for point in points]
    return Expression(partial(np.where, is_set, values), (distribution,))


def _evaluate_points(analysis: Analysis, points: Sequence[Point]) -> Analysis:
    strategies = sample_at_points(analysis, points)
    totals = {name: compute_totals(x, analysis.settings) for name, x in strategies.items()}
    cost, effect = (pd.DataFrame({n: t[k] for n, t in totals.items()}) for k in (0, 1))
    return Analysis(cost, effect)


def _tabulate_points(analysis: Analysis, threshold: float, index: pd.MultiIndex) -> pd.DataFrame:
    points = [dict(zip(index.names, values, strict=True)) for values in index]
    result = _evaluate_points(analysis, points)
    benefit = compute_net_benefits(result, validate_threshold(threshold))
    columns = {
        "cost": result.cost.to_numpy(),
        "effect": result.effect.to_numpy(),
        "net_benefit": benefit,
        "preferred": find_best(benefit),
    }
    rows = pd.MultiIndex.from_product(
        [*map(index.unique, range(index.nlevels)), analysis.cost.columns]
    )
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, rows)


def vary_parameters(
    analysis: Analysis, threshold: float, values: Mapping[str, ArrayLike | None]
) -> pd.DataFrame:
    """One-way or two-way analysis: results on a grid, with the other parameters at their means.

    The parameters of one fit are correlated, so when one is set the rates follow their linear
    regression on it.

    Parameters
    ----------
    values : dict
        For each column of ``analysis.parameters`` to vary, its values, or None for 11 equal steps
        across its central 95% interval.

    Returns
    -------
    DataFrame
        By parameter value and strategy: `cost`, `effect`, `net_benefit` and whether `preferred`.
    """
    if not isinstance(values, Mapping) or not values:
        raise ValueError(f"values must be a dict such as {{'price': [100, 200]}}; got {values!r}.")
    table = select_parameters(analysis.parameters, list(values))
    grids = [
        np.linspace(table[name].quantile(0.025), table[name].quantile(0.975), 11)
        if grid is None
        else grid
        for name, grid in values.items()
    ]
    levels = [np.unique(np.asarray(grid, dtype=float)) for grid in grids]
    index = pd.MultiIndex.from_product(levels, names=list(values))
    return _tabulate_points(analysis, threshold, index)


def compute_tornado(
    analysis: Analysis,
    threshold: float,
    ranges: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    strategy: Hashable | None = None,
    comparator: Hashable | None = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """One-way analysis of each parameter, in decreasing order of influence.

    Each is set to the ends of its range, as by `vary_parameters`, with the others at their means.

    Parameters
    ----------
    ranges : dict or list, optional
        The parameters to vary: by default all that are uncertain. A dict gives each a (low, high)
        pair, or None for its central interval of the given `probability`.
    strategy, comparator : optional
        By default the best strategy at `threshold`, and the best of the rest.

    Returns
    -------
    DataFrame
        By parameter: its `low` and `high` values; at each, the incremental net `benefit`, the
        `icer` and the `preferred` strategy; and the `swing` in benefit. `attrs` holds `strategy`,
        `comparator` and the `base` benefit, with every parameter at its mean.
    """
    threshold = validate_threshold(threshold)
    first, second = select_comparison(analysis, threshold, strategy, comparator)
    table = _get_ranges(analysis.parameters, ranges, probability)
    points = [{name: value} for side in table for name, value in table[side].items()]
    result = _evaluate_points(analysis, [*points, {}])
    benefit = compute_net_benefits(result, threshold)
    cost, effect = (x.iloc[:, first] - x.iloc[:, second] for x in (result.cost, result.effect))
    names = analysis.cost.columns
    columns = {
        "benefit": benefit[:, first] - benefit[:, second],
        "icer": (cost / effect).to_numpy(),
        "preferred": names[benefit.argmax(1)].to_numpy(),
    }
    for name, values in columns.items():
        table[f"{name}_low"], table[f"{name}_high"] = np.split(values[:-1], 2)
    table["swing"] = abs(table["benefit_high"] - table["benefit_low"])
    table = table.sort_values("swing", ascending=False, kind="stable").rename_axis("parameter")
    base = float(columns["benefit"][-1])
    table.attrs = {"strategy": names[first], "comparator": names[second], "base": base}
    return table


def select_comparison(
    analysis: Analysis, threshold: float, strategy: Any = None, comparator: Any = None
) -> tuple[int, int]:
    """Return the indices of two strategies. Each that is None is the best one remaining."""
    given = [None if x is None else get_strategy_index(analysis, x) for x in (strategy, comparator)]
    ranking = np.argsort(-compute_net_benefits(analysis, threshold).mean(0), kind="stable")
    if len(ranking) < 2 or (given[0] is not None and given[0] == given[1]):
        raise ValueError("A comparison needs two different strategies.")
    remaining = (int(index) for index in ranking if index not in given)
    first, second = (next(remaining) if index is None else index for index in given)
    return first, second


def _get_ranges(parameters: pd.DataFrame, ranges: Any, probability: float) -> pd.DataFrame:
    if ranges is None:
        ranges = parameters.columns[np.ptp(parameters.to_numpy(float), axis=0) > 0]
    if not isinstance(ranges, Mapping):
        ranges = dict.fromkeys([ranges] if isinstance(ranges, str) else ranges)
    if not ranges:
        raise ValueError("No parameter is uncertain. Name a Parameter, and give it in ranges=.")
    draws = select_parameters(parameters, list(ranges)).to_numpy(float)
    bounds = np.quantile(draws, compute_tail_quantiles(probability), axis=0).T
    for row, (name, pair) in zip(bounds, ranges.items(), strict=True):
        if pair is not None:
            if np.shape(pair) != (2,) or not pair[0] <= pair[1]:
                raise ValueError(f"The range of {name!r} must be (low, high); got {pair!r}.")
            row[:] = pair
    return pd.DataFrame(bounds, list(ranges), ["low", "high"])
