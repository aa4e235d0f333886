"""The values of the options `outcomes` and `sojourn`."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

FAMILY_NAMES = (
    "normal",
    "student_t",
    "lognormal",
    "gamma",
    "beta",
    "poisson",
    "negative_binomial",
    "binomial",
    "categorical",
)
MAX_PHASES = 10
INITIAL_PHASES = ("stationary", "first")


def validate_initial_phase(value: str | None) -> str | None:
    """Return `value` if it is None or one of INITIAL_PHASES."""
    if value is not None and value not in INITIAL_PHASES:
        raise ValueError(f"initial_phase must be one of {list(INITIAL_PHASES)}; got {value!r}.")
    return value


def is_integer_between(value: Any, lower: float, upper: float) -> bool:
    """Whether `value` is an integer, and not a boolean, within inclusive bounds."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    return is_integer and lower <= int(value) <= upper


@dataclass(frozen=True)
class Outcome:
    """The distribution of a column that is measured at visits, given the hidden state.

    Parameters
    ----------
    family : str
        "normal", "student_t", "lognormal", "gamma", "beta", "poisson", "negative_binomial",
        "binomial" or "categorical".
    covariates : str, optional
        A formula, read at the same visit. It acts on the mean of a normal or Student t outcome, on
        the log of a positive one or a count, and on the log odds of the others.
    shared_effects : bool
        Whether all states share each effect. By default each state has its own.
    size : int, optional
        The number of trials of a binomial outcome.

    Examples
    --------
    >>> Outcome("binomial", size=6).family
    'binomial'
    """

    family: str
    _: KW_ONLY
    covariates: str | None = None
    shared_effects: bool = False
    size: int | None = None

    def __post_init__(self) -> None:
        if self.family not in FAMILY_NAMES:
            raise ValueError(f"family must be one of {list(FAMILY_NAMES)}; got {self.family!r}.")
        if self.family == "binomial" and not is_integer_between(self.size, 1, 2**53):
            raise ValueError(
                f"A binomial outcome needs size=, a positive number of trials; got {self.size!r}."
            )
        if self.family != "binomial" and self.size is not None:
            raise ValueError(f"size= is for a binomial outcome, not for {self.family!r}.")


@dataclass(frozen=True)
class Coxian:
    """A sojourn that passes through phases in order, each with its own rate to every next state.

    Examples
    --------
    >>> Coxian(2)
    Coxian(phases=2)
    """

    phases: int

    def __post_init__(self) -> None:
        if not is_integer_between(self.phases, 2, MAX_PHASES):
            raise ValueError(
                f"phases must be an integer from 2 to {MAX_PHASES}; got {self.phases!r}."
            )
