"""The specification of a strategy."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .schedules import Schedule

type Amounts = Mapping[Any, Any] | Schedule | Sequence[Mapping[Any, Any] | Schedule] | None


@dataclass(frozen=True, eq=False)
class Strategy:
    """One option in a decision: its rates, costs and utilities.

    Every amount is a number, a distribution or a `Parameter`. One object used in several places
    is drawn once. An amount that is not listed is zero, and a list of dicts is summed.
    `During` limits a dict to a span of time, and `Waning` fades it out. A dict of dicts names the
    components for `compute_breakdown`, as in ``costs={"drug": {...}, "care": {...}}``.

    Parameters
    ----------
    rates : posterior, estimate, generator, Rates or TransitionMatrix
    at, start_time
        The covariate profile and the time from which to predict, as for `generator`.
    hazard_ratios : dict, optional
        For a (from, to) pair, a factor on its rate. It leaves background mortality alone.
        In a `TransitionMatrix`, a probability p becomes 1 - (1 - p) ** ratio.
    risk_ratios : dict, optional
        In a `TransitionMatrix`, a factor on a pair's probability. Staying takes the remainder.
    external_rates : dict, optional
        For a (from, to) pair, a rate from outside the fit, in the fit's unit. It replaces any
        fitted rate, and may add a transition or a state. `hazard_ratios` then apply to it.
    costs : dict, optional
        For a state, the cost of a `costs_per` spent there; see `evaluate`.
    utilities : dict, optional
        For a state, the weight of time spent there.
    transition_costs, transition_utilities : dict, optional
        For a (from, to) pair, the cost, or the effect gained, each time that it happens.
        For a state alone, the same for every transition into it.
    start_cost, start_utility
        Counted once, at time 0.
    start : state, or mapping of probabilities, optional
        Where this strategy's cohort starts, if not where the others do.

    Examples
    --------
    >>> usual = Strategy([[-0.1, 0.1], [0, 0]], costs={0: 500}, utilities={0: 0.8})
    >>> from dataclasses import replace
    >>> treated = replace(usual, hazard_ratios={(0, 1): 0.7}, start_cost=2000)
    """

    rates: Any = field(repr=False)
    _: KW_ONLY
    at: Mapping[str, Any] | None = None
    start_time: float | None = None
    hazard_ratios: Amounts = None
    risk_ratios: Amounts = None
    external_rates: Amounts = None
    costs: Amounts = None
    utilities: Amounts = None
    transition_costs: Amounts = None
    transition_utilities: Amounts = None
    start_cost: Any = 0.0
    start_utility: Any = 0.0
    start: Any = None
