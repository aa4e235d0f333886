"""One strategy's cost and effect, in each draw."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.units import get_unit_ratio, normalize_unit
from .chains import Chain
from .cohorts import AnyCohort, create_cohort
from .discounting import Discount
from .sampled_strategy import SampledStrategy
from .schedules import Schedule
from .state_clock import integrate_stays
from .terms import Term

OUTCOMES = ("cost", "effect")


class Accrual(NamedTuple):
    """What a term adds to an outcome, in each draw."""

    outcome_index: int
    term: Term
    values: np.ndarray


def compute_totals(strategy: SampledStrategy, settings: Mapping[str, Any]) -> np.ndarray:
    """Return discounted cost and effect, with shape (2, draws)."""
    totals = np.array([strategy.cost.start, strategy.effect.start])
    for index, term, values in compute_accruals(create_cohort(strategy, settings), settings):
        if not np.isfinite(values).all():
            raise ValueError(
                f"The {OUTCOMES[index]} of {strategy.name!r} is infinite, because {term.label!r} "
                "accrues indefinitely. Give a finite horizon, a discount, or mortality."
            )
        totals[index] += values
    return totals


def _scale_terms(cohort: AnyCohort, settings: Mapping[str, Any]) -> list[tuple[int, Term, float]]:
    """Return each term with its outcome's index, and the factor that converts its time unit."""
    strategy = cohort.strategy
    costs_per = settings["costs_per"]
    if costs_per is None and strategy.cost.states and normalize_unit(strategy.unit) != "year":
        raise ValueError(
            f"The rates are per {strategy.unit}, so the states' costs need a time unit: "
            f"costs_per={strategy.unit!r} or costs_per='year'."
        )
    outcomes = [(strategy.cost, costs_per or "year"), (strategy.effect, settings["effect_unit"])]
    terms = []
    for index, (rewards, unit) in enumerate(outcomes):
        terms += [(index, term, get_unit_ratio(strategy.unit, unit)) for term in rewards.states]
        terms += [(index, term, 1.0) for term in rewards.transitions]
    return terms


def compute_accruals(cohort: AnyCohort, settings: Mapping[str, Any]) -> Iterator[Accrual]:
    """Yield the accrual of each state's and each transition's amount."""
    terms = _scale_terms(cohort, settings)
    exposures = np.empty((len(terms), cohort.strategy.draw_count))
    for block, rate_block in cohort.split_draws():
        chain = cohort.compute_chain(rate_block)
        integrals = [_Integrals(cohort, chain, discount) for discount in cohort.discounts]
        if cohort.discounts[0] == cohort.discounts[1]:
            integrals[1] = integrals[0]
        for row, (index, term, _) in zip(exposures, terms, strict=True):
            row[block] = integrals[index].compute_exposure(term)
    for row, (index, term, scale) in zip(exposures, terms, strict=True):
        yield Accrual(index, term, np.where(term.draws != 0, scale * row, 0.0) * term.draws)


class _Integrals:
    """A chain's discounted times and transition counts, each computed once."""

    def __init__(self, cohort: AnyCohort, chain: Chain, discount: Discount) -> None:
        self.cohort = cohort
        self.chain = chain
        self.discount = discount
        self._state_times: dict[Schedule, np.ndarray] = {}

    @cached_property
    def _times(self) -> np.ndarray:
        return self.cohort.integrate(self.chain, self.discount)

    @cached_property
    def _times_at_risk(self) -> np.ndarray:
        if self.cohort.is_exposure_time:
            return self._times
        return self.cohort.integrate(self.chain, self.discount, at_risk=True)

    def compute_exposure(self, term: Term) -> np.ndarray:
        """Return each draw's time in a term's state, or its count of a term's transitions."""
        schedule = term.schedule
        if term.has_state_clock:
            state_index = term.selector[0]
            return integrate_stays(self.cohort, self.chain, state_index, schedule, self.discount)
        if len(term.selector) == 2:
            counts = self.cohort.count_transitions(self._times_at_risk, self.chain, term.selector)
            return self._sum_bands(counts, schedule)
        if schedule not in self._state_times:
            times = self._sum_bands(self._times, schedule)
            self._state_times[schedule] = self.chain.sum_by_state(times)
        return self._state_times[schedule][:, term.selector[0]]

    def _sum_bands(self, values: np.ndarray, schedule: Schedule) -> np.ndarray:
        weights = schedule.compute_weights(self.cohort.edges, self.cohort.strategy.unit)
        # A band without weight may have an infinite total.
        bands = np.flatnonzero(weights)
        return np.einsum("db...,b->d...", values[:, bands], weights[bands])
