"""The `LogDensity` of a PyMC model that calls `observe`."""

from collections.abc import Callable
from typing import Self

import numpy as np
import pymc as pm
import xarray as xr
from scipy.optimize import least_squares

from ..core.dimensions import SAMPLE
from ..core.threads import get_core_count
from ..kernels.callbacks import Callback
from ..model.model import Model
from ..model.priors.external import ExternalPrior
from ..model.priors.hierarchical import Hierarchy
from .implied_model import ImpliedModel
from .log_density import LogDensity, apply_prior_power
from .numba_density import NumbaDensity
from .pymc_graph import PyMCGraph

# With more parameters, starts are prior draws, and are not fitted to the proposed rates.
_MAX_INVERSION_DIMENSION = 120
_START_DRAW_COUNT = 200
_PROBE_COUNT = 8
_MAX_PROBE_LOG_RATE = 50.0


class PyMCDensity(LogDensity):
    """Its `model` is the `Model` that built the PyMC model, or else one that is inferred."""

    def __init__(
        self, pymc_model: pm.Model, *, prior_power: float = 1.0, cores: int | None = None
    ) -> None:
        super().__init__()
        self.graph = graph = PyMCGraph(pymc_model)
        self.prior_power = prior_power
        self.cores = get_core_count(cores)
        self.dimension = len(graph.initial_theta)
        self.hierarchy = Hierarchy.create_empty(self.dimension)
        self.is_log_rate = np.ones(self.dimension, bool)
        self.cost = sum(panel.likelihood.terms[0].cost for panel in graph.panels)
        self._compute_inputs = graph.create_function(graph.panel_inputs)
        self._start_draws = self.draw_prior(_START_DRAW_COUNT, np.random.default_rng(0))
        self._probe_scale = self._find_probe_scale()
        self._is_implied = False
        self._convert: Callable[[np.ndarray], np.ndarray]
        if not self._use_source_model():
            self._infer_model(np.empty((0, self.dimension)))
        self._compiled = graph.compile_density(prior_power)

    def _draw_probes(self, count: int, scale: np.ndarray | None = None) -> np.ndarray:
        """Return points around PyMC's initial point, at which the model's structure is read."""
        noise = np.random.default_rng(0).normal(size=(count, self.dimension))
        return self.graph.initial_theta + noise * (self._probe_scale if scale is None else scale)

    def _find_probe_scale(self) -> np.ndarray:
        """Return the prior's scale, reduced until the probes' rates neither overflow nor vanish."""
        scale = np.clip(self._start_draws.std(0), 1e-6, 1.0)
        for _ in range(6):
            rates = np.hstack(
                [
                    x.ravel()
                    for x in self._compute_inputs(self._draw_probes(_PROBE_COUNT, scale))[::2]
                ]
            )
            if (rates >= 0).all() and (abs(np.log(rates[rates > 0])) < _MAX_PROBE_LOG_RATE).all():
                break
            scale = scale / 10
        return scale

    def _create_prior(self) -> ExternalPrior:
        names = ", ".join(rv.name for rv in self.graph.model.free_RVs)
        return ExternalPrior(names, self.graph.model, is_whole_model=True)

    def _use_source_model(self) -> bool:
        """Take the model from `Model.to_pymc`, unless the PyMC model has since been rewritten."""
        panel, *others = self.graph.panels
        values = (
            None
            if others or panel.source is None
            else self.graph.convert_to_value_graph(panel.values)
        )
        if values is None:
            return False
        function, source = self.graph.create_function([values]), panel.source
        probe = self._draw_probes(1)
        if not np.allclose(
            source.compute_likelihood_inputs(function(probe)[0])[0], self._compute_inputs(probe)[0]
        ):
            return False
        self._convert = lambda theta: function(theta)[0]
        self.model = source
        if not source.external_prior:
            self.model = source.replace_rate_prior(self._create_prior())
        return True

    def _infer_model(self, draws: np.ndarray) -> None:
        def compute_probe_inputs(count: int) -> list[np.ndarray]:
            indices = np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(int)
            return self._compute_inputs(np.vstack([self._draw_probes(count), draws[indices]]))

        implied = ImpliedModel(
            self.graph.panels, compute_probe_inputs, self._create_prior(), self.dimension
        )
        compute_inputs = self._compute_inputs
        self._convert = lambda theta: implied.compute_values(compute_inputs(theta))
        self._is_implied = True
        self.model: Model = implied.model

    def refine_model(self, theta: np.ndarray) -> Self:
        other = self.copy_with()
        if self._is_implied:
            other._infer_model(theta.reshape(-1, self.dimension))
        return other

    def create_callback(self, *, gradient: bool = True) -> Callback:
        return self._compiled.create_callback(gradient=gradient)

    def _split_batches(self, theta: np.ndarray) -> list[np.ndarray]:
        rows = theta.reshape(-1, self.dimension)
        return np.array_split(rows, self.graph.count_batches(len(rows)))

    @property
    def prior_tail_widths(self) -> np.ndarray:
        return (
            np.ptp(np.quantile(self._start_draws, [0.05, 0.5], axis=0), axis=0)
            * self.prior_power**0.5
        )

    def compute_values(self, theta: np.ndarray) -> np.ndarray:
        values = np.vstack([self._convert(batch) for batch in self._split_batches(theta)])
        return np.nan_to_num(values, posinf=700, neginf=-700).reshape(*theta.shape[:-1], -1)

    def find_theta(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fit theta to `values` from a prior draw, which disperses the other variables too."""
        center, spread = self.graph.initial_theta, self._start_draws.std(0) + 1e-9
        start = center + (rng.choice(self._start_draws) - center) * np.minimum(
            1, 2 * self._probe_scale / spread
        )
        if self.dimension > _MAX_INVERSION_DIMENSION:
            return start
        steps = 1e-6 * np.eye(self.dimension + 1, self.dimension, -1)
        # A weak penalty keeps what the values do not determine at its start.
        penalty = np.diag(0.03 / np.minimum(spread, 10))

        def compute_residuals(theta: np.ndarray) -> np.ndarray:
            return np.r_[self.compute_values(theta) - values, penalty @ (theta - start)]

        def compute_jacobian(theta: np.ndarray) -> np.ndarray:
            shifted = self.compute_values(theta + steps)
            return np.vstack([(shifted[1:] - shifted[0]).T / 1e-6, penalty])

        return least_squares(
            compute_residuals, start, compute_jacobian, ftol=1e-3, x_scale="jac", max_nfev=15
        ).x

    def compute_log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        density = NumbaDensity(self.model, prior_power=0, cores=self.cores)
        return density.compute_log_likelihood(self.compute_values(theta))

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return apply_prior_power(self.graph.draw_prior(count, rng), self.prior_power)

    def compute_user_variables(self, theta: np.ndarray) -> xr.Dataset:
        model = self.graph.model
        variables = [*model.free_RVs, *model.deterministics]
        function = self.graph.create_function(model.replace_rvs_by_values(variables))
        batches = zip(*map(function, self._split_batches(theta)), strict=True)
        arrays = {}
        for variable, parts in zip(variables, batches, strict=True):
            array = np.concatenate(parts)
            names = model.named_vars_to_dims.get(variable.name, [None] * variable.ndim)
            dimensions = [name or f"{variable.name}_dim_{axis}" for axis, name in enumerate(names)]
            arrays[variable.name] = (
                (*SAMPLE, *dimensions),
                array.reshape(*theta.shape[:2], *array.shape[1:]),
            )
        sizes = xr.Dataset(arrays).sizes
        coords = {name: list(model.coords.get(name) or range(size)) for name, size in sizes.items()}
        return xr.Dataset(arrays, coords)
