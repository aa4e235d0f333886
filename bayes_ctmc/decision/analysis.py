"""The total cost and effect of each strategy, in each draw."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import PERIOD, STEP_HALF, label_matrix
from ..core.errors import UnsupportedModelError
from ..core.seeds import Seed, resolve_seed
from ..ctmc.generators import fill_generator_diagonal
from .amounts import ParameterDrawCache
from .cohorts import get_horizon
from .corrections import Correction
from .discounting import DiscountRates
from .mortality import Mortality
from .sampled_strategy import SampledStrategy
from .sources import (
    RateSource,
    count_draws,
    get_generators,
    group_sources,
    list_source_parameters,
    pair_draws,
    warn_of_failed_checks,
)
from .strategies import Strategy
from .totals import compute_totals
from .validation import validate_rewards, validate_states, validate_times, validate_units


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A probabilistic sensitivity analysis: tables with a row for each draw, aligned.

    `evaluate` makes one. Results from elsewhere can be given as ``Analysis(cost, effect)``,
    with a table of parameters as `inputs` for `evppi`.

    Attributes
    ----------
    cost, effect : DataFrame
        A column for each strategy, in order of name.
    parameters : DataFrame
        A column for each uncertain input.
    settings : dict
        The arguments of `evaluate`, with the seed that was used.
    currency, effect_name : str, optional
        Labels for plots and the report, such as "£" and "QALY".
    """

    cost: pd.DataFrame
    effect: pd.DataFrame
    inputs: pd.DataFrame | Callable[[], pd.DataFrame] = field(default_factory=pd.DataFrame)
    currency: str | None = field(default=None, kw_only=True)
    effect_name: str | None = field(default=None, kw_only=True)
    settings: dict[str, Any] = field(default_factory=dict, kw_only=True)
    sampled_strategies: dict[Hashable, SampledStrategy] = field(default_factory=dict, kw_only=True)
    sources: list[RateSource] = field(default_factory=list, kw_only=True)

    cache: ParameterDrawCache | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        names = pd.Index(sorted(self.cost, key=str), name="strategy", tupleize_cols=False)
        if set(names) != set(self.effect) or not names.is_unique or self.cost.empty:
            raise ValueError(
                f"cost and effect need rows, and one column for each strategy, but have "
                f"{list(self.cost)} and {list(self.effect)}."
            )
        tables = {"cost": self.cost[names], "effect": self.effect[names]}
        inputs = {} if callable(self.inputs) else {"parameters": self.inputs}
        for name, table in (tables | inputs).items():
            if len(table.columns) and not table.index.equals(self.cost.index):
                raise ValueError(
                    f"cost has {len(self.cost):,} draws and {name} {len(table):,}. They need the "
                    "same rows, in the same order."
                )
            if not np.isfinite(table.to_numpy(float)).all():
                raise ValueError(f"{name} has a missing or infinite value.")
        for name, table in tables.items():
            object.__setattr__(self, name, table.astype(float).set_axis(names, axis=1))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """The uncertain inputs, tabulated on first use since that can cost more than the totals."""
        return self.inputs() if callable(self.inputs) else self.inputs

    @cached_property
    def parameter_sources(self) -> dict[str, RateSource]:
        """For each column of `parameters` that comes with the rates, its source."""
        return {name: source for name, source, _ in list_source_parameters(self.sources)}

    def __repr__(self) -> str:
        means = pd.DataFrame({"cost": self.cost.mean(), "effect": self.effect.mean()})
        return f"Means of {len(self.cost):,} draws\n{means}"

    def get_strategy(self, strategy: Hashable) -> SampledStrategy:
        """Return the draws of a strategy's rates and amounts."""
        if strategy not in (names := list(self.get_strategies())):
            raise ValueError(f"strategy must be one of {names}; got {strategy!r}.")
        return self.sampled_strategies[strategy]

    def get_strategies(self) -> dict[Hashable, SampledStrategy]:
        """Return every strategy's draws, or raise if the analysis is only a table of results."""
        if not self.sampled_strategies:
            raise ValueError("This needs an analysis from `evaluate`, not a table of results.")
        return self.sampled_strategies

    def generator(self, strategy: Hashable) -> xr.DataArray:
        """A strategy's generator in each draw, with its hazard ratios and mortality applied."""
        sampled = self.get_strategy(strategy)
        if sampled.interval is not None:
            raise ValueError(
                f"{strategy!r} runs in cycles, so it has no generator. Use compute_trace, or "
                "export_matrices."
            )
        if sampled.is_latent:
            raise UnsupportedModelError(
                f"{strategy!r} has sojourn=, classes= or frailty=, so no one matrix over the "
                "states describes it. Use compute_trace, or export_matrices."
            )
        # The last step of a smooth generator must have constant rates, so it is not truncated.
        horizon = np.inf if sampled.is_smooth else get_horizon(self.settings, sampled.unit)
        edges = sampled.create_rate_edges(horizon)
        values = fill_generator_diagonal(sampled.compute_chain(slice(None), edges).matrices)
        leading = {"draw": self.cost.index.to_numpy(), PERIOD: edges[:-1]}
        generators = label_matrix(values, sampled.states, sampled.unit, leading)
        if sampled.is_smooth:
            generators.coords[STEP_HALF] = PERIOD, np.arange(len(edges) - 1) % 2
        return generators if len(edges) > 2 else generators.isel({PERIOD: 0}, drop=True)


