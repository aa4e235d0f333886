"""Expected credit loss over twelve months and over the lifetime of each loan."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...core.seeds import Seed, resolve_seed
from ...core.units import get_unit_ratio
from ...core.validation import compute_tail_quantiles
from ...ctmc.generator_batch import GeneratorBatch
from ...ctmc.generators import get_state_indices
from ...ctmc.quantities.projection import Projection
from ..amounts import ParameterDrawCache
from ..monte_carlo import compute_mcse
from ..sources import DEFAULT_DRAWS, get_generators

OVERALL = "overall"
TOTAL = "total"
HORIZONS = ("12-month", "lifetime")
_MONTHS = 12
_LOANS_PER_BLOCK = 10_000
_RANGES = {
    "exposure": (0, np.finfo(float).max),
    "loss_given_default": (0, 1),
    "discount": (0, 1),
    "maturity": (1e-9, 100),
}


def compute_expected_credit_loss(
    rates: Any,
    exposure: Mapping[Any, float] | pd.Series | pd.DataFrame,
    *,
    loss_given_default: Any,
    discount: float | str,
    maturity: float | str,
    amortizing: bool = False,
    weights: Mapping[Any, float] | None = None,
    default: Any = None,
    probability: float = 0.95,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """The 12-month and lifetime expected credit loss, by scenario and rating, with intervals.

    Each month's probability of default is multiplied by the exposure, the loss given default and
    the discount factor at its midpoint. A loan already in default loses its share at once.

    Parameters
    ----------
    rates : posterior, estimate, generator, or dict of them by scenario
        Such as the results of `CreditCycle.forecast_generator`. Scenarios are summed by draw.
    exposure : dict or DataFrame
        The amount in each rating, or a row for each loan with the columns `rating` and `exposure`.
    loss_given_default, discount, maturity : float or str
        A fraction, an annual effective interest rate and the remaining years, or the column of
        `exposure` that holds each. `loss_given_default` may also be a distribution.
    amortizing : bool
        Whether exposure falls linearly to zero at maturity. By default it is constant.
    weights : dict
        Each scenario's probability. Required with scenarios.
    default : state or list of states, optional
        Needed unless exactly one state is absorbing.

    Returns
    -------
    DataFrame
        By scenario, horizon and rating: `mean`, `lower`, `upper` and the mean's `mcse`. The
        scenario "overall" is the weighted sum, and the rating "total" is the portfolio. Intervals
        cover the rates, with any future shocks, but not the randomness of individual defaults.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> Q = bc.as_generator([[-0.02, 0.02], [0, 0]], ["B", "D"], "year")
    >>> terms = {"loss_given_default": 0.5, "discount": 0, "maturity": 5}
    >>> table = compute_expected_credit_loss(Q, {"B": 1000}, **terms)
    >>> table.xs("B", level="rating")["mean"].round(2).tolist()
    [9.9, 47.58]
    """
    batches = _read_scenarios(rates, weights)
    is_uncertain = not np.isscalar(loss_given_default)
    terms = {"discount": discount, "maturity": maturity}
    loans = _read_loans(
        exposure, terms | {"loss_given_default": 1 if is_uncertain else loss_given_default}
    )
    losses: dict[Hashable, Any] = {
        name: _compute_losses(x, loans, default, amortizing) for name, x in batches.items()
    }
    losses[OVERALL] = sum(x * losses[name] for name, x in (weights or {OVERALL: 1}).items())
    scale = np.ones(1)
    if is_uncertain:
        count = len(losses[OVERALL])
        cache = ParameterDrawCache(count if count > 1 else DEFAULT_DRAWS, resolve_seed(random_seed))
        scale = cache.get_draws(loss_given_default, "loss_given_default")
        _validate_range(pd.Series(scale), "loss_given_default")
    index = pd.MultiIndex.from_product(
        [HORIZONS, [*loans["rating"].unique(), TOTAL]], names=["horizon", "rating"]
    )
    tables = {}
    for name, values in losses.items():
        draws = scale[:, None] * np.dstack([values, values.sum(2)]).reshape(len(values), -1)
        lower, upper = np.quantile(draws, compute_tail_quantiles(probability), axis=0)
        columns = {"mean": draws.mean(0), "lower": lower, "upper": upper}
        tables[name] = pd.DataFrame(columns | {"mcse": compute_mcse(draws)}, index)
    return pd.concat(tables, names=["scenario"])


def _read_scenarios(rates: Any, weights: Any) -> dict[Hashable, GeneratorBatch]:
    if not isinstance(rates, dict):
        if weights is not None:
            raise ValueError("weights= needs rates as a dict by scenario.")
        return {OVERALL: get_generators(rates, None, None)}
    if weights is None or set(weights) != set(rates) or OVERALL in rates:
        raise ValueError(
            f"weights needs a probability for each of {list(rates)}, none of which may be named "
            f"{OVERALL!r}; got {weights!r}."
        )
    if not (abs(sum(weights.values()) - 1) < 1e-6 and min(weights.values()) >= 0):
        raise ValueError(f"weights must not be negative, and must sum to one; got {weights!r}.")
    batches = {name: get_generators(x, None, None) for name, x in rates.items()}
    if len(sizes := {len(x.values) for x in batches.values()} - {1}) > 1:
        raise ValueError(f"The scenarios need the same number of draws; got {sorted(sizes)}.")
    return batches


def _read_loans(exposure: Any, terms: Mapping[str, Any]) -> pd.DataFrame:
    if not isinstance(exposure, pd.DataFrame):
        exposure = pd.Series(exposure).rename_axis("rating").reset_index(name="exposure")
    required = ["rating", "exposure", *(x for x in terms.values() if isinstance(x, str))]
    if exposure.empty or not set(required) <= set(exposure):
        raise ValueError(f"exposure needs rows, with the columns {required}; got {list(exposure)}.")
    columns = {name: exposure[x] if isinstance(x, str) else x for name, x in terms.items()}
    loans = exposure[["rating", "exposure"]].assign(**columns)
    for name in _RANGES:
        _validate_range(loans[name], name)
    return loans.astype(dict.fromkeys(_RANGES, float))


def _validate_range(values: pd.Series, name: str) -> None:
    low, high = _RANGES[name]
    invalid = values[~pd.to_numeric(values, errors="coerce").astype(float).between(low, high)]
    if len(invalid):
        raise ValueError(
            f"{name} must be a number from {low:g} to {high:g}, but is {invalid.iloc[0]} in row "
            f"{invalid.index[0]}."
        )


def _compute_losses(
    generators: GeneratorBatch, loans: pd.DataFrame, default: Any, amortizing: bool
) -> np.ndarray:
    """Return losses of shape (draws, horizons, ratings), in order of first appearance."""
    attrs = generators.frame.attrs
    years = loans["maturity"].max()
    if years > attrs.get("forecast_years", np.inf):
        raise ValueError(
            f"The forecast covers {attrs['forecast_years']} years, but a maturity is {years:g}."
        )
    if "unit" not in attrs:
        raise ValueError("The rates need a unit: as_generator(..., unit='year').")
    is_default = (
        generators.absorbing().all(0) if default is None else generators.get_state_mask(default)
    )
    if default is None and is_default.sum() != 1:
        raise ValueError(f"Select the default state from {generators.states} with default=.")
    ratings = get_state_indices(generators.states, list(loans["rating"].unique()))
    edges = np.arange(np.ceil(years * _MONTHS) + 1) / _MONTHS
    projection = Projection.from_batch(generators, None, is_default)
    cumulative = projection.compute_probability(
        edges * get_unit_ratio("year", attrs["unit"]), is_default
    )
    losses = []
    for index, (_, group) in zip(ratings, loans.groupby("rating", sort=False), strict=True):
        amounts = _compute_monthly_amounts(group, edges, amortizing)
        monthly = np.diff(cumulative[..., index], axis=1) * amounts
        immediate = is_default[index] * (group["exposure"] @ group["loss_given_default"])
        losses.append(immediate + np.column_stack([monthly[:, :_MONTHS].sum(1), monthly.sum(1)]))
    return np.stack(losses, axis=-1)


def _compute_monthly_amounts(
    loans: pd.DataFrame, edges: np.ndarray, amortizing: bool
) -> np.ndarray:
    """Return the discounted loss if all of `loans` default in each month."""
    amounts = np.zeros(len(edges) - 1)
    for first in range(0, len(loans), _LOANS_PER_BLOCK):
        block = loans.iloc[first : first + _LOANS_PER_BLOCK]
        maturity, discount = block[["maturity", "discount"]].to_numpy().T[..., None]
        times = np.minimum(edges, maturity)
        midpoints = (times[:, 1:] + times[:, :-1]) / 2
        factors = _MONTHS * np.diff(times) * (1 + discount) ** -midpoints
        if amortizing:
            factors *= 1 - midpoints / maturity
        amounts += (block["exposure"] * block["loss_given_default"]).to_numpy() @ factors
    return amounts
