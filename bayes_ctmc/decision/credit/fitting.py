"""Yearly migration tables that share one systematic factor."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core.dimensions import FROM, TO, label_matrix
from ...core.fit_warnings import collect_fit_warnings, emit_fit_warning
from ...core.seeds import Seed, resolve_seed
from ...core.threads import limit_blas_threads
from ...ctmc.generators import extract_rates, get_state_indices
from ...data.panel import Panel
from ...data.rating_scales import sort_ratings
from ...fitting.sampling import sample
from ...model.model import Model
from ...results.fit_result import FitResult
from ...results.model_summary import ModelSummary
from ...results.prediction import generator
from ..amounts import create_named_rng
from .cycle import DIRECTIONS, SHOCK, CreditCycle
from .factor_regression import FactorRegression

_TABLE = "table"
_MIN_YEARS = 4
# With fewer downgrades than this, a year's likelihood is far from normal.
_MIN_DOWNGRADES = 5
_MIN_DRAWS = 200


def fit_credit_cycle(
    data: Panel,
    *,
    year: str = "year",
    covariates: str | Sequence[str] | pd.DataFrame = (),
    default: Hashable = "D",
    transitions: Sequence[tuple[Hashable, Hashable]] | None = None,
    rate_prior: Any = None,
    draws: int = 500,
    random_seed: Seed = None,
) -> CreditCycle:
    """Fit yearly migration tables whose rates share one systematic factor.

    A year's factor is its macro covariates' effect plus a persistent normal shock. It multiplies
    every downgrade and default rate, and acts on upgrades through an estimated loading. The effects
    are therefore judged against the number of years, and not the number of issuers.

    Parameters
    ----------
    data : Panel
        Tables joined by ``bc.combine(tables, by="year")``, with states from best to worst.
    year : str
        The covariate that holds each table's year, as a number.
    covariates : str, list of str, or DataFrame
        Covariates of `data` that are constant within a year, or a table of them indexed by year.
    default : state
        It is absorbing. Transitions to and from any state after it do not follow the factor.
    transitions, rate_prior
        As for `Model`.
    draws : int
        For each of four chains.
    """
    seed = resolve_seed(random_seed)
    if not isinstance(data, Panel):
        raise TypeError(f"data must come from bc.combine, not be a {type(data).__name__}.")
    if not draws >= _MIN_DRAWS:
        raise ValueError(f"draws must be at least {_MIN_DRAWS}; got {draws!r}.")
    macro = _read_macro(data, year, covariates)
    labels = data.covariates[year].astype(float).astype(str)
    data = replace(
        data,
        covariates=pd.DataFrame({_TABLE: labels}),
        time_columns=(),
        final_covariates=pd.DataFrame(index=data.final_covariates.index),
    )
    model, masks = _create_yearly_model(data, default, transitions, rate_prior)
    _warn_of_sparse_years(data, masks[0])
    # Rates of rare transitions are seldom determined, which `verdicts` reports for `yearly_fit`.
    with collect_fit_warnings():
        fit = sample(model, draws=draws, random_seed=seed, progressbar=False)
    for problem in FitResult.from_fit(fit).problems:
        emit_fit_warning(problem)
    generators = generator(fit, at=pd.DataFrame({_TABLE: macro.index.astype(float).astype(str)}))
    rates = extract_rates(generators.values).reshape(-1, *generators.shape[2:])
    dataset = _sample_cycle(rates, masks, macro, create_named_rng(seed, "credit cycle"))
    dataset = dataset.assign_coords(label_matrix(masks[0], data.states, None).coords)
    return CreditCycle(dataset.assign_attrs(unit=data.unit, random_seed=seed), macro, fit)


def _read_macro(data: Panel, year: str, covariates: Any) -> pd.DataFrame:
    """Return the covariates, with a row for each year in increasing order."""
    is_table = isinstance(covariates, pd.DataFrame)
    names = [covariates] if isinstance(covariates, str) else list(covariates)
    for name in [year, *([] if is_table else names)]:
        if name not in data.covariates:
            raise ValueError(
                f"The data have no covariate {name!r}; they have {list(data.covariates)}. Join "
                "the tables with bc.combine({2019: ..., 2020: ...}, by='year')."
            )
    years = pd.to_numeric(data.covariates[year].astype(object), errors="coerce")
    if years.isna().any():
        raise ValueError(
            f"{year!r} must hold numbers; got {data.covariates[year][years.isna()].iloc[0]!r}."
        )
    index = pd.Index(np.unique(years), name="year")
    if is_table:
        macro = covariates.reindex(index)
    else:
        groups = data.covariates[names].groupby(years)
        if names and (is_varying := groups.nunique().max() > 1).any():
            raise ValueError(f"The covariate {is_varying.idxmax()!r} must be constant in a year.")
        macro = groups.first().reindex(index)
    for name, column in macro.items():
        values = pd.to_numeric(column.astype(object), errors="coerce")
        if not (is_finite := np.isfinite(values.astype(float))).all():
            raise ValueError(
                f"The covariate {name!r} has no finite number for {is_finite.idxmin()}."
            )
        if values.nunique() < 2 or name == SHOCK:
            raise ValueError(
                f"A covariate must vary by year, and not be named {SHOCK!r}; got {name!r}."
            )
    if len(macro) < (minimum := _MIN_YEARS + len(names)):
        raise ValueError(f"This needs at least {minimum} years, but the data have {len(macro)}.")
    return macro.astype(float)


def _create_yearly_model(
    data: Panel, default: Hashable, transitions: Any, rate_prior: Any
) -> tuple[Model, np.ndarray]:
    """Return a model with free yearly effects, and a mask of the transitions in each direction."""
    get_state_indices(list(data.states), [default])
    if not data.has_state_order:
        raise ValueError("The ratings' order is not known. Pass states= to the reader, best first.")
    order = sort_ratings(data.states)
    ranks = {state: rank for rank, state in enumerate(order[: order.index(default) + 1])}
    origins = {data.codes[index] for index in data.intervals["origin"].unique()}
    absorbing = [x for x in data.states if x == default or (x not in ranks and x not in origins)]
    options = {"absorbing": absorbing} if transitions is None else {"transitions": transitions}
    allowed = ModelSummary.from_model(Model(data, **options)).transitions
    ranked = [(a, b) for a, b in allowed if a in ranks and b in ranks]
    groups = [[(a, b) for a, b in ranked if sign * (ranks[b] - ranks[a]) > 0] for sign in (1, -1)]
    if not groups[0]:
        raise ValueError(
            f"There is no downgrade. The states {order} must run from best to {default!r}."
        )
    groups = [group for group in groups if group]
    masks = np.array([[[(a, b) in x for b in data.states] for a in data.states] for x in groups])
    model = Model(
        data,
        covariates=dict.fromkeys(ranked, _TABLE),
        shared_effects={_TABLE: groups},
        rate_prior=rate_prior,
        **options,
    )
    return model, masks


def _warn_of_sparse_years(data: Panel, is_downgrade: np.ndarray) -> None:
    rows = data.intervals
    is_counted = np.pad(is_downgrade, (0, len(data.censored)))[rows["origin"], rows["destination"]]
    counts = (rows["weight"] * is_counted).groupby(data.covariates[_TABLE].to_numpy()).sum()
    if counts.min() < _MIN_DOWNGRADES:
        emit_fit_warning(
            f"The year {float(counts.idxmin()):g} has {counts.min()} downgrades and defaults. With "
            f"under {_MIN_DOWNGRADES}, the normal approximation to its effect is rough."
        )


@limit_blas_threads()
def _sample_cycle(
    rates: np.ndarray, masks: np.ndarray, macro: pd.DataFrame, rng: np.random.Generator
) -> xr.Dataset:
    """Return draws of the factor model, from yearly `rates` of shape (draws, years, n, n)."""
    is_allowed = rates.max((0, 1)) > 0
    log_rates = np.log(np.maximum(rates[..., is_allowed], np.finfo(float).tiny))
    levels = log_rates.mean(1)
    directions = masks[:, is_allowed].astype(float)
    # All transitions in a direction share one effect, which any of them shows.
    free_effects = (log_rates - levels[:, None])[..., directions.argmax(1)].swapaxes(1, 2)
    design = ((macro - macro.mean()) / macro.std()).to_numpy(float)
    regression = FactorRegression(free_effects, design, macro.index.to_numpy(float))
    hyperparameters = regression.sample_hyperparameters(rng)
    coefficients, shocks, effects = regression.sample_latents(hyperparameters, rng)
    # Each level follows its regression on the yearly effects, as those move to their new draws.
    before, after = map(regression.compute_contrasts, (free_effects, effects))
    levels += (after - before) @ np.linalg.lstsq(before - before.mean(0), levels)[0]
    base_rates = np.zeros((len(rates), *is_allowed.shape))
    base_rates[:, is_allowed] = np.exp(levels - effects.mean(2) @ directions)
    variables: dict[str, Any] = {
        "effect": (("draw", "covariate"), coefficients / macro.std().to_numpy(float)),
        SHOCK: (("draw", "year"), shocks),
        "yearly_effect": (("draw", "direction", "year"), effects),
        "base_rate": (("draw", FROM, TO), base_rates),
        "has_direction": (("direction", FROM, TO), masks),
    }
    variables |= {name: ("draw", x) for name, x in hyperparameters._asdict().items()}
    coords = {"draw": np.arange(len(rates)), "covariate": list(macro), "year": macro.index}
    return xr.Dataset(variables, coords | {"direction": list(DIRECTIONS[: len(masks)])})