def evaluate(
    strategies: Mapping[Any, Strategy],
    *,
    horizon: float,
    discount: DiscountRates,
    start: Any = None,
    time_in_state: float = 0.0,
    horizon_unit: str | None = None,
    effect_discount: DiscountRates | None = None,
    costs_per: str | None = None,
    effect_unit: str = "year",
    mortality: Mortality | None = None,
    correction: Correction = "half",
    cycle: float | None = None,
    parameters: Mapping[str, Any] | None = None,
    dead_states: Any = None,
    costs_after_death: bool = False,
    currency: str | None = None,
    effect_name: str | None = None,
    draws: int | None = None,
    paired: bool | None = None,
    random_seed: Seed = None,
) -> Analysis:
    """Each strategy's discounted cost and effect: exact integrals, or sums over cycles.

    Strategies that use one posterior share its draws. Separate posteriors are independent.
    A posterior that fails `check_fit` gives a `FitWarning`.

    Parameters
    ----------
    strategies : dict
        A `Strategy` for each name.
    horizon : float
        In `horizon_unit`, by default the rates' time unit; ``np.inf`` for a lifetime.
    discount, effect_discount : float or dict
        Annual rates, such as 0.035, or steps by year, such as ``{0: 0.035, 30: 0.03}``.
        Effects are discounted like costs unless given their own.
    start : state, or mapping of probabilities
        The cohort's state at time 0.
    time_in_state : float
        For amounts with ``clock="state"``, how long the cohort has been in its state at time 0, in
        the rates' unit. It does not change any rate.
    costs_per : str
        The time that a state's cost pays for, such as "week". Needed unless rates are per year.
    effect_unit : str
        The time in which effects are counted: by default years, so that utilities give QALYs.
    correction : str or sequence of float
        For strategies in cycles, when the cohort is counted: "half", "start", "end", "simpson", or
        a weight for each time from 0 to the horizon.
    cycle : float, optional
        Evaluate continuous-time rates in cycles of this length, with their exact matrices.
    parameters : dict, optional
        For a `Parameter`'s name, a number or distribution that replaces its own.
    dead_states : list, optional
        The states that add no life years and may have no running cost. By default, the absorbing
        states that have no utility, or a name such as "dead".
    costs_after_death : bool
        Allow a running cost in a dead state.
    currency, effect_name : str, optional
        Labels for plots and the report, such as "£" and "QALY".
    draws : int, optional
        How many draws to take, at random. By default as many as the smallest source of rates has,
        or 4,000 if there is none.
    paired : bool, optional
        Whether draws from different sources belong together row by row. Needed only when rates
        are given as arrays. False also shuffles each `Parameter` that is an array.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> Q = bc.as_generator([[-0.1, 0.1], [0, 0]], ["alive", "dead"], "year")
    >>> usual = Strategy(Q, costs={"alive": 100}, utilities={"alive": 1})
    >>> analysis = evaluate({"usual": usual}, start="alive", horizon=np.inf, discount=0.035)
    >>> analysis.effect.mean().round(4).tolist()
    [7.4404]
    """
    settings: dict[str, Any] = {
        "strategies": _sort_strategies(strategies), "horizon": horizon, "discount": discount,
        "start": start, "horizon_unit": horizon_unit, "effect_discount": effect_discount,
        "costs_per": costs_per, "effect_unit": effect_unit, "mortality": mortality,
        "correction": correction, "cycle": cycle, "parameters": dict(parameters or {}),
        "dead_states": dead_states, "costs_after_death": costs_after_death, "currency": currency,
        "effect_name": effect_name, "draws": draws, "paired": paired,
        "random_seed": resolve_seed(random_seed), "time_in_state": time_in_state,
    }  # fmt: skip
    analysis = run_analysis(settings)
    warn_of_failed_checks(analysis.sources)
    return analysis


