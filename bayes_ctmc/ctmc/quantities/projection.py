"""Propagation of distributions through time and periods, on arrays.

Results have shape (batch, times, rows, n), with a row for each initial distribution.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...kernels import batched_propagation, propagation
from ...kernels.propagation import END, ENTRIES, TIME, TRANSITIONS, Chains, Steps
from ...kernels.simd import WIDTH, pad_length
from ..generator_batch import GeneratorBatch, LatentBatch
from ..generators import extract_rates, make_read_only
from ..magnus import split_steps

_BLOCK_ENTRIES = 2**20
# Up to this many states, a series for each row of a piecewise generator beats matrix products.
_MAX_ROWWISE_STATES = 5
_OVERFLOW_MESSAGE = "A rate times a duration exceeds 1e60. For the limit, use np.inf."


def parse_times(time: Any, name: str = "time") -> tuple[np.ndarray, np.ndarray | None]:
    """Return the times as a vector, and their coordinate, which is None for a scalar."""
    times = np.asarray(time)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not times.size:
        raise ValueError(
            f"`{name}` must be a number in the generator's time unit, or a sequence of them, "
            f"not {time!r}."
        )
    times = times.astype(float)
    if not (times >= 0).all():
        raise ValueError(f"`{name}` must be zero or more; got {times[~(times >= 0)][0]:g}.")
    return times.reshape(-1), times if times.ndim else None


def _build_steps(starts: np.ndarray, times: np.ndarray) -> Steps:
    """Return the kernels' steps for distinct sorted times, of which the last may be infinite.

    An infinite time gives the result at the start of the last period, or at the last finite time.
    """
    finite = times[np.isfinite(times)]
    ends = np.union1d(finite, starts[1:][starts[1:] < times[-1]])
    output_mask = np.isin(ends, finite)
    if len(finite) < len(times):
        ends = np.append(ends, ends.max(initial=0.0))
        output_mask = np.append(output_mask, True)
    durations = np.diff(ends, prepend=0.0)
    periods = np.maximum(np.searchsorted(starts, ends) - 1, 0)
    # Steps share an exponential while the time into their period grows up to sixteenfold. Sharing
    # a longer one would cost tiny early probabilities their relative accuracy.
    scale = np.frexp(ends - starts[periods])[1] // 4
    is_new_span = (np.diff(periods, prepend=-1) != 0) | (np.diff(scale, prepend=0) != 0)
    spans = np.maximum.reduceat(durations, np.flatnonzero(is_new_span))[np.cumsum(is_new_span) - 1]
    # The steps of an even grid differ by rounding alone.
    tolerance = np.minimum(4 * np.spacing(ends), 1e-12 * spans)
    durations = np.where(spans - durations <= tolerance, spans, durations)
    return periods, durations, output_mask, spans


_UNIT_STEP = _build_steps(np.zeros(1), np.ones(1))


def _allocate_output(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a flat buffer with padding for vector stores, and a view of it with `shape`."""
    buffer = np.empty(math.prod(shape) + WIDTH)
    return buffer, buffer[:-WIDTH].reshape(shape)


def _join_rows(rows: list[np.ndarray], batch_size: int, axis: int) -> np.ndarray:
    """Concatenate along `axis` arrays whose first axis has length 1 or `batch_size`."""
    return np.concatenate(
        [np.broadcast_to(row, (batch_size, *row.shape[1:])) for row in rows], axis
    )


