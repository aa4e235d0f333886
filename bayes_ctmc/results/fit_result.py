"""A fit, as predictions, diagnostics, decisions and plots read it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import xarray as xr
from scipy.special import ndtri

from ..backends.log_density import apply_prior_power
from ..core.dimensions import SAMPLE
from ..core.validation import validate_count
from ..model.model import Model
from ..model.parameters import REPORTED_ROLES, Role
from .layout import PARAMETER, create_variables, get_draw_group, label_draws, model_of


@runtime_checkable
class PointEstimate(Protocol):
    """A model with one vector of parameter values."""

    @property
    def model(self) -> Model: ...

    @property
    def values(self) -> np.ndarray: ...


type Fit = xr.DataTree | PointEstimate | FitResult


@dataclass(frozen=True, eq=False)
class FitResult:
    """The model and draws of a posterior, of a prior sample or of a point estimate."""

    model: Model
    values: xr.DataArray
    """The parameters on their link scales, with dimensions ([chain, draw], parameter)."""
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    sample_stats: xr.Dataset = field(default_factory=xr.Dataset)
    modes: xr.Dataset = field(default_factory=xr.Dataset)
    """Each mode's `mass` and its `mcse`."""
    unconstrained: xr.Dataset = field(default_factory=xr.Dataset)
    """`theta` and, under a prior written in PyMC, `log_prior`."""
    external_prior_theta: np.ndarray | None = None

    @classmethod
    def from_fit(cls, fit: Fit) -> FitResult:
        """Read a fit. Only the draws in its `posterior` group count, should that be a subset."""
        if isinstance(fit, FitResult):
            return fit
        if not isinstance(fit, xr.DataTree) and isinstance(fit, PointEstimate):
            return cls(fit.model, xr.DataArray(fit.values, dims=PARAMETER))
        model, group = model_of(fit), get_draw_group(fit)
        draws = fit[group].to_dataset()
        unconstrained = _select_draws(fit[f"unconstrained_{group}"].to_dataset(), draws)
        theta = unconstrained["theta"].transpose(..., PARAMETER)
        result = cls(
            model,
            theta.copy(data=model.layout.constrain(theta.values)),
            fit.attrs,
            unconstrained=unconstrained,
        )
        if not model.external_prior:
            _validate_rates(result, draws)
        if group == "prior":
            return result
        prior_theta = (
            np.asarray(fit["unconstrained_prior/theta"]) if "unconstrained_prior" in fit else None
        )
        statistics = _select_draws(fit["sample_stats"].to_dataset(), draws)
        return replace(
            result,
            sample_stats=statistics,
            modes=fit["modes"].to_dataset(),
            external_prior_theta=prior_theta,
        )

    @classmethod
    def from_posterior(cls, posterior: Fit) -> FitResult:
        """Read a fit that must have posterior draws."""
        result = cls.from_fit(posterior)
        if "mode" not in result.sample_stats:
            raise ValueError(
                "This needs posterior draws, not the prior or a point estimate; use bc.sample."
            )
        return result

    def with_values(self, values: np.ndarray) -> FitResult:
        """Return the same model with other rows of values, as one chain."""
        return FitResult(self.model, label_draws(self.model, values[None]), self.attrs)

    @property
    def value_rows(self) -> np.ndarray:
        """A row of values for each draw, with chains concatenated."""
        return self.values.values.reshape(-1, self.values.shape[-1])

    def get_spaced_rows(self, count: int) -> np.ndarray:
        """Return up to `count` evenly spaced rows of values."""
        rows = self.value_rows
        return rows[
            np.unique(np.linspace(0, len(rows) - 1, validate_count(count, "draws")).astype(int))
        ]

    @cached_property
    def variables(self) -> xr.Dataset:
        """`rate`, `hazard_ratio` and the model's other variables."""
        return create_variables(self.model, self.values)

    @property
    def reported_variables(self) -> xr.Dataset:
        """The `variables` that tables and plots show."""
        return self.variables[[role.value for role in REPORTED_ROLES if role in self.variables]]

    @property
    def baseline_rates(self) -> np.ndarray:
        """The rate of every transition, fixed ones included, along the last axis."""
        return self.model.components.rate_predictor.predict_baseline(self.values.values)

    @property
    def mode_labels(self) -> np.ndarray:
        """The mode of each row of `value_rows`."""
        if "mode" not in self.sample_stats:
            return np.zeros(len(self.value_rows), int)
        return self.sample_stats["mode"].transpose(*self.values.dims[:-1]).values.ravel()

    @property
    def problems(self) -> list[str]:
        """The sampler's failed checks."""
        return json.loads(self.attrs.get("problems", "[]"))

    def compute_log_prior(self) -> xr.DataArray:
        """Return the log prior by draw, with the fit's power; by top-level parameter if known."""
        if self.model.external_prior:
            return self.unconstrained["log_prior"]
        layout, theta = self.model.layout, self.unconstrained["theta"].transpose(..., PARAMETER)
        log_prior = theta.copy(
            data=self.attrs["prior_power"] * layout.compute_log_prior(theta.values)
        )
        return log_prior.isel({PARAMETER: layout.hierarchy.parents < 0})

    def draw_prior_values(self, count: int = 1000) -> np.ndarray:
        """Return rows of values from the prior, the same at every call.

        An `OrderedPrior` is taken as learned, so what a rate borrows from others counts as prior.
        """
        layout, power = self.model.layout, float(self.attrs["prior_power"])
        if self.model.external_prior:
            if self.external_prior_theta is None:
                raise ValueError(
                    "This needs the group unconstrained_prior, which has been removed."
                )
            return layout.constrain(self.external_prior_theta.reshape(-1, len(layout.names)))
        rng = np.random.default_rng(0)
        theta = apply_prior_power(layout.draw_prior(count, rng, stratified=True), power)
        ordered = np.flatnonzero(self.model.components.rates.trends.is_ordered)
        if len(ordered):
            rows = self.value_rows[np.linspace(0, len(self.value_rows) - 1, count).astype(int)]
            scores = rng.permuted(
                np.tile(ndtri((np.arange(count) + 0.5) / count), (len(ordered), 1)), axis=1
            ).T
            scales = np.exp(rows[:, layout.hierarchy.parents[ordered]]) / np.sqrt(power)
            theta[:, ordered] = layout.hierarchy.compute_means(rows)[:, ordered] + scales * scores
        return layout.constrain(theta)


