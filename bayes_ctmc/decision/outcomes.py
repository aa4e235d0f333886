"""Comparison of strategies. A threshold is the willingness to pay for one unit of effect."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.validation import compute_tail_quantiles
from .analysis import Analysis
from .monte_carlo import compute_mcse

# The relative difference below which totals are treated as equal.
_TIE_TOLERANCE = 1e-12


def validate_thresholds(thresholds: ArrayLike) -> np.ndarray:
    """Return the distinct thresholds in increasing order."""
    values = np.ravel(thresholds)
    is_numeric = values.dtype.kind in "iuf" and values.size > 0
    if not is_numeric or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(
            f"A threshold is a finite cost per unit of effect, zero or more, not {thresholds!r}."
        )
    return np.unique(values).astype(float)


def validate_threshold(threshold: float) -> float:
    """Return a single threshold as a float."""
    if np.size(threshold) != 1:
        raise ValueError(f"threshold must be one number; got {threshold!r}.")
    return validate_thresholds(threshold).item()


def compute_net_benefits(analysis: Analysis, threshold: float) -> np.ndarray:
    """Net monetary benefit, with shape (draws, strategies)."""
    return threshold * analysis.effect.to_numpy() - analysis.cost.to_numpy()


def find_best(benefit: np.ndarray) -> np.ndarray:
    """Mark the best along the last axis, with any that tie."""
    tolerance = _TIE_TOLERANCE * abs(benefit).max(-1, keepdims=True)
    return benefit >= benefit.max(-1, keepdims=True) - tolerance


def compute_probability_best(benefit: np.ndarray) -> np.ndarray:
    """Return the fraction of draws in which each strategy is best. Ties are split evenly."""
    return _compute_best_shares(benefit).mean(0)


def _compute_best_shares(benefit: np.ndarray) -> np.ndarray:
    best = find_best(benefit)
    return best / best.sum(-1, keepdims=True)


def incremental(analysis: Analysis) -> pd.DataFrame:
    """Mean costs and effects, from the cheapest strategy up, with dominance and ICERs.

    `status` is "frontier", "dominated" (another costs no more and does no less) or "extendedly
    dominated" (a mix of two others does). Each strategy on the frontier is compared with the one
    before it, its `comparator`. Strategies that tie on both cost and effect share a result.
    Each column that ends in `_mcse` is a Monte Carlo standard error.

    Examples
    --------
    >>> cost = pd.DataFrame({"Z": [100], "M": [90], "A": [120]})
    >>> effect = pd.DataFrame({"Z": [1], "M": [2], "A": [2]})
    >>> incremental(Analysis(cost, effect))["status"].to_dict()
    {'M': 'frontier', 'Z': 'dominated', 'A': 'dominated'}
    """
    table = pd.DataFrame(
        {"cost": _merge_ties(analysis.cost.mean()), "effect": _merge_ties(analysis.effect.mean())}
    )
    table = table.sort_values(["cost", "effect"], ascending=[True, False], kind="stable")
    points = list(zip(table["cost"], table["effect"], strict=True))
    undominated: list[tuple[float, float]] = []
    for point in points:
        if not undominated or point[1] > undominated[-1][1]:
            undominated.append(point)
    hull: list[tuple[float, float]] = []
    for point in undominated:
        while len(hull) > 1 and _compute_icer(*hull[-2:]) > _compute_icer(hull[-1], point) * (
            1 + 1e-9
        ):
            hull.pop()
        hull.append(point)
    predecessors = {later: earlier for earlier, later in pairwise(hull)}
    increments = np.array([np.subtract(p, predecessors.get(p, np.nan)) for p in points])
    names = [
        table.index[points.index(predecessors[p])] if p in predecessors else None for p in points
    ]
    table = table.assign(
        status=[
            "frontier" if p in hull else "extendedly dominated" if p in undominated else "dominated"
            for p in points
        ],
        comparator=pd.Series(names, table.index, dtype=object),
        incremental_cost=increments[:, 0],
        incremental_effect=increments[:, 1],
        icer=increments[:, 0] / increments[:, 1],
    )
    return table.join(_compute_incremental_errors(analysis, table))


def _compute_incremental_errors(analysis: Analysis, table: pd.DataFrame) -> pd.DataFrame:
    draws = np.stack([analysis.cost.to_numpy(), analysis.effect.to_numpy()], axis=-1)
    names = ["cost", "effect", "incremental_cost", "incremental_effect", "icer"]
    errors = np.full((len(table), len(names)), np.nan)
    for index, (name, row) in enumerate(table.iterrows()):
        values = draws[:, get_strategy_index(analysis, name)]
        if row["comparator"] is not None:
            increments = values - draws[:, get_strategy_index(analysis, row["comparator"])]
            # The delta method, for a ratio of means.
            influence = increments @ [1, -row["icer"]] / row["incremental_effect"]
            values = np.column_stack([values, increments, influence])
        errors[index, : values.shape[1]] = compute_mcse(values)
    return pd.DataFrame(errors, table.index, names).add_suffix("_mcse")


def _merge_ties(means: pd.Series) -> pd.Series:
    values = means.to_numpy()
    is_close = np.isclose(values[:, None], values, rtol=_TIE_TOLERANCE, atol=0)
    return pd.Series(np.where(is_close, values, np.inf).min(1), means.index)


def _compute_icer(cheaper: tuple[float, float], costlier: tuple[float, float]) -> float:
    return (costlier[0] - cheaper[0]) / (costlier[1] - cheaper[1])


def net_benefit(
    analysis: Analysis,
    thresholds: ArrayLike,
    *,
    reference: object = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """Net monetary benefit by threshold and strategy: its `mean`, `lower` and `upper`.

    `mcse` is the mean's Monte Carlo error. With a `reference` strategy, net benefit is
    the gain over that strategy, draw by draw.

    Examples
    --------
    >>> analysis = Analysis(pd.DataFrame({"A": [10, 30]}), pd.DataFrame({"A": [1, 2]}))
    >>> net_benefit(analysis, 100)["mean"].tolist()
    [130.0]
    """
    column = None if reference is None else get_strategy_index(analysis, reference)
    tables = {}
    for threshold in validate_thresholds(thresholds):
        benefit = compute_net_benefits(analysis, threshold)
        benefit = benefit if column is None else benefit - benefit[:, [column]]
        lower, upper = np.quantile(benefit, compute_tail_quantiles(probability), axis=0)
        columns = {"mean": benefit.mean(0), "lower": lower, "upper": upper}
        columns["mcse"] = compute_mcse(benefit)
        tables[threshold] = pd.DataFrame(columns, analysis.cost.columns)
    return pd.concat(tables, names=["threshold"])


def get_strategy_index(analysis: Analysis, strategy: object) -> int:
    """Return the column index of `strategy`."""
    if strategy not in (names := list(analysis.cost)):
        raise ValueError(f"{strategy!r} is not a strategy. The strategies are {names}.")
    return names.index(strategy)


def acceptability(analysis: Analysis, thresholds: ArrayLike) -> pd.DataFrame:
    """By threshold and strategy, the `probability` of being best, and whether on the `frontier`.

    The frontier holds the strategy with the highest expected net benefit. That is the one to
    choose, and need not be the one most likely to be best. `mcse` is the probability's Monte
    Carlo error.

    Examples
    --------
    >>> cost = pd.DataFrame({"A": [0, 0], "B": [50, 130]})
    >>> effect = pd.DataFrame({"A": [1, 1], "B": [2, 2]})
    >>> acceptability(Analysis(cost, effect), 100)["probability"].tolist()
    [0.5, 0.5]
    """
    tables = {}
    for threshold in validate_thresholds(thresholds):
        benefit = compute_net_benefits(analysis, threshold)
        columns = {
            "probability": compute_probability_best(benefit),
            "frontier": find_best(benefit.mean(0)),
            "mcse": compute_mcse(_compute_best_shares(benefit)),
        }
        tables[threshold] = pd.DataFrame(columns, analysis.cost.columns)
    return pd.concat(tables, names=["threshold"])
