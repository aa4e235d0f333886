"""The choice among point estimates, and the check that the best is a finite maximum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backends.numba_density import NumbaDensity
from ..core.fit_warnings import emit_fit_warning
from ..model.latent.shapes import describe_shape_limits
from ..model.parameters import Role
from ..results.estimate import Estimate

# Optima closer than this in log-likelihood fit equally well.
LOG_LIKELIHOOD_TOLERANCE = 1e-3
# A direction with less curvature than this is flat: its standard error would be over 100.
MIN_CURVATURE = 1e-4
_PROBE_DISTANCE = 12.0
_SCREENING_SHARES = (0.1, 0.3)
_DECISIVE_DROP = 20.0


class _BoundaryProbe:
    """Moves parameters far from an estimate, and tests whether the likelihood falls."""

    def __init__(self, density: NumbaDensity, values: np.ndarray) -> None:
        self.likelihood = density.copy_with(includes_prior=False)
        self.model = density.model
        self.values = values
        self.threshold = self.likelihood.compute_log_density(values) - LOG_LIKELIHOOD_TOLERANCE / 10
        count = self.model.layout.slices[Role.SPLINE].start
        self.steps = np.eye(count, len(values)) * _PROBE_DISTANCE

    def fits_as_well(self, values: np.ndarray) -> np.ndarray:
        """Whether each row's likelihood is as high as the estimate's."""
        rows = np.atleast_2d(values)
        fits = np.ones(len(rows), bool)
        # Extreme smooth or latent rates are slow to evaluate, so nearer points screen each row.
        is_slow = self.model.components.design.timeline.is_smooth or self.model.extension_names
        for share in _SCREENING_SHARES if is_slow else ():
            nearer = self.values + share * (rows[fits] - self.values)
            fits[fits.copy()] = (
                self.likelihood.compute_log_density(nearer) > self.threshold - _DECISIVE_DROP
            )
        fits[fits.copy()] = self.likelihood.compute_log_density(rows[fits]) >= self.threshold
        return fits.reshape(values.shape[:-1])

    def probe_each(self) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each parameter alone can decrease, and increase, at no cost."""
        can_fall, can_rise = (
            self.fits_as_well(self.values + sign * self.steps) for sign in (-1, 1)
        )
        # A rate near zero can rise a long way unnoticed, so the probe must pass typical values.
        typical = np.where(
            self.likelihood.is_log_rate, np.log(self.model.components.rates.typical_rate), 0
        )
        for j in np.flatnonzero(can_fall & can_rise):
            ends = np.sort([self.values[j], typical[j]]) + [-_PROBE_DISTANCE, _PROBE_DISTANCE]
            can_fall[j], can_rise[j] = self.fits_as_well(
                np.where(self.steps[j] > 0, ends[:, None], self.values)
            )
        return can_fall, can_rise

    def find_jointly_unbounded_rates(self) -> list[int]:
        """Return the fast rates that can rise together: by state pair, by origin, or all."""
        state_space, indices = self.model.state_space, self.model.components.rates.indices
        origins, destinations = state_space.origins, state_space.destinations
        is_fast = (indices >= 0) & (
            self.values[indices] > -np.log(self.model.fitted_data.intervals["duration"].max()) - 2
        )
        pair = np.minimum(origins, destinations) * len(state_space.states) + np.maximum(
            origins, destinations
        )
        unbounded = []
        for key in (pair, origins, np.zeros_like(pair)):
            for group in np.unique(key[is_fast]):
                members = np.unique(indices[is_fast & (key == group)])
                if len(members) > 1 and self.fits_as_well(self.values + self.steps[members].sum(0)):
                    unbounded += members.tolist()
        return unbounded