_MISMATCH = (
    "The posterior group no longer matches the fit's other groups. Select draws by chain and draw "
    "on the whole result, as posterior.isel(draw=slice(None, None, 10)) does, and do not relabel, "
    "stack or modify them."
)


def _select_draws(dataset: xr.Dataset, draws: xr.Dataset) -> xr.Dataset:
    """Return `dataset` for the chains and draws that `draws` has."""
    for name in SAMPLE:
        if name not in dataset.dims or (
            name in draws.dims and dataset.get_index(name).equals(draws.get_index(name))
        ):
            continue
        is_labelled = name in draws.coords and draws[name].dims in ((), (name,))
        if not is_labelled or not np.isin(draws[name], dataset[name]).all():
            raise ValueError(_MISMATCH)
        dataset = dataset.sel({name: draws[name].values})
    return dataset


def _validate_rates(result: FitResult, draws: xr.Dataset) -> None:
    """Check on one rate that the draws which users see are the stored ones."""
    block = result.model.layout.blocks[Role.RATE]
    ((dimension, labels),) = block.coords.items()
    if (
        Role.RATE not in draws
        or dimension not in draws.dims
        or labels[0] not in draws.indexes[dimension]
    ):
        return
    values = result.values[..., block.entries[0]]
    visible = draws[Role.RATE].sel({dimension: labels[0]})
    is_aligned = set(visible.dims) == set(values.dims)
    if not is_aligned or not np.allclose(
        visible.transpose(*values.dims), block.link.invert(values.values), 1e-5, 1e-37
    ):
        raise ValueError(_MISMATCH)
