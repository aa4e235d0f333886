"""The `LogDensity` of a `Model`. It is compiled once for all models, which are only its data."""

from functools import cached_property
from typing import Any

import numpy as np

from ..core.threads import get_core_count
from ..kernels.callbacks import Callback, create_callback, evaluate_callback
from ..kernels.packing import Pack, Parts, pack_fields
from ..kernels.simd import WIDTH
from ..model.likelihood.term import LikelihoodTerm, link_kernels
from ..model.model import Model
from ..model.parameters import Role
from . import numba_kernel as k
from .latent_kernel import add_likelihood
from .log_density import LogDensity, apply_prior_power


class NumbaDensity(LogDensity):
    """With a `prior_power` of 0, it is the likelihood times the density of any group effects."""

    def __init__(self, model: Model, *, prior_power: float = 1.0, cores: int | None = None) -> None:
        super().__init__()
        self.model = model
        self.prior_power = prior_power
        self.includes_prior = True
        self.cores = get_core_count(cores)
        # With extensions, the fused kernel has no terms and gives the prior alone.
        terms = [] if model.extension_names else model.likelihood.terms
        self.pack = _pack_model(model, terms)
        self.dimension = len(model.layout.names)
        self.cost = sum(term.cost for term in terms) + 8 * self.dimension
        self.hierarchy = model.layout.hierarchy
        self.is_log_rate = model.layout.roles == Role.RATE
        self.term_count = len(terms)
        self.can_subsample = bool(terms)
        if not terms:
            self.term_count = 1
            self.cost += model.latent_likelihood.term.cost

    def create_callback(self, *, gradient: bool = True) -> Callback:
        callback = create_callback(k.evaluate_model_density, self.pack)
        settings = self.pack.get_field(callback.work, k.SETTINGS)
        settings[k.PRIOR_POWER] = self.prior_power
        settings[k.INCLUDES_PRIOR] = self.includes_prior
        settings[k.NEEDS_GRADIENT] = gradient
        if not self.model.extension_names:
            link_kernels(self.model.likelihood.terms[0].pack)
            settings[k.TERM_COUNT] = self.term_count
            return callback
        return add_likelihood(
            callback,
            self.model.latent_likelihood.create_callback(gradient=gradient),
            self.pack.get_field(callback.work, k.VALUES),
            self.pack.get_field(callback.work, k.CONSTRAINT_DERIVATIVE),
        )

    @cached_property
    def prior_tail_widths(self) -> np.ndarray:
        priors = self.model.layout.priors
        widths = {
            prior: np.ptp(prior.compute_quantiles(np.array([0.05, 0.5]))) for prior in set(priors)
        }
        return np.array([widths[prior] for prior in priors])

    def compute_values(self, theta: np.ndarray) -> np.ndarray:
        return self.model.layout.constrain(theta)

    def find_theta(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return values

    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        return self.copy_with(includes_prior=False).compute_log_density(theta)

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return apply_prior_power(self.model.layout.draw_prior(count, rng), self.prior_power)

    def create_e_step(self) -> Any:
        """Return a function of theta for EM's expectations.

        It gives the log density, its gradient, its gradient for each transition's log rate, and
        the expected time in each state.
        """
        callback = self.create_callback()
        self.pack.get_field(callback.work, k.SETTINGS)[k.NEEDS_OCCUPANCY] = True
        scores = self.pack.get_field(callback.work, k.COEFFICIENT_GRADIENT)[
            : len(self.model.state_space.pairs)
        ]
        occupancy = self.pack.get_field(callback.work, k.OCCUPANCY)

        def compute_expectations(
            theta: np.ndarray,
        ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            row = np.empty(self.dimension + 1)
            evaluate_callback(*callback.addresses, self.dimension, np.array(theta, float), row)
            return float(row[0]), row[1:], scores.copy(), occupancy.copy()

        return compute_expectations


def create_likelihood_density(model: Model) -> NumbaDensity:
    """Return the density without priors, over values that lack an ordered prior's parameters."""
    if not isinstance(model, Model):
        raise TypeError(f"This needs a bc.Model, not a {type(model).__name__}; use bc.Model(data).")
    return NumbaDensity(model.with_default_priors, prior_power=0)


def _concatenate_pairs(pairs: list[Any]) -> tuple[np.ndarray, Parts, Parts]:
    """Return the starts of each pair of integer and double arrays, and the concatenated arrays."""
    starts = np.cumsum([(0, 0), *((len(ints), len(floats)) for ints, floats in pairs)], axis=0)
    return starts, Parts([ints for ints, _ in pairs]), Parts([floats for _, floats in pairs])


def _pack_model(model: Model, terms: list[LikelihoodTerm]) -> Pack:
    layout = model.layout
    predictor, observation = model.components.rate_predictor, model.components.observation
    padding = ((0, 0), (0, -len(model.state_space.pairs) % WIDTH))
    indices = np.pad(predictor.indices, padding, constant_values=-1)
    prior_terms = [term for _, term in layout.prior_terms]
    prior_starts, prior_indices, prior_constants = _concatenate_pairs(
        [term.pack() for term in prior_terms]
    )
    term_starts, term_ints, term_floats = _concatenate_pairs([term.pack[:2] for term in terms])
    matrix_indices = observation.indices + layout.slices[Role.OBSERVATION].start * (
        observation.indices >= 0
    )
    ints: dict[int, Any] = {
        k.PRIOR_FAMILIES: [term.family for term in prior_terms],
        k.PRIOR_STARTS: prior_starts,
        k.PRIOR_INDICES: prior_indices,
        k.COEFFICIENT_INDICES: indices,
        k.OBSERVATION_INDICES: matrix_indices if observation.initial_rows.max() >= 0 else [],
        k.TERM_STARTS: term_starts,
        k.TERM_INTS: term_ints,
    }
    floats = {
        k.PRIOR_CONSTANTS: prior_constants,
        k.LOWER: layout.bounds[0],
        k.UPPER: layout.bounds[1],
        k.COEFFICIENT_OFFSETS: np.pad(predictor.offsets, padding),
        k.OBSERVATION_FIXED: observation.fixed,
        k.TERM_FLOATS: term_floats,
    }
    rate_count = indices.shape[1] * max((len(term.patterns) for term in terms), default=0)
    work = {
        k.SETTINGS: k.SETTING_COUNT,
        **dict.fromkeys((k.VALUES, k.CONSTRAINT_DERIVATIVE), len(layout.names)),
        **dict.fromkeys((k.COEFFICIENTS, k.COEFFICIENT_GRADIENT), indices.size),
        **dict.fromkeys((k.OBSERVATION_MATRIX, k.OBSERVATION_GRADIENT), observation.fixed.size),
        **dict.fromkeys((k.RATES, k.RATE_GRADIENT), rate_count),
        k.OCCUPANCY: len(model.state_space.states),
        k.TERM_WORK: max((term.pack.work_size for term in terms), default=0),
    }
    return pack_fields(ints, floats, work)
