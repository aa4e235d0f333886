"""A model: a specification bound to data."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..core.errors import UnsupportedModelError
from ..data.panel import Panel
from .components import ModelComponents
from .extensions.records import Extensions
from .extensions.visits import VisitRows
from .latent.likelihood import LatentLikelihood
from .latent.shapes import select_phase_counts
from .likelihood.panel_likelihood import PanelLikelihood
from .likelihood.term import Segments
from .parameters import ParameterLayout
from .predictors.effects import get_default_priors
from .prior_summary import summarize_priors
from .priors.external import ExternalPrior
from .rates import BaselineRates
from .resolution import resolve_spec, restore_components
from .segmentation import create_panel_likelihood, create_segments
from .spec import ModelSpec
from .state_space import StateSpace, Transition

if TYPE_CHECKING:
    import pymc as pm

_TABLE_FORMAT = {"float_format": "{:.3g}".format, "max_rows": 60}


@dataclass(frozen=True, eq=False)
class _DataArgument:
    """As the last base class, this makes `data` the first argument of `Model`."""

    data: Panel


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelSpec, _DataArgument):
    """A continuous-time Markov model of some data: a frozen description, checked when it is made.

    Parameters
    ----------
    data : Panel
        From `read_counts`, `read_visits` or `combine`.
    transitions : list of (from, to), optional
        The instantaneous transitions. By default all are allowed, except out of `absorbing` states
        and states with exact entry.
    absorbing : list of states
    rate_prior : distribution, dict, OrderedPrior or function, optional
        A positive PyMC distribution or an `interval_prior`, per unit of the data's time: one for
        all rates, or a dict by transition. A function runs inside a `pm.Model`, takes the list of
        transitions whose rates are estimated, and returns one rate for each. With covariates the
        prior is for the rate at their means, and with change points for the first period.
    stay_prior : dict, optional
        For a state, an `interval_prior` on its mean stay. The split among exits is left open.
    fixed_rates : dict, optional
        For a transition, its known rate. It takes no effect unless `covariates` names it.
    shared_rates : list of lists of transitions
        Each list is one parameter.
    covariates : str or dict, optional
        A formula for all transitions, or a dict by transition. The values at a visit hold until
        the next one, unless they advance with time: see `age`.
    shared_effects : dict, optional
        For a term, "period" or "time_dependence": "all", or lists of transitions that each share
        one effect.
    effect_prior : distribution or dict, optional
        For log hazard ratios. One distribution is per standard deviation, by default Normal(0, 1),
        and between any two levels or periods, by default Normal(0, 2.5) with a higher mean for a
        rare level. A dict is per original unit. Its keys are terms, or ``(term, transition)`` for
        the effect on one transition.
    reference_levels : dict, optional
        For a factor in any formula, the level that effects are relative to; by default its first.
    missing : {"error", "drop", "carry_forward"}
        What to do about a visit that lacks a covariate. The rows touched are counted in `notes`.
    change_points : list of float
        Times, on the data's own scale, at which every rate may change.
    time_dependence : str or dict, optional
        "gompertz", "weibull" or "spline", for all estimated rates or by transition. They depend on
        the data's time or, with `age`, on that column. The effect "gompertz" is the log hazard
        ratio per unit, and "weibull" is the shape minus one. A spline is a penalised departure
        from a Gompertz rate, and its log rate continues in a straight line beyond the data.
    age : str or False, optional
        The time column, and any covariate that increases in step with it, advance between visits
        and in predictions. A name declares a column of ages in years that does so, as count tables
        need. False holds every covariate constant.
    age_step : float, optional
        The width of bands within which such a covariate is held at its midpoint, in its own
        unit. By default it advances continuously.
    misclassification : list or dict, optional
        The (true, observed) pairs that can be confused. A dict gives each a known probability, a
        prior for the probability of that error against the correct state, or None for the default.
    initial : dict, list or False, optional
        Known probabilities of the first true state. By default they are estimated wherever a first
        visit is censored or may be misclassified. False gives each state of a censored first visit
        a weight of one.
    pooling : str, optional
        A column of groups, such as centres, whose log rates vary normally about the baseline.
        "subject" makes each subject a group.
    group_sd_prior : distribution, optional
        For the standard deviation of each log rate between groups; by default HalfNormal(1).
    outcomes : dict, optional
        For a column, the `Outcome` that it follows given the true state. States that nothing else
        tells apart are ordered by the first outcome, lowest first.
    misclassification_covariates, initial_covariates : str, optional
        A formula for the log odds of each estimated error, read at the same visit, or of each
        first state, read at the first visit.
    initial_time : float, optional
        For late entry: the time or, with `age`, the age at which the initial probabilities hold.
        An uncertain first state then has the probabilities that the rates imply at its visit, given
        that the subject is alive. By default they hold at every first visit.
    sojourn : dict, optional
        For a state, "weibull", "gamma" or `Coxian`. With the first two, a rate is the probability
        of that next state over the mean stay. With `Coxian`, it is the rate out of the first phase.
        A Weibull or gamma stay has 5 phases, or 16 if a pilot fit finds it too regular for 5.
    initial_phase : {"stationary", "first"}, optional
        Whether subjects are found in their first state, the default, or have just entered it.
    classes : int or "mover-stayer", optional
        Latent classes with their own rates, numbered from the fastest, whose rates are reported.
        Stayers make no transition.
    frailty : bool, optional
        Whether all of a subject's rates share a log-normal factor with median one.
    frailty_nodes : int, optional
        The number of points at which the frailty is integrated; by default 15.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> bc.Model(counts).priors.index.tolist()
    ['0 -> 1', '1 -> 0']
    """

    transitions: Sequence[Transition] | None = None
    _: KW_ONLY
    stored_components: InitVar[ModelComponents | None] = None

    selected_data: Panel = field(init=False)
    """The data after the `missing` rule, without the unused columns. A posterior stores these."""
    fitted_data: Panel = field(init=False)
    """`selected_data` over the latent states."""
    components: ModelComponents = field(init=False)
    likelihood: PanelLikelihood = field(init=False)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self, stored_components: ModelComponents | None) -> None:  # type: ignore[override]
        if not isinstance(self.data, Panel):
            raise TypeError(
                "Model needs data from bc.read_counts or bc.read_visits, "
                f"not a {type(self.data).__name__}."
            )
        super().__post_init__()
        if stored_components is None:
            selected, components, patterns, blocks = resolve_spec(self, self.data)
            fitted = selected.expand_withdrawals()
        else:
            selected, fitted = self.data, self.data.expand_withdrawals()
            components, patterns, blocks = restore_components(stored_components, fitted)
        segments = create_segments(components, fitted, patterns, blocks)
        likelihood = create_panel_likelihood(components, fitted, segments, self.age)
        if stored_components is None and self.sojourn:
            visits = VisitRows(fitted.visit_values, fitted)
            components = select_phase_counts(self, LatentLikelihood(components, likelihood, visits))
        vars(self).update(
            selected_data=selected, fitted_data=fitted, components=components, likelihood=likelihood
        )

    @classmethod
    def from_spec(
        cls, data: Panel, spec: ModelSpec, components: ModelComponents | None = None
    ) -> Model:
        """Bind `spec` to data; with stored `components`, to the data that they were fitted to."""
        return cls(data, **spec.get_options(), stored_components=components)

    @property
    def spec(self) -> ModelSpec:
        """The options, without the data."""
        return ModelSpec(**self.get_options())

    @property
    def state_space(self) -> StateSpace:
        """The latent states and their transitions."""
        return self.components.state_space

    @property
    def layout(self) -> ParameterLayout:
        """The parameter vector."""
        return self.components.layout

    @property
    def extensions(self) -> Extensions:
        """The outcomes, phases and mixture components, of which there may be none."""
        return self.components.extensions or Extensions()

    @cached_property
    def latent_likelihood(self) -> LatentLikelihood:
        """The likelihood of a model with extensions. It can also decode any other model."""
        visits = VisitRows(self.fitted_data.visit_values, self.fitted_data)
        return LatentLikelihood(self.components, self.likelihood, visits)

    @cached_property
    def generator_size(self) -> int:
        """The number of entries in one subject's generators, over all phases and components."""
        phase_space = self.extensions.create_phase_space(self.state_space)
        return len(self.extensions.mixture.class_indices) * len(phase_space.state_indices) ** 2

    def reject_extensions(self, feature: str, remedy: str) -> None:
        """Raise if the model has an option that `feature` does not cover."""
        for name in self.extension_names:
            raise UnsupportedModelError(f"{feature} does not cover {name}=; {remedy}.")

    @property
    def external_prior(self) -> ExternalPrior | None:
        """The user's PyMC code, if the prior is written in it."""
        return self.rate_prior if isinstance(self.rate_prior, ExternalPrior) else None

    @cached_property
    def with_default_priors(self) -> Model:
        """The model with default priors for rates and effects, and the same meaning of each."""
        priors: dict[str, Any] = dict.fromkeys(("rate_prior", "stay_prior", "effect_prior"))
        if all(getattr(self, name) is None for name in priors):
            return self
        spec, effects = replace(self.spec, **priors), self.components.effects
        components = replace(
            self.components,
            rates=BaselineRates.from_spec(spec, self.fitted_data, self.state_space),
            effects=replace(
                effects, priors=get_default_priors(self.components.design, effects.cells[0])
            ),
        )
        return self._copy_with(**priors, components=components)

    def replace_rate_prior(self, prior: ExternalPrior) -> Model:
        """Return the model with the same parameter vector, under a prior written in PyMC."""
        return self._copy_with(rate_prior=prior, with_default_priors=self.with_default_priors)

    def _copy_with(self, **attributes: Any) -> Model:
        """Return a copy that shares the likelihood, whose terms are expensive to pack."""
        model = copy.copy(self)
        vars(model).update(attributes)
        return model

    def compute_likelihood_inputs(
        self, values: np.ndarray, segments: Segments | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rates of each pattern and the observation matrix, for parameter values."""
        self.reject_extensions("This function", "use bc.check_fit or bc.loo")
        segments = self.likelihood.segments if segments is None else segments
        groups = None if self.pooling is None else segments.groups
        rates = self.components.rate_predictor.predict(values, segments.design, groups)
        return rates, self.components.compute_observation_matrix(values)

    def compute_interval_log_likelihoods(self, values: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of one observation of each interval, given earlier visits."""
        if self.extension_names:
            return self.latent_likelihood.compute_by_interval(values)
        return self.likelihood.compute_by_interval(*self.compute_likelihood_inputs(values))

    @property
    def notes(self) -> tuple[str, ...]:
        """Rows that were set aside or changed, and states whose exits are never observed."""
        is_unobserved = self.state_space.is_transient & ~self.likelihood.constraints.origins.any(0)
        remedy = "If it cannot be left, declare it absorbing."
        if len(self.data.subjects):
            remedy += " If it means an unknown state, declare it censored."
        return self.fitted_data.notes + tuple(
            f"No interval starts in {self.state_space.states[state]!r}, so nothing is seen of its "
            f"exits. {remedy}"
            for state in np.flatnonzero(is_unobserved)
        )

    @property
    def priors(self) -> pd.DataFrame:
        """Each parameter's prior, with the median and 95% interval that it implies."""
        return summarize_priors(self.components, self.data.unit, self.external_prior)

    def to_pymc(self) -> pm.Model:
        """The same model as a plain `pm.Model`, with the likelihood as the observed "state"."""
        from .pymc_form.builder import build_pymc_model

        self.reject_extensions("to_pymc", "use bc.sample or bc.fit_mle")
        if self.external_prior and self.external_prior.is_whole_model:
            return self.external_prior.get_code()
        return build_pymc_model(
            self.components, self.likelihood, self.fitted_data, self.external_prior, source=self
        )

    def describe_extensions(self) -> list[str]:
        """Return a sentence for each option that changes what the states or the rates mean."""
        outcomes = [f"{name} ({outcome.family})" for name, outcome in (self.outcomes or {}).items()]
        sojourns = [f"{state} ({family})" for state, family in (self.sojourn or {}).items()]
        sentences: dict[str, Any] = {
            f"Outcomes of the hidden states: {', '.join(outcomes)}.": outcomes,
            f"Semi-Markov stays: {', '.join(sojourns)}, with initial phase "
            f"{self.extensions.initial_phase!r}. Their rates are next-state probabilities over "
            "mean stays or, if Coxian, those of the first phase.": sojourns,
            f"Initial probabilities are for time or age {self.initial_time}, and each subject is "
            "alive at entry.": self.initial_time is not None,
            f"Latent classes: {self.classes}. Rates are for the fastest.": self.classes,
            "A log-normal frailty with median one multiplies each subject's rates.": self.frailty,
        }
        if dependence := self.components.design.timeline.dependence:
            sentences[dependence.describe(self.state_space)] = True
        return [sentence for sentence, applies in sentences.items() if applies]

    def _format_lines(self) -> list[str]:
        state_space, design = self.state_space, self.components.design
        facts: dict[str, Any] = {
            "States": list(state_space.user_states),
            "Absorbing": [
                s for k, s in enumerate(state_space.user_states) if not state_space.is_transient[k]
            ],
            "Withdrawn": self.data.withdrawal_label,
            "Covariates": "; ".join(formula.text for formula in design.formulas),
            "Rates change at": list(self.change_points),
            "Advancing with time": ", ".join(design.timeline.clocks.columns),
            "Pooled across": self.pooling
            and f"{self.pooling} ({len(self.components.groups)} groups)",
        }
        lines = [
            f"Model with {len(state_space.pairs)} transitions and {len(self.layout.names)} "
            f"parameters, for {int(self.fitted_data.intervals['weight'].sum()):,} intervals",
            *(f"{name}: {value}" for name, value in facts.items() if value),
        ]
        if design.formulas:
            lines.append("Rates are for the covariates' means.")
        return [*lines, *self.describe_extensions(), *self.notes]

    def __repr__(self) -> str:
        return "\n".join([*self._format_lines(), self.priors.to_string(**_TABLE_FORMAT)])

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(escape, self._format_lines()))
        table = self.priors.to_html(**_TABLE_FORMAT)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{lines}</p>{table}</div>'