def find_flags(density: NumbaDensity, values: np.ndarray, precision: np.ndarray) -> dict[str, str]:
    """Return the parameters that can move far at no cost: alone, together, or along flat axes."""
    layout, probe = density.model.layout, _BoundaryProbe(density, values)
    can_fall, can_rise = probe.probe_each()
    can_rise[probe.find_jointly_unbounded_rates()] = True
    lower_flags = np.where(
        layout.roles[: len(can_fall)] == Role.EFFECT, "runs to minus infinity", "runs to zero"
    )
    single_flags = np.select(
        [can_fall & can_rise, can_fall], ["flat", lower_flags], "runs to infinity"
    )
    flags = {int(j): str(single_flags[j]) for j in np.flatnonzero(can_fall | can_rise)}
    others = np.flatnonzero(~(can_fall | can_rise))
    curvatures, directions = np.linalg.eigh(precision[np.ix_(others, others)])
    for direction in directions.T[curvatures < MIN_CURVATURE]:
        step = np.zeros(len(values))
        step[others] = direction / abs(direction).max()
        step *= _PROBE_DISTANCE + abs(values * step).max()
        is_open_backward, is_open_forward = probe.fits_as_well(
            np.array([values - step, values + step])
        )
        for j in np.flatnonzero(abs(step) > 0.02 * abs(step).max()).tolist():
            one_sided_flag = (
                "runs to infinity" if (step[j] > 0) == is_open_forward else str(lower_flags[j])
            )
            flags[j] = "on a ridge" if is_open_backward == is_open_forward else one_sided_flag
    # Each value of a latent class moves all of its rate ratios, and those of later classes.
    ratios = density.model.extensions.mixture.log_ratios
    coupled = (layout.slices[Role.HETEROGENEITY].start + ratios[ratios >= 0]).tolist()
    if not flags.keys().isdisjoint(coupled):
        flags |= dict.fromkeys(coupled, "on a ridge")
    return {layout.names[j]: flags[j] for j in sorted(flags)}


def merge_equal_estimates(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Return the estimates that differ in likelihood or in a rate, best first, with `starts`."""
    distinct: list[Estimate] = []
    for estimate in sorted(estimates, key=lambda estimate: -estimate.log_likelihood):
        index = next((k for k, other in enumerate(distinct) if _are_equal(estimate, other)), None)
        if index is None:
            distinct.append(estimate)
        else:
            distinct[index] = replace(
                distinct[index], starts=distinct[index].starts + estimate.starts
            )
    return distinct


def _are_equal(first: Estimate, second: Estimate) -> bool:
    rates = first.model.layout.slices[Role.RATE]
    negligible = 1e-3 * first.model.components.rates.typical_rate
    a, b = (np.exp(np.minimum(estimate.values[rates], 600)) for estimate in (first, second))
    is_close = (np.minimum(a, b) > 1e6 * negligible) | (abs(a - b) <= 0.05 * (a + b) + negligible)
    return (
        abs(first.log_likelihood - second.log_likelihood) < 10 * LOG_LIKELIHOOD_TOLERANCE
        and is_close.all()
    )


def select_best_estimate(
    density: NumbaDensity, optima: Sequence[Estimate], precision: np.ndarray | None = None
) -> Estimate:
    """Return the first of `optima` with its flags, and warn unless it is a finite maximum.

    `precision` is the density's at that estimate, if it is already known.
    """
    best = optima[0]
    precision = density.compute_precision(best.values) if precision is None else precision
    flags = best.flags | find_flags(density, best.values, precision)
    unbounded = [f"{name} {flag}" for name, flag in flags.items() if flag.endswith("infinity")]
    if limits := describe_shape_limits(density.model.components, best.values[None]):
        emit_fit_warning(" ".join(limits.values()))
    if unbounded:
        remainder = f" and {len(unbounded) - 3} more" if len(unbounded) > 3 else ""
        emit_fit_warning(
            f"The likelihood has no finite maximum: {'; '.join(unbounded[:3])}{remainder}. "
            "bc.sample gives a finite answer."
        )
    elif not best.converged:
        emit_fit_warning(
            f"{best.method} stopped after {best.iterations} iterations, before converging."
        )
    best = replace(best, flags=flags, converged=best.converged and not unbounded)
    return replace(best, optima=(best, *optima[1:]))
