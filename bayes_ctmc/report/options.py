"""The options of a report on one or several fits, resolved against their models."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..core.text import normalize_name
from ..data.labels import find_label_index, find_spelling_index
from ..results.model_summary import ModelSummary
from .profile import Profile, list_profile_columns

MAX_PROFILES = 12
_ARM_NAMES = {"arm", "treatment", "treat", "trt", "treated", "treatment arm", "trial arm"}


@dataclass(frozen=True)
class Predictions:
    """What a report predicts for one fit. `contrasted` has the reference profile first."""

    profile: Profile
    start: Hashable
    contrasted: dict[str, Profile]
    stated_covariates: list[str]
    """The covariates whose values were given, and not filled in."""
    ages: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options of `write_report` that choose predictions."""

    at: Mapping[str, Any] | None = None
    start_time: float | None = None
    horizon: float | None = None
    profiles: str | Mapping[str, Mapping[str, Any]] | None = None
    reference: Hashable | None = None
    start: Hashable | None = None
    ages: Sequence[float] | None = None

    def resolve_fits(self, models: Mapping[str, ModelSummary]) -> dict[str, Predictions]:
        """Validate the options for every model. Each takes only the covariates that it has."""
        known_names = {name for model in models.values() for name in list_profile_columns(model)}
        horizon = self.horizon
        if horizon is None:
            horizon = max(Profile.from_options(model).horizon for model in models.values())
        options = replace(self, horizon=horizon)
        if (reference := self.find_reference_fit(models)) is not None:
            start = _find_start(models[reference], self.start)
            options = replace(options, reference=None, start=start)
        predictions = {
            name: options._resolve_fit(model, known_names - set(list_profile_columns(model)))
            for name, model in models.items()
        }
        if options.reference is not None and not any(x.contrasted for x in predictions.values()):
            names = f"one of the fits {list(models)}" if len(models) > 1 else "one of the profiles"
            raise InputError(
                t"{Option('reference')} must be {names}; got {self.reference!r}. To contrast "
                t"covariate values, pass {Option('profiles')}."
            )
        return predictions

    def find_reference_fit(self, models: Mapping[str, ModelSummary]) -> str | None:
        """Return the name of the control arm, or None if the fits are not a trial's arms."""
        first, *others = models.values()
        if not others or any(has_same_observations(first, other) for other in others):
            return None
        if self.reference is None:
            is_one_model = all(_get_structure(other) == _get_structure(first) for other in others)
            has_overlap = any(_has_shared_subjects(first, other) for other in others)
            return next(iter(models)) if is_one_model and not has_overlap else None
        index = find_spelling_index(self.reference, list(models))
        return list(models)[index] if index >= 0 else None

    def _resolve_fit(self, model: ModelSummary, ignored_names: set[str]) -> Predictions:
        def create_profile(values: Mapping[str, Any]) -> Profile:
            at = {name: value for name, value in values.items() if name not in ignored_names}
            return Profile.from_options(model, at, self.start_time, self.horizon)

        at = dict(self.at or {})
        profile = create_profile(at)
        profiles = self._list_profiles(model, ignored_names)
        contrasted = {name: create_profile(at | dict(x)) for name, x in profiles.items()}
        if all(x.at == next(iter(contrasted.values())).at for x in contrasted.values()):
            if self.profiles is not None and not ignored_names:
                raise InputError(t"{Option('profiles')} needs two or more different profiles.")
            contrasted = {}
        stated_names = set(at).union(*profiles.values())
        return Predictions(
            profile,
            _find_start(model, self.start),
            contrasted and self._order_profiles(contrasted, profiles),
            [name for name in profile.at if name in stated_names],
            self._validate_ages(model),
        )

    def _validate_ages(self, model: ModelSummary) -> list[float]:
        ages = np.ravel([] if self.ages is None else self.ages)
        if ages.dtype.kind not in "iuf" or not np.isfinite(ages).all():
            raise InputError(t"{Option('ages')} must be finite numbers; got {self.ages!r}.")
        if ages.size and not model.absorbing:
            raise InputError(t"{Option('ages')} needs a model with an absorbing state.")
        return np.unique(ages).tolist()

    def _list_profiles(
        self, model: ModelSummary, ignored_names: set[str]
    ) -> dict[str, Mapping[str, Any]]:
        covariates = model.fitted_data.covariates
        if isinstance(self.profiles, Mapping):
            return {str(name): values for name, values in self.profiles.items()}
        if self.profiles is None:
            arms = [x for x in covariates if normalize_name(x) in _ARM_NAMES and x != model.pooling]
            arms = [x for x in arms if covariates[x].nunique() <= MAX_PROFILES]
            return _list_levels(covariates[arms[0]]) if arms else {}
        if not isinstance(self.profiles, str):
            raise InputError(t"{Option('profiles')} must be a covariate, or a dict of profiles.")
        if self.profiles in ignored_names:
            return {}
        if self.profiles not in covariates:
            raise InputError(
                t"{Option('profiles')} names {self.profiles!r}, but the model's covariates are "
                t"{list(covariates)}."
            )
        return _list_levels(covariates[self.profiles])

    def _order_profiles(
        self, contrasted: dict[str, Profile], values: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Profile]:
        """Put the reference first. It is a profile's name, or the level that defines one."""
        if self.reference is None:
            return contrasted
        names = list(contrasted)
        index = find_spelling_index(self.reference, names)
        if index < 0 and not isinstance(self.profiles, Mapping):
            levels = [level for x in values.values() for level in x.values()]
            index = find_spelling_index(self.reference, levels)
        if index < 0:
            raise InputError(
                t"{Option('reference')} must be one of {names}; got {self.reference!r}."
            )
        return {names[index]: contrasted[names[index]]} | contrasted


