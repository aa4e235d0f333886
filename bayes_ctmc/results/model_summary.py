"""A model, as decisions, plots, the report and the command line read it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.panel import Panel
from ..model.model import Model
from ..model.predictors.design import PERIOD_TERM
from ..model.predictors.time_dependence import TIME_TERM
from .fit_result import FitResult
from .profiles import resolve_profiles


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSummary:
    """The description of a model in the user's labels, independent of its parameter layout."""

    states: list[Hashable]
    absorbing: list[Hashable]
    transitions: list[tuple[Hashable, Hashable]]
    """The transitions among `states`, which precede any to a withdrawal state."""
    transition_labels: list[str]
    transition_indices: np.ndarray
    """The indices of each transition's origin and destination, with shape (transitions, 2)."""
    unit: str
    parameter_names: list[str]
    free_rate_count: int
    formulas: list[str]
    factors: set[str]
    """The covariates that a formula treats as categorical."""
    covariate_means: dict[str, float]
    change_points: list[float]
    advancing_covariates: list[str]
    pooling: str | None
    group_count: int
    has_misclassification: bool
    outcomes: list[str]
    extension_descriptions: list[str]
    fitted_data: Panel
    _model: Model = field(repr=False)

    @classmethod
    def from_model(cls, model: Model) -> ModelSummary:
        state_space, components, design = (
            model.state_space,
            model.components,
            model.components.design,
        )
        states = list(state_space.user_states)
        count = int((state_space.destinations < len(states)).sum())
        columns = zip(design.column_names, design.means, strict=True)
        return cls(
            states=states,
            absorbing=[
                state for k, state in enumerate(states) if k not in state_space.origins[:count]
            ],
            transitions=state_space.transitions[:count],
            transition_labels=state_space.labels[:count],
            transition_indices=np.array(state_space.pairs[:count]),
            unit=model.data.unit,
            parameter_names=list(model.layout.names),
            free_rate_count=len(components.rates.priors),
            formulas=[formula.text for formula in design.formulas],
            factors=design.factors,
            covariate_means={
                name: mean for (name, term), mean in columns if term not in (PERIOD_TERM, TIME_TERM)
            },
            change_points=list(model.change_points),
            advancing_covariates=list(design.timeline.clocks.columns),
            pooling=model.pooling,
            group_count=len(components.groups),
            has_misclassification=components.observation.is_misclassified,
            outcomes=list(model.outcomes or ()),
            extension_descriptions=model.describe_extensions(),
            fitted_data=model.fitted_data,
            _model=model,
        )

    @classmethod
    def from_source(cls, source: Any) -> ModelSummary:
        """Summarise a model, or the model of anything that `FitResult.from_fit` accepts."""
        return cls.from_model(source if cls.is_model(source) else FitResult.from_fit(source).model)

    @staticmethod
    def is_model(source: Any) -> bool:
        return isinstance(source, Model)

    @property
    def baseline_description(self) -> str:
        """The profile and period of the baseline rates; empty if the rates are constant."""
        conditions = {
            "at the covariates' means": self.formulas,
            "in the fastest class": len(self._model.extensions.mixture.class_labels) > 1,
            "at the median frailty": self._model.frailty,
            "in the middle of the follow-up": self._model.time_dependence,
            "in the first period": self.change_points,
            f"for an average {self.pooling}": self.pooling is not None,
        }
        return ", ".join(phrase for phrase, applies in conditions.items() if applies)

    @property
    def is_time_varying(self) -> bool:
        """Whether any rate changes with time or age."""
        return self._model.components.design.timeline.is_time_varying

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes on the fitted data, followed by those on the model."""
        return self._model.notes

    @cached_property
    def prior_table(self) -> pd.DataFrame:
        return self._model.priors

    @property
    def entry_covariates(self) -> pd.DataFrame:
        """The covariates of each subject's first interval, and of each row of a count table."""
        return self.fitted_data.covariates[self.fitted_data.is_first_interval]

    @property
    def entry_weights(self) -> np.ndarray:
        """The number of subjects that each row of `entry_covariates` represents."""
        weights = self.fitted_data.intervals["weight"].to_numpy()
        return weights[self.fitted_data.is_first_interval]

    def get_transition_index(self, transition: Any, option: str) -> int:
        """Return the index of a transition that the user named in `option`."""
        return self._model.state_space.get_transition_index(transition, option)

    def validate_profile(self, at: Mapping[str, Any], *, new_group: bool) -> None:
        """Raise `ValueError` unless `generator` accepts these arguments."""
        resolve_profiles(self._model, at, new_group=new_group)
