"""Discounted time in a state, weighted by a schedule in the time since the state was entered.

In continuous time it is the integral, over the time of entry, of the flow into the state times the
value of a stay that starts then. In cycles, the state is divided into tunnel states.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..core.units import get_unit_ratio
from ..kernels.propagation import TIME
from .bands import create_edges
from .chains import Chain, create_projection, multiply_totals, select_periods, sum_powers
from .cohorts import AnyCohort, ContinuousCohort, CycleCohort
from .discounting import Discount
from .schedules import During, Schedule

# By the expected number of events in a panel, the Gauss-Legendre order for an error under 1e-8.
_ORDERS = ((0.5, 3), (1.3, 4), (np.inf, 6))
_FIRST_PANEL_EVENTS = 4.0


def integrate_stays(
    cohort: AnyCohort, chain: Chain, state_index: int, schedule: Schedule, discount: Discount
) -> np.ndarray:
    """Return each draw's discounted time in a state, weighted by `schedule`."""
    phases = chain.get_phases(state_index)
    if isinstance(cohort, CycleCohort):
        return chain.sum_components(_sum_tunnels(cohort, chain, phases, schedule, discount))
    return chain.sum_components(_Stays(cohort, chain, phases, schedule, discount).compute_total())


def _create_quadrature(edges: np.ndarray, max_rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights. Panels double in length away from each edge, for fast rates."""
    nodes = []
    weights = []
    for since, until in pairwise(edges):
        event_count = max_rate * (until - since)
        doublings = np.arange(np.log2(max(event_count / _FIRST_PANEL_EVENTS, 1)))[1:]
        offsets = _FIRST_PANEL_EVENTS / 2 * 2**doublings / (max_rate or 1)
        offsets = (
            np.append(offsets, (until - since) / 2)
            if event_count > _FIRST_PANEL_EVENTS
            else offsets
        )
        panels = np.unique(np.r_[since, since + offsets, until - offsets, until])
        order = next(order for limit, order in _ORDERS if event_count < limit)
        points, factors = np.polynomial.legendre.leggauss(order)
        widths = np.diff(panels)[:, None] / 2
        nodes.append((panels[:-1, None] + widths * (1 + points)).ravel())
        weights.append((widths * factors).ravel())
    return np.concatenate(nodes), np.concatenate(weights)


def _integrate_survival(
    rates: np.ndarray, starts: np.ndarray, initial: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the expected time before the last state is reached, up to each of `times`."""
    projection = create_projection(rates, starts, np.pad(initial, [(0, 0), (0, 1)]))
    return projection.totals(times, TIME)[:, :, 0, :-1].sum(-1)


@dataclass(frozen=True, eq=False)
class _Stays:
    """The stays in one state, in continuous time."""

    cohort: ContinuousCohort
    chain: Chain
    phases: np.ndarray
    schedule: Schedule
    discount: Discount

    @property
    def horizon(self) -> float:
        return self.cohort.rate_edges[-1]

    @cached_property
    def starts(self) -> np.ndarray:
        """The starts of the periods in which the rates and the discount are constant."""
        return create_edges(np.r_[self.cohort.rate_edges, self.discount.starts], self.horizon)[:-1]

    @cached_property
    def durations(self) -> np.ndarray:
        """The times in state at which the schedule's window, or its decline, starts and ends."""
        return self.schedule.get_edges(self.cohort.strategy.unit, None)[[0, -1]]

    @cached_property
    def stay_rates(self) -> np.ndarray:
        """Rates over the phases and a last state, which exits and the discount both lead to."""
        rows = self.chain.matrices[:, :, self.phases][:, self._get_bands(self.starts)]
        rates = np.zeros((*rows.shape[:2], len(self.phases) + 1, len(self.phases) + 1))
        rates[..., :-1, :-1] = rows[..., self.phases]
        steps = np.searchsorted(self.discount.starts, self.starts, "right") - 1
        discount_rates = np.take(self.discount.rates, steps)[:, None]
        rates[..., :-1, -1] = np.delete(rows, self.phases, -1).sum(-1) + discount_rates
        return rates

    @cached_property
    def entry_rates(self) -> np.ndarray:
        """The rate into the state, by row, band and latent state."""
        rates = self.chain.matrices[..., self.phases[0]].copy()
        rates[..., self.phases] = 0.0
        return rates

    @cached_property
    def decay_rate(self) -> float:
        """The rate of the schedule's exponential decline, or zero if it has none."""
        if isinstance(self.schedule, During) or self.schedule.half_life is None:
            return 0.0
        unit = self.cohort.strategy.unit
        half_life = self.schedule.half_life * get_unit_ratio(self.schedule.unit or unit, unit)
        return np.log(2) / half_life

    def _get_bands(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cohort.rate_edges, times, "right") - 1

    def compute_stay_value(self, time: float, initial: np.ndarray, elapsed: float) -> np.ndarray:
        """Return the value at `time` of the rest of a stay, which has lasted `elapsed` by then."""
        since, until = self.durations - elapsed
        end = min(self.horizon - time, until)
        if end <= 0:
            return np.zeros(len(self.stay_rates))
        span, offsets = select_periods(self.starts, time, time + end)
        rates = self.stay_rates[:, span]
        edges = np.array([np.clip(since, 0, end), end])
        if isinstance(self.schedule, During):
            return np.diff(_integrate_survival(rates, offsets, initial, edges))[:, 0]
        if self.schedule.half_life is None:
            # A linear decline is the mean of windows that end uniformly between its limits.
            nodes, weights = _create_quadrature(edges, self.max_rate)
            totals = _integrate_survival(rates, offsets, initial, np.append(nodes, end))
            return totals @ np.append(weights, until - max(since, end)) / (until - since)
        # An exponential decline is one more rate of exit.
        starts = np.union1d(offsets, edges[0])
        rates = rates.take(np.searchsorted(offsets, starts, "right") - 1, axis=1)
        rates[:, starts >= edges[0], :-1, -1] += self.decay_rate
        totals = _integrate_survival(rates, starts, initial, edges[1:])[:, 0]
        return totals * np.exp(min(since, 0) * self.decay_rate)

    def compute_total(self) -> np.ndarray:
        """Return the value of the stay in progress at time 0, and of every later one."""
        initial = self.chain.distribute_start(self.cohort.initial)[:, self.phases]
        total = self.compute_stay_value(0.0, initial, self.cohort.time_in_state)
        if not self.entry_rates.any():
            return total
        first_phase = np.eye(1, len(self.phases))
        for time, entries in self._list_entries():
            total += multiply_totals(entries, self.compute_stay_value(time, first_phase, 0.0))
        return total

    def _list_entries(self) -> list[tuple[float, np.ndarray]]:
        """Return times of entry, each with the discounted number of entries that it stands for."""
        last = self.horizon if np.isfinite(self.horizon) else self.starts[-1]
        times = []
        entries = []
        projection = self.cohort.create_projection(self.chain)
        if last > 0:
            rate = self.max_rate + self.decay_rate
            nodes, weights = _create_quadrature(self._get_kinks(last), rate)
            occupancy = projection.distributions(nodes)[:, :, 0]
            flows = np.vecdot(occupancy, self.entry_rates[:, self._get_bands(nodes)])
            times += list(nodes)
            entries += list((flows * weights * np.exp(self.discount.compute_log_factors(nodes))).T)
        if np.isinf(self.horizon):
            # In the last period, every stay has the same value at its start.
            current = projection.distributions(np.array([last]))
            tail = create_projection(self.chain.matrices[:, -1:], np.zeros(1), current)
            exposures = tail.totals(np.array([np.inf]), TIME, self.discount.rates[-1])[:, 0, 0]
            counts = multiply_totals(exposures, self.entry_rates[:, -1]).sum(-1)
            times.append(last)
            entries.append(counts * np.exp(self.discount.compute_log_factors(np.array(last))))
        return list(zip(times, entries, strict=True))

    def _get_kinks(self, last: float) -> np.ndarray:
        """Return the times of entry at which the flow or the value of a stay is not smooth."""
        changes = np.append(self.starts, last)
        times = np.subtract.outer(changes, np.r_[0, self.durations]).ravel()
        return create_edges(np.round(times[times > 0] / last, 12) * last, last)

    @cached_property
    def max_rate(self) -> float:
        """The highest exit rate, with the discount."""
        exits = self.chain.matrices.sum(-1) - np.einsum("...ii->...i", self.chain.matrices)
        return exits.max() + max(self.discount.rates)


def _sum_tunnels(
    cohort: CycleCohort, chain: Chain, phases: np.ndarray, schedule: Schedule, discount: Discount
) -> np.ndarray:
    """Return each row's weighted time in the state. Tunnel j holds those who entered j cycles ago.

    The stay in progress at time 0 has a known start, so it follows the schedule for whole cycles.
    """
    unit = cohort.strategy.unit
    durations = schedule.get_edges(unit, cohort.interval)
    tunnel_count = int(np.ceil(durations[np.isfinite(durations)][-1] / cohort.interval)) + 1
    is_infinite = np.isinf(cohort.cycle_edges[-1])
    entry_cycles = len(cohort.weights)
    cycle_count = entry_cycles + (tunnel_count if is_infinite else 0)
    edges = cohort.interval * np.arange(cycle_count + 2)
    tunnel_weights = schedule.compute_weights(edges, unit)[:tunnel_count]
    first_weights = schedule.compute_weights(edges + cohort.time_in_state, unit)
    time_weights = cohort.compute_time_weights(discount, cycle_count + 1)
    bands = np.searchsorted(cohort.cycle_edges, np.arange(cycle_count), "right") - 1
    decay = np.exp(-discount.rates[-1] * cohort.interval)
    current = np.broadcast_to(chain.distribute_start(cohort.initial), chain.matrices.shape[::2])
    first = current[:, phases]
    tunnels = np.zeros((len(current), len(tunnel_weights), len(phases)))
    total = np.zeros(len(current))
    for cycle, band in enumerate(bands):
        matrix = chain.matrices[:, band]
        stay = matrix[:, phases[:, None], phases]
        # The last entries stand for all later ones too, each discounted to this cycle.
        is_last = is_infinite and cycle == entry_cycles - 1
        exposures = sum_powers(current, matrix, decay, np.ones(1)) if is_last else current
        inflows = np.delete(multiply_totals(exposures[..., None], matrix[..., phases]), phases, 1)
        before = tunnels.sum(-1) @ tunnel_weights + first.sum(-1) * first_weights[cycle]
        first = np.vecmat(first, stay)
        tunnels = _shift_tunnels(tunnels @ stay, inflows.sum(1) if cycle < entry_cycles else 0.0)
        after = tunnels.sum(-1) @ tunnel_weights + first.sum(-1) * first_weights[cycle]
        total += np.column_stack([before, after]) @ time_weights[cycle]
        current = np.vecmat(current, matrix)
    if is_infinite and tunnel_weights[-1]:
        remaining = sum_powers(first + tunnels.sum(1), stay, decay, time_weights[-1])
        total += tunnel_weights[-1] * remaining.sum(-1)
    return np.where(np.isnan(total), np.inf, total)


def _shift_tunnels(tunnels: np.ndarray, entries: np.ndarray | float) -> np.ndarray:
    """Move everyone to the next tunnel, except from the last, and put `entries` in the first."""
    shifted = np.zeros(tunnels.shape)
    shifted[:, 1:] = tunnels[:, :-1]
    shifted[:, -1] += tunnels[:, -1]
    shifted[:, 0] += entries
    return shifted