def run_analysis(settings: Mapping[str, Any]) -> Analysis:
    """Evaluate `settings`, which has every argument of `evaluate`, without checking the fits."""
    strategies = _sort_strategies(settings["strategies"])
    seed = settings["random_seed"]
    validate_times(settings)
    batches = {name: get_generators(x.rates, x.at, x.start_time) for name, x in strategies.items()}
    validate_units(batches)
    sources = group_sources(strategies, batches)
    count = count_draws(sources, settings["draws"])
    cache = ParameterDrawCache(
        count, seed, settings["parameters"], shuffle_arrays=settings["paired"] is False
    )
    draw_indices = pair_draws(sources, count, settings["paired"], seed)
    baselines = {
        name: source.create_baseline(batches[name], draw_indices[source])
        for source in sources
        for name in source.strategy_names
    }
    sampled = {
        name: SampledStrategy(name, strategy, baselines[name], settings["mortality"], cache)
        for name, strategy in strategies.items()
    }
    if unknown := [name for name in cache.overrides if name not in cache.columns]:
        raise ValueError(
            f"{unknown[0]!r} is not a Parameter of these strategies, which have "
            f"{list(cache.columns)}. To change a fitted rate, use external_rates or hazard_ratios."
        )
    validate_states(sampled, settings["start"])
    validate_rewards(sampled, settings)
    index = pd.RangeIndex(1, count + 1, name="draw")
    totals = {name: compute_totals(x, settings) for name, x in sampled.items()}
    cost, effect = (pd.DataFrame({n: t[k] for n, t in totals.items()}, index) for k in (0, 1))
    return Analysis(
        cost, effect, partial(_tabulate_parameters, draw_indices, cache, index),
        currency=settings["currency"], effect_name=settings["effect_name"],
        settings={**settings, "draws": count}, sampled_strategies=sampled, sources=sources,
        cache=cache,
    )  # fmt: skip


def _sort_strategies(strategies: Mapping[Any, Strategy]) -> dict[Hashable, Strategy]:
    is_mapping = isinstance(strategies, Mapping) and len(strategies)
    if not is_mapping or not all(isinstance(x, Strategy) for x in strategies.values()):
        raise ValueError("Give the strategies as a dict, such as {'usual care': Strategy(...)}.")
    if len(set(map(str, strategies))) < len(strategies):
        raise ValueError(f"The strategies' names must differ as text: {list(strategies)}.")
    return {name: strategies[name] for name in sorted(strategies, key=str)}


def _tabulate_parameters(
    draw_indices: dict, cache: ParameterDrawCache, index: pd.Index
) -> pd.DataFrame:
    columns = {
        name: draws[draw_indices[source]]
        for name, source, draws in list_source_parameters(list(draw_indices))
    }
    if duplicates := columns.keys() & cache.columns.keys():
        raise ValueError(f"Rename the parameter {min(duplicates)!r}: the posterior uses that name.")
    return pd.DataFrame(columns | dict(sorted(cache.columns.items())), index)
