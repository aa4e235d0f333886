"""The weight of an amount over time: a time span, or a smooth decline."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..core.units import get_unit_ratio
from ..core.validation import validate_duration

_WANING_BANDS = 64
# Exponential waning ends after this many half-lives, when 1e-9 of the effect remains.
_HALF_LIVES = 30


def _validate_clock(clock: str) -> None:
    if clock not in ("start", "state"):
        raise ValueError(f"clock must be 'start' or 'state'; got {clock!r}.")


@dataclass(frozen=True, eq=False)
class During:
    """Costs, utilities, rates or ratios that apply only for a time, as when a treatment stops.

    Parameters
    ----------
    amounts : dict
    since, until : float
        Counted from the start of the analysis. In cycles, ``until=2`` covers the first two.
    unit : str, optional
        Of those times; by default the rates'.
    clock : {"start", "state"}
        With "state", times are counted from each entry to the state, as for a first-year cost.
        It is for `costs` and `utilities`.

    Examples
    --------
    >>> first_year = During({1: 5000}, until=1, clock="state")
    >>> stepped = [During({(0, 1): 0.6}, until=5), During({(0, 1): 0.8}, since=5, until=8)]
    """

    amounts: Mapping[Any, Any]
    _: KW_ONLY
    since: float = 0.0
    until: float = np.inf
    unit: str | None = None
    clock: str = "start"

    def __post_init__(self) -> None:
        _validate_clock(self.clock)
        if not 0 <= self.since < self.until:
            raise ValueError(f"During needs 0 <= since < until, not {self.since} and {self.until}.")

    def get_edges(self, unit: str, interval: float | None) -> np.ndarray:
        """Return the times, in `unit`, between which the weight is constant."""
        return np.array([self.since, self.until]) * get_unit_ratio(self.unit or unit, unit)

    def compute_weights(self, edges: np.ndarray, unit: str) -> np.ndarray:
        """Return the fraction of each band between `edges` that the span covers."""
        since, until = self.get_edges(unit, None)
        with np.errstate(invalid="ignore"):
            fractions = np.diff(np.clip(edges, since, until)) / np.diff(edges)
        return np.where(np.isnan(fractions), 1.0, fractions)


@dataclass(frozen=True, eq=False)
class Waning:
    """Ratios that return smoothly to one, or amounts that fall smoothly to zero.

    They apply in full until `since`. The remaining effect then falls linearly to nothing at
    `until`, or halves every `half_life`. With a fraction w remaining, a ratio r is 1 + w (r - 1).
    The decline is averaged over each cycle, or over 64 bands in continuous time.

    Parameters
    ----------
    amounts : dict
    since, until, half_life : float
        Give one of `until` and `half_life`.
    unit : str, optional
        Of those times; by default the rates'.
    clock : {"start", "state"}
        As for `During`.

    Examples
    --------
    >>> effect = Waning({(0, 1): 0.6}, since=5, until=10)
    """

    amounts: Mapping[Any, Any]
    _: KW_ONLY
    since: float = 0.0
    until: float | None = None
    half_life: float | None = None
    unit: str | None = None
    clock: str = "start"

    def __post_init__(self) -> None:
        _validate_clock(self.clock)
        if (self.until is None) == (self.half_life is None):
            raise ValueError("Waning needs either until= or half_life=.")
        if self.half_life is not None:
            validate_duration(self.half_life, "half_life")
        if not 0 <= self.since < self._end < np.inf:
            raise ValueError(
                f"Waning needs 0 <= since < until < inf, not {self.since} and {self.until}."
            )

    @property
    def _end(self) -> float:
        return self.since + _HALF_LIVES * self.half_life if self.half_life else self.until or 0.0

    def get_edges(self, unit: str, interval: float | None) -> np.ndarray:
        """Return the edges, in `unit`, of bands or of cycles of length `interval`."""
        since, end = np.array([self.since, self._end]) * get_unit_ratio(self.unit or unit, unit)
        if interval is not None:
            return np.append(np.arange(since, end, interval), end)
        fractions = np.linspace(0, 1, _WANING_BANDS + 1)
        return since + (end - since) * fractions ** (3 if self.half_life else 1)

    def compute_weights(self, edges: np.ndarray, unit: str) -> np.ndarray:
        """Return the mean fraction of the effect that remains in each band between `edges`."""
        times = edges * get_unit_ratio(unit, self.unit or unit)
        elapsed = np.clip(times, self.since, self._end) - self.since
        if self.half_life:
            decay_rate = np.log(2) / self.half_life
            integral = -np.expm1(-decay_rate * elapsed) / decay_rate
        else:
            integral = elapsed - elapsed**2 / (2 * (self._end - self.since))
        return np.diff(np.minimum(times, self.since) + integral) / np.diff(times)


type Schedule = During | Waning
