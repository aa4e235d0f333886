"""Costs, utilities, rates and ratios that are numbers or distributions, each drawn once."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from ..model.priors.scalar import ScalarPrior

# A shorter array is more likely to be a series over time than a sample.
MIN_RESAMPLED_DRAWS = 200


class Uncertain(np.lib.mixins.NDArrayOperatorsMixin):
    """A value for each draw. Operators and NumPy's ufuncs build an `Expression`."""

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # An augmented assignment passes `out`, and rebinds its name to the result.
        if method != "__call__" or options.keys() - {"out"} or ufunc.nout > 1:
            return NotImplemented
        return Expression(ufunc, inputs)

    def __bool__(self) -> bool:
        raise TypeError("A parameter has no single truth value. Use np.minimum or np.maximum.")


@dataclass(frozen=True, eq=False)
class Expression(Uncertain):
    """A function of parameters, evaluated draw by draw."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Parameter(Uncertain):
    """A number with a name, which it keeps in sensitivity analyses and in exported tables.

    It supports arithmetic and NumPy's ufuncs, as in ``1 - np.exp(-rate * ratio)``, and is drawn
    once however often it is used.

    Parameters
    ----------
    distribution
        A frozen SciPy distribution, a PyMC ``.dist()``, an `interval_prior`, an array of draws, an
        expression, or a number, such as a price to vary later.
        An array is resampled to the analysis's number of
        draws, and arrays of one length keep their rows together unless ``paired=False``.
    factor : float
        A multiplier on this use of the draws. ``analysis.parameters`` holds them without it.

    Examples
    --------
    >>> from scipy import stats
    >>> risk = Parameter("risk", stats.beta(20, 80))
    >>> treated_risk = 1 - (1 - risk) ** Parameter("hazard ratio", 0.7)
    """

    name: str
    distribution: Any
    factor: float = field(default=1.0, kw_only=True)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Real):
            return replace(self, factor=self.factor * float(other))
        return super().__mul__(other)

    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1


def create_named_rng(seed: int, key: str) -> np.random.Generator:
    """Return a generator that depends only on `seed` and `key`, not on the order of calls."""
    return np.random.default_rng([seed, int(hashlib.sha256(key.encode()).hexdigest(), 16)])


def select_rows(size: int, count: int, seed: int, source_name: str | None = None) -> np.ndarray:
    """Return `count` indices below `size`, repeating each as seldom as possible.

    Without `source_name` they are sorted, and equal for all sources of one size.
    """
    repeats, remainder = divmod(count, size)
    rng = create_named_rng(seed, "rows" if source_name is None else f"rows {source_name}")
    rows = np.r_[np.tile(np.arange(size), repeats), rng.choice(size, remainder, replace=False)]
    return np.sort(rows) if source_name is None else rng.permutation(rows)


class ParameterDrawCache:
    """The draws of every uncertain value in one analysis, by name.

    `overrides` replaces the distributions of the parameters that it names.
    """

    def __init__(
        self,
        draw_count: int,
        seed: int,
        overrides: Mapping[str, Any] | None = None,
        *,
        shuffle_arrays: bool = False,
    ) -> None:
        self.draw_count = draw_count
        self.seed = seed
        self.overrides = overrides or {}
        self.shuffle_arrays = shuffle_arrays
        self.columns: dict[str, np.ndarray] = {}
        self._distributions: dict[str, Any] = {}

    def get_draws(self, value: Any, default_name: str) -> np.ndarray:
        """Return the draws of `value`. An unnamed distribution keeps its first `default_name`."""
        if isinstance(value, Real):
            if not np.isfinite(number := float(value)):
                raise ValueError(f"{default_name!r} must be finite, but is {number}.")
            return np.broadcast_to(number, self.draw_count)
        if isinstance(value, Expression):
            operands = [self.get_draws(operand, default_name) for operand in value.operands]
            with np.errstate(all="ignore"):
                return _validate_finite(value.function(*operands).astype(float), default_name)
        if not isinstance(value, Parameter):
            known_names = (
                name for name, distribution in self._distributions.items() if distribution is value
            )
            while default_name in self.columns:
                default_name += "+"
            value = Parameter(next(known_names, default_name), value)
        name = value.name
        if self._distributions.setdefault(name, value.distribution) is not value.distribution:
            raise ValueError(
                f"Two parameters are named {name!r}. Use one object in both places to share its "
                "draws, or rename one."
            )
        if name not in self.columns:
            draws = self._sample_parameter(name, self.get_distribution(name))
            self.columns[name] = _validate_finite(draws, name)
        return _validate_finite(value.factor * self.columns[name], name)

    def get_distribution(self, name: str) -> Any:
        """Return the distribution, expression or number from which a column was drawn."""
        return self.overrides.get(name, self._distributions[name])

    def _sample_parameter(self, name: str, source: Any) -> np.ndarray:
        rng = create_named_rng(self.seed, f"parameter {name}")
        if isinstance(source, Real):
            return np.full(self.draw_count, float(source))
        if isinstance(source, Uncertain):
            return self.get_draws(source, name)
        if isinstance(source, ScalarPrior) and source.is_interval:
            return rng.lognormal(source.mean, source.scale, self.draw_count)
        if hasattr(source, "rvs"):
            try:
                draws = source.rvs(size=self.draw_count, random_state=rng)
            except ValueError as error:
                raise ValueError(f"SciPy cannot draw {name!r}: {error}") from error
        elif hasattr(source, "owner"):
            import pymc as pm

            draws = pm.draw(source, self.draw_count, random_seed=rng)
        else:
            return self._resample_array(name, source)
        if np.size(draws) != self.draw_count:
            raise ValueError(f"The distribution of {name!r} must be scalar.")
        return np.ravel(draws).astype(float)

    def _resample_array(self, name: str, source: Any) -> np.ndarray:
        if np.asarray(source).dtype.kind not in "iuf":
            raise ValueError(
                f"{name!r} must be a number, a frozen SciPy distribution, a PyMC .dist() "
                f"or an array of draws, not {source!r}."
            )
        values = _validate_finite(np.asarray(source, dtype=float).ravel(), name)
        if values.size != self.draw_count and values.size < MIN_RESAMPLED_DRAWS:
            raise ValueError(
                f"{name!r} has {values.size:,} draws, but the analysis has {self.draw_count:,}. "
                f"Give at least {MIN_RESAMPLED_DRAWS} draws, or a distribution such as "
                "bc.interval_prior(low, high). For an amount that changes with time, use During."
            )
        source_name = f"parameter {name}" if self.shuffle_arrays else None
        return values[select_rows(values.size, self.draw_count, self.seed, source_name)]


def _validate_finite(values: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(f"{name!r} must be finite, but is {values[~np.isfinite(values)][0]}.")
    return values