def _multiply_extended(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply non-negative matrices, taking zero times infinity as zero."""
    finite_left = np.isfinite(left)
    finite_right = np.isfinite(right)
    if finite_left.all() and finite_right.all():
        return left @ right
    product = np.where(finite_left, left, 0.0) @ np.where(finite_right, right, 0.0)
    infinite_terms = 1.0 * (left > 0) @ ~finite_right + ~finite_left @ (1.0 * (right > 0))
    return np.where(infinite_terms > 0, np.inf, product)


@dataclass(frozen=True, eq=False)
class Projection:
    """Generators with initial distributions, and a mask of states that are made absorbing.

    Every call of a propagation kernel goes through this class, which validates their shapes.
    """

    values: np.ndarray
    starts: np.ndarray
    initial: np.ndarray
    is_stopped: np.ndarray
    is_smooth: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        n = len(self.is_stopped)
        if not n or not len(self.starts) or self.values.shape[1:] != (len(self.starts), n, n):
            raise ValueError(
                f"Generators for {len(self.starts)} periods and {n} states need shape "
                f"(batch, periods, n, n), with periods and n positive; got {self.values.shape}."
            )
        shape = self.initial.shape
        if shape[2:] != (n,) or shape[0] not in (1, len(self.values)) or not 0 < shape[1] <= n:
            raise ValueError(
                f"`initial` needs shape (1 or {len(self.values)}, 1 to {n}, {n}); got {shape}."
            )

    @classmethod
    def from_batch(
        cls, batch: GeneratorBatch, start: Any = None, is_stopped: np.ndarray | None = None
    ) -> Projection:
        """Project `batch` from `start`, or from each state in turn."""
        is_stopped = np.zeros(batch.n, dtype=bool) if is_stopped is None else is_stopped
        if isinstance(batch, LatentBatch):
            return LatentProjection.from_latent_batch(batch, batch.parse_start(start), is_stopped)
        initial = batch.parse_start(start)
        return cls(batch.values, batch.starts, initial, is_stopped, is_smooth=batch.is_smooth)

    def _split_steps(self, times: np.ndarray) -> Projection:
        """Return the projection of smooth rates whose periods are accurate at `times`."""
        return Projection(
            *split_steps(self.values, self.starts, times), self.initial, self.is_stopped
        )

    def distributions(self, times: np.ndarray) -> np.ndarray:
        """Return the probability of each state at each time."""
        if self.is_smooth:
            return self._split_steps(times).distributions(times)
        if self._is_limit_only(times):
            return np.minimum(self.initial @ self._compute_limits()[0], 1.0)[:, None]
        distinct, order = np.unique(times, return_inverse=True)
        steps = _build_steps(self.starts, distinct)
        periods = steps[0]
        # With few steps in a period, a series for one row is cheaper than a matrix exponential.
        row_count = self.initial.shape[1]
        steps_per_period = len(periods) / (periods[-1] + 1)
        if (row_count == 1 and steps_per_period < 3) or (
            self._prefers_rowwise(steps) and row_count * steps_per_period < 16
        ):
            result, _ = self._integrate(steps, END, 0.0)
        else:
            result = self._propagate(steps)
        if np.isinf(distinct[-1]):
            result[:, -1] = np.minimum(result[:, -1] @ self._compute_limits()[0], 1.0)
        return result if np.array_equal(distinct, times) else result[:, order]

    def compute_probability(self, times: np.ndarray, state_mask: np.ndarray) -> np.ndarray:
        """Return the probability of the masked states, with shape (batch, times, rows).

        `state_mask` has shape (n,) or (batch, n). Generators run in blocks, to limit memory.
        """
        _, row_count, n = self.initial.shape
        weights = np.broadcast_to(state_mask, (len(self.values), n)).astype(float)[..., None]
        result = np.empty((len(weights), len(times) * row_count, 1))
        size = max(1, _BLOCK_ENTRIES // (len(times) * row_count * n))
        for block in (slice(k, k + size) for k in range(0, len(weights), size)):
            distributions = self._select(block).distributions(times)
            result[block] = distributions.reshape(len(distributions), -1, n) @ weights[block]
        return np.minimum(result, 1.0, out=result).reshape(-1, len(times), row_count)

    def totals(self, horizons: np.ndarray, kind: int, discount_rate: float = 0.0) -> np.ndarray:
        """Return discounted TIME in each state, ENTRIES to it, or TRANSITIONS (one more axis)."""
        if self.is_smooth:
            return self._split_steps(horizons).totals(horizons, kind, discount_rate)
        if kind == TIME and self._is_limit_only(horizons):
            integral = self._compute_limits(discount_rate)[1]
            is_identity = np.array_equal(self.initial, np.eye(len(self.is_stopped))[None])
            result = integral if is_identity else _multiply_extended(self.initial, integral)
            return result[:, None]
        distinct, order = np.unique(horizons, return_inverse=True)
        result, final = self._integrate(_build_steps(self.starts, distinct), kind, discount_rate)
        if np.isinf(distinct[-1]):
            rates = self._get_final_rates()
            tail = _multiply_extended(final, self._compute_limits(discount_rate)[1])
            if kind == ENTRIES:
                tail = _multiply_extended(tail, rates)
            elif kind == TRANSITIONS:
                tail = np.where(rates[:, None] > 0, tail[..., None], 0.0) * rates[:, None]
            result[:, -1] += tail
        return result if np.array_equal(distinct, horizons) else result[:, order]

    @property
    def _chains(self) -> Chains:
        return self.values, self.is_stopped, self.initial

    def _is_limit_only(self, times: np.ndarray) -> bool:
        return len(self.starts) == len(times) == 1 and np.isinf(times[0])

    def _select(self, index: slice | np.ndarray) -> Projection:
        initial = self.initial[index] if len(self.initial) > 1 else self.initial
        return replace(self, values=make_read_only(self.values[index]), initial=initial)

    def _get_final_rates(self) -> np.ndarray:
        rates = extract_rates(self.values[:, -1])
        rates[:, self.is_stopped] = 0.0
        return rates

    def _compute_limits(self, discount_rate: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the limit of exp(-discount_rate t) P(t) in the last period, and its integral."""
        matrices = self._get_final_rates()
        times = np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape).copy()
        propagation.eliminate_states(matrices, times, np.full(matrices.shape[:-1], discount_rate))
        if discount_rate:
            return matrices, times
        is_retained = np.einsum("...ii->...i", matrices)[..., None] > 0
        classes = np.where(is_retained, times, 0.0)
        limit = matrices @ (classes / np.where(is_retained, classes.sum(-1, keepdims=True), 1.0))
        return np.minimum(limit, 1.0), np.where(limit > 0, np.inf, times)

    def _propagate(self, steps: Steps) -> np.ndarray:
        _, row_count, n = self.initial.shape
        buffer, result = _allocate_output(len(self.values), steps[2].sum(), row_count, n)
        work = propagation.allocate_workspace(n)
        if not propagation.propagate(work, self._chains, steps, buffer):
            raise ValueError(_OVERFLOW_MESSAGE)
        return result

    def _prefers_rowwise(self, steps: Steps) -> bool:
        """Return whether to integrate each initial distribution separately, in SIMD lanes."""
        spans_periods = steps[0][-1] > 0
        is_small = len(self.is_stopped) <= _MAX_ROWWISE_STATES
        return spans_periods and is_small and len(self.values) >= WIDTH and len(self.initial) == 1

    def _integrate_rowwise(
        self, steps: Steps, kind: int, discount_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.is_stopped)
        has_exit = self.values.reshape(-1, n, n).any(0).any(1) & ~self.is_stopped
        results, finals = [], []
        for initial in self.initial[0]:
            projection = replace(self, initial=initial.reshape(1, 1, n))
            # From absorbing states, every generator gives the same result.
            if not initial[has_exit].any():
                projection = projection._select(slice(1))
            result, final = projection._integrate(steps, kind, discount_rate)
            results.append(result)
            finals.append(final)
        return (
            _join_rows(results, len(self.values), 2),
            _join_rows(finals, len(self.values), 1),
        )

    def _integrate(
        self, steps: Steps, kind: int, discount_rate: float, *, use_lanes: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the totals after each masked step, and the final discounted distributions."""
        _, row_count, n = self.initial.shape
        if row_count > 1 and self._prefers_rowwise(steps):
            return self._integrate_rowwise(steps, kind, discount_rate)
        shape = len(self.values), steps[2].sum(), row_count
        buffer, result = _allocate_output(*shape, *((n, n) if kind == TRANSITIONS else (n,)))
        final_buffer, final = _allocate_output(len(self.values), row_count, n)
        if row_count > 1 or not use_lanes:
            counts = np.zeros(row_count * n * pad_length(n) if kind == TRANSITIONS else 0)
            options = kind, discount_rate, counts, final_buffer
            work = propagation.allocate_workspace(n)
            if not propagation.integrate(work, self._chains, steps, options, buffer):
                raise ValueError(_OVERFLOW_MESSAGE)
            return result, final
        is_stiff = np.zeros(len(self.values), dtype=bool)
        options = kind, discount_rate, is_stiff, final[:, None]
        work = batched_propagation.allocate_workspace(n)
        out = result[:, :, 0] if kind == TRANSITIONS else result
        batched_propagation.integrate_batched(work, self._chains, steps, options, out)
        if is_stiff.any():
            stiff = self._select(slice(None) if is_stiff.all() else is_stiff)
            result[is_stiff], final[is_stiff] = stiff._integrate(
                steps, kind, discount_rate, use_lanes=False
            )
        return result, final


@dataclass(frozen=True, eq=False)
class LatentProjection(Projection):
    """A projection of each component over the latent states, with results summed by state."""

    batch: LatentBatch

    @classmethod
    def from_latent_batch(
        cls, batch: LatentBatch, initial: np.ndarray, is_stopped: np.ndarray
    ) -> LatentProjection:
        """Divide `initial`, which is over the user's states, among components and phases."""
        indices = batch.state_indices
        values = batch.values.swapaxes(1, 2).reshape(-1, len(batch.starts), *[len(indices)] * 2)
        initial = initial[:, None, :, indices] * batch.weights[:, :, None]
        initial = np.ascontiguousarray(initial.reshape(len(values), -1, len(indices)))
        return cls(
            make_read_only(values),
            batch.starts,
            initial,
            is_stopped[indices],
            batch,
            is_smooth=batch.is_smooth,
        )

    @property
    def _latent(self) -> Projection:
        return Projection(
            self.values, self.starts, self.initial, self.is_stopped, is_smooth=self.is_smooth
        )

    def _sum_components(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.batch.values), -1, *values.shape[1:]).sum(1)

    def distributions(self, times: np.ndarray) -> np.ndarray:
        latent = self._sum_components(self._latent.distributions(times))
        return np.minimum(self.batch.sum_phases(latent), 1.0)

    def compute_probability(self, times: np.ndarray, state_mask: np.ndarray) -> np.ndarray:
        mask = state_mask[..., self.batch.state_indices]
        if mask.ndim == 2:
            mask = np.repeat(mask, len(self.values) // len(mask), axis=0)
        return np.minimum(self._sum_components(self._latent.compute_probability(times, mask)), 1.0)

    def totals(self, horizons: np.ndarray, kind: int, discount_rate: float = 0.0) -> np.ndarray:
        latent = self._sum_components(self._latent.totals(horizons, kind, discount_rate))
        if kind == TIME:
            return self.batch.sum_phases(latent)
        entries = latent[..., self.batch.first_phases]
        return entries if kind == ENTRIES else self.batch.sum_phases(entries, -2)


def _build_unit_projection(rates: np.ndarray, initial: np.ndarray) -> Projection:
    values = make_read_only(rates.reshape(-1, 1, *rates.shape[-2:]))
    return Projection(values, np.zeros(1), initial, np.zeros(rates.shape[-1], dtype=bool))


def compute_expm(generator: np.ndarray) -> np.ndarray:
    """Return exp(Q). SciPy's is inaccurate for triangular matrices with nearly equal rates."""
    identity = np.eye(len(generator))[None]
    return _build_unit_projection(generator, identity)._propagate(_UNIT_STEP)[0, 0]


def propagate_distributions(distributions: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return each distribution after one unit of time under its own matrix of `rates`."""
    initial = np.ascontiguousarray(distributions.reshape(-1, 1, distributions.shape[-1]))
    result, _ = _build_unit_projection(rates, initial)._integrate(_UNIT_STEP, END, 0.0)
    return result.reshape(distributions.shape)
