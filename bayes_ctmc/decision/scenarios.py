"""An analysis repeated under other assumptions: scenarios, prices and time steps."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from .analysis import Analysis, run_analysis
from .deterministic import select_comparison
from .information import select_parameters
from .monte_carlo import compute_mcse
from .outcomes import (
    compute_net_benefits,
    compute_probability_best,
    find_best,
    get_strategy_index,
    incremental,
    validate_threshold,
)
from .strategies import Strategy
from .transitions import TransitionMatrix

BASE_CASE = "base case"
_MAX_DOUBLINGS = 12


def rerun_analysis(analysis: Analysis, changes: Mapping[str, Any]) -> Analysis:
    """Evaluate again with the same seed. `strategies` and `parameters` are merged by name."""
    analysis.get_strategies()
    settings = analysis.settings
    if unknown := [name for name in changes if name not in settings]:
        raise ValueError(
            f"{unknown[0]!r} is not an argument of evaluate, which has {list(settings)}. To set a "
            f"parameter, write {{'parameters': {{{unknown[0]!r}: ...}}}}."
        )
    merged = {x: settings[x] | dict(changes.get(x, {})) for x in ("strategies", "parameters")}
    return run_analysis({**settings, **changes, **merged})


def compare_scenarios(
    analysis: Analysis, threshold: float, scenarios: Mapping[Any, Mapping[str, Any]]
) -> pd.DataFrame:
    """The incremental table under the base case and each named scenario, with common draws.

    Parameters
    ----------
    scenarios : dict
        For each name, the arguments of `evaluate` to change, such as ``{"discount": 0.015}`` or
        ``{"parameters": {"price": 900}}``. `strategies` replaces only those that it names.

    Returns
    -------
    DataFrame
        By scenario and strategy: the columns of `incremental`; `net_benefit` and its Monte Carlo
        error; the `probability` of being best; and whether `preferred`.
    """
    threshold = validate_threshold(threshold)
    if BASE_CASE in scenarios:
        raise ValueError(f"{BASE_CASE!r} is the analysis itself. Give that scenario another name.")
    tables = {BASE_CASE: summarize_decision(analysis, threshold)}
    for name, changes in scenarios.items():
        try:
            tables[name] = summarize_decision(rerun_analysis(analysis, changes), threshold)
        except ValueError as error:
            raise ValueError(f"Scenario {name!r}: {error}") from error
    return pd.concat(tables, names=["scenario"])


def summarize_decision(analysis: Analysis, threshold: float) -> pd.DataFrame:
    """Return the incremental table, with the net benefit at `threshold`."""
    benefit = compute_net_benefits(analysis, threshold)
    columns = {
        "net_benefit": benefit.mean(0),
        "net_benefit_mcse": compute_mcse(benefit),
        "probability": compute_probability_best(benefit),
        "preferred": find_best(benefit.mean(0)),
    }
    return incremental(analysis).join(pd.DataFrame(columns, analysis.cost.columns))


def find_threshold_price(
    analysis: Analysis,
    threshold: float,
    parameter: str,
    strategy: Hashable,
    *,
    comparator: Hashable | None = None,
    bounds: tuple[float, float] | None = None,
) -> pd.Series:
    """The `price` at which a strategy's expected net benefit equals its comparator's, with `mcse`.

    Every other parameter keeps its draws.

    Parameters
    ----------
    parameter : str
        The name of a `Parameter`. It need not be a price: a hazard ratio serves too.
    comparator : optional
        By default the best other strategy at each price.
    bounds : pair of float, optional
        The range to search. By default it grows from the parameter's mean, down to zero and up to
        4,096 times that mean.
    """
    threshold = validate_threshold(threshold)
    select_comparison(analysis, threshold, strategy, comparator)
    mean = float(select_parameters(analysis.parameters, [parameter]).to_numpy().mean())

    @cache
    def compute_margins(price: float) -> np.ndarray:
        result = rerun_analysis(analysis, {"parameters": {parameter: price}})
        benefit = compute_net_benefits(result, threshold)
        first, second = select_comparison(result, threshold, strategy, comparator)
        return benefit[:, first] - benefit[:, second]

    def compute_margin(price: float) -> float:
        return compute_margins(price).mean()

    start, *ends = bounds or (mean, 0.0, *((mean or 1.0) * 2.0 ** np.arange(1, _MAX_DOUBLINGS + 1)))
    end = next((x for x in ends if compute_margin(start) * compute_margin(x) <= 0), None)
    if end is None:
        raise ValueError(
            f"{strategy!r} is {'' if compute_margin(start) > 0 else 'not '}preferred at every "
            f"value of {parameter!r} tried, from {min(start, *ends):g} to {max(start, *ends):g}. "
            "Pass bounds= to search elsewhere."
        )
    price = brentq(compute_margin, start, end, xtol=1e-9 * abs(end - start))
    nearby = price + 1e-4 * (max(start, end, key=lambda x: abs(x - price)) - price)
    gradient = (compute_margin(nearby) - compute_margin(price)) / (nearby - price)
    error = compute_mcse(compute_margins(price)).item() / abs(gradient)
    return pd.Series({"price": price, "mcse": error}, name=parameter)


def explain_cycle_gap(analysis: Analysis, twins: Mapping[Any, Strategy]) -> pd.DataFrame:
    """The steps from a model in cycles to its twin in continuous time, changing one thing in each.

    The steps are the model as given; "half-cycle correction" in place of its own; "exact matrices"
    from the twins' rates in place of its probabilities; and "continuous time".

    Parameters
    ----------
    analysis : Analysis
        Of strategies with a `TransitionMatrix`.
    twins : dict
        For each of those strategies, the `Strategy` with rates in continuous time.

    Returns
    -------
    DataFrame
        By step and strategy: `cost`, `effect`, and the `icer` against a `comparator` that is the
        same at every step, each with its change from the step before.
    """
    intervals = {name: x.interval for name, x in analysis.get_strategies().items() if x.interval}
    is_continuous = not any(isinstance(x.rates, TransitionMatrix) for x in twins.values())
    if len(set(intervals.values())) != 1 or set(twins) != set(intervals) or not is_continuous:
        raise ValueError(
            "The analysis needs strategies in cycles of one length, and twins needs a "
            f"continuous-time strategy for each; got the cycles {intervals} and twins "
            f"{list(twins)}."
        )
    changes = {"strategies": twins, "correction": "half"}
    steps = {
        "as given": analysis,
        "half-cycle correction": rerun_analysis(analysis, {"correction": "half"}),
        "exact matrices": rerun_analysis(analysis, changes | {"cycle": max(intervals.values())}),
        "continuous time": rerun_analysis(analysis, changes | {"cycle": None}),
    }
    original = incremental(analysis)
    # A strategy off the frontier is compared with the cheapest.
    comparators = [original.index[0] if x is None else x for x in original["comparator"]]
    rows = [get_strategy_index(analysis, name) for name in original.index]
    comparator_rows = [get_strategy_index(analysis, name) for name in comparators]
    tables = {}
    for step, result in steps.items():
        means = pd.DataFrame({"cost": result.cost.mean(), "effect": result.effect.mean()})
        increments = means.iloc[rows] - means.iloc[comparator_rows].to_numpy()
        tables[step] = means.iloc[rows].assign(
            icer=increments["cost"] / increments["effect"], comparator=[None, *comparators[1:]]
        )
    table = pd.concat(tables, names=["step"])
    numbers = table[["cost", "effect", "icer"]]
    return table.join((numbers - numbers.shift(len(rows))).add_suffix("_change"))