def has_same_observations(first: ModelSummary, second: ModelSummary) -> bool:
    """Return whether two models were fitted to the same observed codes of the same subjects."""
    left, right = (model.fitted_data for model in (first, second))
    # The same codes may be listed in another order.
    indices = np.array([find_label_index(code, left.codes) for code in right.codes])
    ends = ["origin", "destination"]
    keys = ["subject", "weight"]
    has_same_units = np.array_equal(left.intervals[keys], right.intervals[keys])
    return has_same_units and np.array_equal(left.intervals[ends], indices[right.intervals[ends]])


def _has_shared_subjects(first: ModelSummary, second: ModelSummary) -> bool:
    return bool(first.fitted_data.subjects.isin(second.fitted_data.subjects).any())


def _get_structure(model: ModelSummary) -> tuple[Any, ...]:
    return set(model.parameter_names), model.unit


def _list_levels(column: pd.Series) -> dict[str, Mapping[str, Any]]:
    """Return a profile for each value of a covariate."""
    levels = column.drop_duplicates().sort_values().tolist()
    if len(levels) > MAX_PROFILES:
        raise InputError(
            t"The covariate {column.name!r} has {len(levels):,} values, and at most {MAX_PROFILES} "
            t"can be contrasted. In {Option('profiles')}, name each profile and give its values."
        )
    return {
        level if isinstance(level, str) else f"{column.name}={level}": {str(column.name): level}
        for level in levels
    }


def _find_start(model: ModelSummary, label: Hashable | None) -> Hashable:
    """Return the state `label`; by default the transient state in which most subjects start."""
    if label is not None:
        if (index := find_spelling_index(label, model.states)) < 0:
            raise InputError(t"{Option('start')} must be one of {model.states}; got {label!r}.")
        return model.states[index]
    data = model.fitted_data
    origins = data.intervals["origin"].to_numpy()[data.is_first_interval]
    counts = np.bincount(origins, model.entry_weights, len(data.codes))
    transient = [k for k, state in enumerate(model.states) if state not in model.absorbing]
    return model.states[max(transient, key=lambda index: counts[index])]
