"""A model's options, without data."""

import dataclasses
import json
import math
import tomllib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..core.links import IDENTITY, LOG, LOGIT, Link
from .extension_options import Coxian, Outcome
from .priors.external import ExternalPrior
from .priors.ordered import OrderedPrior
from .priors.scalar import ScalarPrior
from .serialization import RecordCodec
from .state_space import Transition

_PRIOR_LINKS = {
    "rate_prior": LOG,
    "stay_prior": LOG,
    "effect_prior": IDENTITY,
    "misclassification": LOGIT,
    "group_sd_prior": LOG,
}
_SEQUENCE_OPTIONS = ("absorbing", "shared_rates", "change_points")
_CODEC = RecordCodec(
    {
        "prior": ScalarPrior,
        "ordered": OrderedPrior,
        "external": ExternalPrior,
        "outcome": Outcome,
        "coxian": Coxian,
    }
)
_EXTENSION_OPTIONS = (
    "outcomes",
    "misclassification_covariates",
    "initial_covariates",
    "initial_time",
    "sojourn",
    "classes",
    "frailty",
    "frailty_nodes",
)


class FrozenMapping(Mapping[Any, Any]):
    """A read-only dict that, unlike `MappingProxyType`, can be pickled."""

    def __init__(self, items: Iterable[tuple[Any, Any]]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec:
    """The options of `Model`, copied and deeply immutable, with each prior converted to numbers.

    Examples
    --------
    >>> spec = ModelSpec(absorbing=["dead"], fixed_rates={("well", "dead"): 0.05})
    >>> ModelSpec.from_toml(spec.to_toml()).fixed_rates
    {('well', 'dead'): 0.05}
    """

    transitions: Sequence[Transition] | None = None
    absorbing: Sequence[Hashable] = ()
    rate_prior: Any = None
    stay_prior: Mapping[Hashable, Any] | None = None
    fixed_rates: Mapping[Transition, float] | None = None
    shared_rates: Sequence[Sequence[Transition]] = ()
    covariates: str | Mapping[Transition, str] | None = None
    shared_effects: Mapping[str, Any] | None = None
    effect_prior: Any = None
    reference_levels: Mapping[str, Any] | None = None
    missing: str = "error"
    change_points: Sequence[float] = ()
    time_dependence: str | Mapping[Transition, str] | None = None
    age: str | bool | None = None
    age_step: float | None = None
    misclassification: Any = None
    initial: Any = None
    pooling: str | None = None
    group_sd_prior: Any = None
    outcomes: Mapping[str, Outcome] | None = None
    misclassification_covariates: str | None = None
    initial_covariates: str | None = None
    initial_time: float | None = None
    sojourn: Mapping[Hashable, str | Coxian] | None = None
    initial_phase: str | None = None
    classes: int | str | None = None
    frailty: bool | None = None
    frailty_nodes: int | None = None

    def __post_init__(self) -> None:
        for name, value in self.get_options().items():
            if name == "rate_prior" and callable(value):
                value = ExternalPrior(getattr(value, "__name__", type(value).__name__), value)
            value = _freeze(value, name, {})
            if name in _SEQUENCE_OPTIONS and not isinstance(value, tuple):
                value = () if value is None else (value,)
            object.__setattr__(self, name, value)
        if self.missing not in ("error", "drop", "carry_forward"):
            raise ValueError(
                f"missing must be 'error', 'drop' or 'carry_forward'; got {self.missing!r}."
            )
        time = self.initial_time
        if time is not None and (
            isinstance(time, bool) or not (isinstance(time, Real) and math.isfinite(time))
        ):
            raise ValueError(f"initial_time must be a finite number; got {time!r}.")
        step = self.age_step
        if step is not None and not (isinstance(step, Real) and 0 < step < math.inf):
            raise ValueError(f"age_step must be a positive number; got {step!r}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelSpec) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.to_json())

    @property
    def extension_names(self) -> list[str]:
        """The options that are set and need the likelihood over latent states."""
        options = {name: getattr(self, name) for name in _EXTENSION_OPTIONS}
        return [
            name
            for name, value in options.items()
            if value is not None and value is not False and value != {}
        ]

    def get_options(self) -> dict[str, Any]:
        """Return the options, as keyword arguments for `Model`."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(ModelSpec)}

    def to_dict(self) -> dict[str, Any]:
        """Return the options that are set, as plain data. Of PyMC code, only its name is kept."""
        options = self.get_options().items()
        return _CODEC.encode({name: value for name, value in options if value is not None})

    def to_json(self) -> str:
        """Return the options as JSON."""
        return json.dumps(self.to_dict())

    def to_toml(self) -> str:
        """Return the options as TOML."""
        import tomli_w

        return tomli_w.dumps(self.to_dict())

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> ModelSpec:
        """The inverse of `to_dict`."""
        return ModelSpec(**_CODEC.decode(data))

    @staticmethod
    def from_json(text: str) -> ModelSpec:
        """The inverse of `to_json`."""
        return ModelSpec.from_dict(json.loads(text))

    @staticmethod
    def from_toml(text: str) -> ModelSpec:
        """The inverse of `to_toml`."""
        return ModelSpec.from_dict(tomllib.loads(text))


def _freeze(value: Any, option: str, converted_priors: dict[int, ScalarPrior]) -> Any:
    """Return a deeply immutable copy of an option. Each distribution is converted once."""
    if hasattr(value, "owner") and option in _PRIOR_LINKS:
        from .priors.conversion import convert_distribution

        if id(value) not in converted_priors:
            converted_priors[id(value)] = convert_distribution(value, _PRIOR_LINKS[option], option)
        return converted_priors[id(value)]
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    is_labelled = isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)
    if isinstance(value, Mapping) or (is_labelled and option in ("initial", "fixed_rates")):
        items = (_freeze(item, option, converted_priors) for item in value.items())
        return FrozenMapping(items)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return tuple(_freeze(item, option, converted_priors) for item in value)
    return value


def validate_prior(prior: Any, link: Link, option: str) -> ScalarPrior:
    """Check that an entry of a prior option is a prior for a parameter with this link."""
    if not isinstance(prior, ScalarPrior):
        raise ValueError(
            f"{option} needs a PyMC distribution such as pm.LogNormal.dist(-2, 2), or "
            f"bc.interval_prior(lower, upper); got {prior!r}. Known rates go in fixed_rates."
        )
    if prior.is_interval and link is LOGIT:
        raise ValueError(f"{option} needs a prior for a probability, such as pm.Beta.dist(2, 20).")
    return prior
