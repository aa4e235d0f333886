"""The interface between a model and the mode search, the samplers and the optimisers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from ..kernels.callbacks import Callback, evaluate_callback
from ..model.model import Model
from ..model.priors.hierarchical import Hierarchy

# Positions are shared among threads in batches of about this total cost, which also bounds the
# time that an interrupt must wait.
_BATCH_COST = 5_000_000
_MAX_CENTRAL_DIFFERENCE_COST = 500_000
ZERO_DENSITY_LOSS = 1e100


class Evaluation(NamedTuple):
    """The log density and its gradient, at each position."""

    log_density: np.ndarray
    gradient: np.ndarray


class CallbackDensity(ABC):
    """A log density with a C callback. Its methods share work arrays, so they are not reentrant."""

    dimension: int
    hierarchy: Hierarchy
    cost: int
    """The size of one evaluation, as a count that does not depend on a clock."""
    cores: int
    report_evaluations: Callable[[int], None] | None = None
    """If set, it receives the number of positions in each batch that has been evaluated."""

    def __init__(self) -> None:
        self._callbacks: dict[bool, Callback] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_callbacks": {}}

    @abstractmethod
    def create_callback(self, *, gradient: bool = True) -> Callback:
        """Return a callback with its own work array. Without `gradient`, it may skip that."""

    def get_callback(self, *, gradient: bool) -> Callback:
        """Return the callback that this object's own evaluations share."""
        if gradient not in self._callbacks:
            self._callbacks[gradient] = self.create_callback(gradient=gradient)
        return self._callbacks[gradient]

    def copy_with(self, **attributes: Any) -> Self:
        """Return a copy with other attributes, and with its own work arrays."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def _evaluate_rows(self, positions: np.ndarray, gradient: bool) -> np.ndarray:
        positions = np.array(positions, float, order="C")
        if positions.shape[-1] != self.dimension:
            raise ValueError(f"Expected {self.dimension} parameters; got {positions.shape[-1]}.")
        out = np.empty((*positions.shape[:-1], self.dimension + 1))
        count = positions.size // self.dimension
        batch_count = min(count * self.cost // _BATCH_COST, count)

        def evaluate_batch(
            batch: np.ndarray, rows: np.ndarray, callback: Callback | None = None
        ) -> None:
            callback = callback or self.create_callback(gradient=gradient)
            evaluate_callback(*callback.addresses, self.dimension, batch.ravel(), rows.ravel())
            if self.report_evaluations:
                self.report_evaluations(batch.size // self.dimension)

        if batch_count < 2:
            evaluate_batch(positions, out, self.get_callback(gradient=gradient))
            return out
        batches = (
            np.array_split(array.reshape(count, -1), batch_count) for array in (positions, out)
        )
        with ThreadPoolExecutor(self.cores) as pool:
            list(pool.map(evaluate_batch, *batches))
        return out

    def evaluate(self, positions: np.ndarray) -> Evaluation:
        """Return the log density and gradient at positions along the last axis."""
        rows = self._evaluate_rows(positions, True)
        return Evaluation(rows[..., 0], rows[..., 1:])

    def compute_log_density(self, positions: np.ndarray) -> np.ndarray:
        """Return the log density alone."""
        return self._evaluate_rows(positions, False)[..., 0]

    def compute_loss(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log density, finite everywhere, and its gradient."""
        row = self._evaluate_rows(position, True)
        return min(-row[0], ZERO_DENSITY_LOSS), -row[1:]

    def compute_precision(self, position: np.ndarray, *, step: float = 1e-5) -> np.ndarray:
        """Return the negative Hessian, from differences of the exact gradient.

        They are central, unless the density is so costly that half the evaluations matter more.
        """
        steps = step * np.eye(self.dimension)
        if self.cost > _MAX_CENTRAL_DIFFERENCE_COST:
            above = self.evaluate(position + steps / 10).gradient
            difference = (self.evaluate(position).gradient - above) / (step / 10)
        else:
            below, above = self.evaluate(np.array([position - steps, position + steps])).gradient
            difference = (below - above) / (2 * step)
        return np.nan_to_num(difference + difference.T, posinf=0, neginf=0) / 2


class LogDensity(CallbackDensity):
    """The posterior density of an unconstrained vector, theta."""

    model: Model
    """The model whose values `compute_values` gives, and from which starts are proposed."""
    prior_power: float
    is_log_rate: np.ndarray
    """Whether each entry of theta may be the logarithm of a rate."""
    term_count: int = 1
    """The number of likelihood terms in use; `subsample` takes the first few."""
    can_subsample: bool = False
    """Whether `subsample` can leave out any term, so that ``subsample(0)`` is the prior."""

    @property
    @abstractmethod
    def prior_tail_widths(self) -> np.ndarray:
        """The distance from each prior's 5% quantile to its median, without `prior_power`."""

    @abstractmethod
    def compute_values(self, theta: np.ndarray) -> np.ndarray:
        """Return the parameter values of `model`."""

    @abstractmethod
    def find_theta(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a theta whose values are near `values`, as a starting point."""

    @abstractmethod
    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of the panel data."""

    @abstractmethod
    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw theta from the prior, approximately if `prior_power` is not 1."""

    def subsample(self, term_count: int) -> Self:
        """Return the density with only the first terms of the likelihood."""
        term_count = min(term_count, self.term_count)
        return self.copy_with(term_count=term_count, cost=self.cost * term_count // self.term_count)

    def compute_user_variables(self, theta: np.ndarray) -> xr.Dataset:
        """Return the variables of the user's own code, for theta by chain and draw."""
        return xr.Dataset()

    def refine_model(self, theta: np.ndarray) -> Self:
        """Return the density with a `model` that represents these draws exactly."""
        return self


def apply_prior_power(theta: np.ndarray, power: float) -> np.ndarray:
    """Stretch prior draws about their median, as raising a normal prior to `power` would."""
    if power == 1:
        return theta
    median = np.median(theta, axis=0)
    return median + (theta - median) / np.sqrt(power)
