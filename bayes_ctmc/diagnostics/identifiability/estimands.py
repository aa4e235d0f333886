"""Draws of the things to be judged: the model's parameters, or the entries of a quantity."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core.dimensions import SAMPLE
from ...core.links import IDENTITY, LOG, LOGIT, MIN_POSITIVE, Link
from ...model.parameters import EXTENSION_ROLES, SPLINE_ROLES, ParameterBlock, Role
from ...results.fit_result import FitResult
from ...results.layout import PARAMETER
from ...results.prediction import Quantity, generator

MIN_DRAWS = 200
MAX_MAGNITUDE = 1e100
_MAX_PROBABILITY = 1 - 1e-12
_PRIMARY_ROLES = (Role.RATE, Role.EFFECT, Role.OBSERVATION, *EXTENSION_ROLES)


@dataclass(frozen=True)
class QuantityFunction:
    """A user's quantity for one covariate profile."""

    result: FitResult
    quantity: Quantity
    profile: dict[str, Any]

    def create_generators(self, values: np.ndarray) -> xr.DataArray:
        """Return the profile's generator for each row of `values`, as one chain."""
        return generator(self.result.with_values(values), **self.profile)

    def apply(self, generators: xr.DataArray) -> xr.DataArray:
        """Return the quantity, with the chain and draw dimensions last."""
        output = self.quantity(generators)
        if not isinstance(output, xr.DataArray) or not set(SAMPLE) <= set(output.dims):
            raise ValueError(
                "quantity must return a DataArray that keeps the generator's chain and draw "
                "dimensions, as lambda Q: bc.transition_matrix(Q, 1) does."
            )
        return output.transpose(..., *SAMPLE)


@dataclass(frozen=True)
class EstimandDraws:
    """A row of posterior and of prior draws for each estimand, on the scale of its link."""

    draws: np.ndarray
    prior: np.ndarray
    links: list[Link]
    kinds: np.ndarray
    evaluate: Callable[[np.ndarray], np.ndarray]
    """Returns the rows for other draws of the parameter values."""
    index: pd.Index
    rows: np.ndarray
    """The row of each label in `index`; transitions that share a rate share a row."""
    function: QuantityFunction | None = None

    @classmethod
    def from_result(
        cls, result: FitResult, quantity: Quantity | None = None, **profile: Any
    ) -> EstimandDraws:
        """Take the rates, effects and probabilities, or each entry of `quantity` for a profile."""
        _validate_draw_count(result)
        if quantity is None:
            return _create_parameter_draws(result, _PRIMARY_ROLES)
        return _create_quantity_draws(QuantityFunction(result, quantity, profile))

    @classmethod
    def from_all_parameters(cls, result: FitResult) -> EstimandDraws:
        """Take every parameter, those of a hierarchy included. A spline's terms get no label."""
        _validate_draw_count(result)
        return _create_parameter_draws(result, tuple(Role))

    def to_natural_scale(self, values: np.ndarray) -> np.ndarray:
        """Invert the link of each row. Values at the clipping limits become 0, 1 or infinite."""
        natural = np.array([link.invert(row) for link, row in zip(self.links, values, strict=True)])
        links = np.array([link.name for link in self.links])[:, None]
        natural[(links != IDENTITY.name) & (values <= np.log(MIN_POSITIVE))] = 0
        natural[(links == LOGIT.name) & (values >= LOGIT.apply(_MAX_PROBABILITY))] = 1
        return np.where(abs(natural) > MAX_MAGNITUDE / 10, np.copysign(np.inf, natural), natural)


def _validate_draw_count(result: FitResult) -> None:
    if len(result.value_rows) < MIN_DRAWS:
        raise ValueError(
            f"This needs at least {MIN_DRAWS} draws, not {len(result.value_rows)}. "
            "Ask bc.sample for more."
        )


def _list_labels(block: ParameterBlock) -> list[str]:
    """Return a label for each entry of the block's variable."""
    prefix = ["sd"] if block.role is Role.GROUP_SD else []
    return [": ".join(map(str, [*prefix, *key])) for key in product(*block.coords.values())]


def _create_parameter_draws(result: FitResult, roles: tuple[Role, ...]) -> EstimandDraws:
    layout = result.model.layout
    blocks = [layout.blocks[role] for role in roles if role in layout.blocks]

    def evaluate(values: np.ndarray) -> np.ndarray:
        return np.vstack(
            [block.to_reported(values[:, layout.slices[block.role]], np).T for block in blocks]
        )

    listed = [block for block in blocks if block.role not in SPLINE_ROLES]
    labels = [label for block in listed for label in _list_labels(block)]
    return EstimandDraws(
        draws=evaluate(result.value_rows),
        prior=evaluate(result.draw_prior_values()),
        links=[link for block in blocks for link in block.links],
        kinds=np.array([kind.replace("_", " ") for block in blocks for kind in block.kinds]),
        evaluate=evaluate,
        index=pd.Index(labels, name=PARAMETER),
        rows=np.concatenate(
            [layout.slices[block.role].start + block.entries.ravel() for block in listed]
        ),
    )


def flatten_entries(output: xr.DataArray) -> np.ndarray:
    """Return a row of finite or NaN draws for each entry of a quantity."""
    rows = output.values.astype(float).reshape(-1, output.shape[-1])
    return rows.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def apply_links(links: list[Link], rows: np.ndarray) -> np.ndarray:
    """Map each row to the scale of its link."""
    return np.array(
        [
            link.apply(np.minimum(row, _MAX_PROBABILITY) if link is LOGIT else row)
            for link, row in zip(links, rows, strict=True)
        ]
    )


def _create_quantity_draws(function: QuantityFunction) -> EstimandDraws:
    if not callable(function.quantity):
        raise ValueError(
            "quantity must be a function of a generator, so that it can be seen under the prior "
            "too. For example: lambda Q: bc.transition_matrix(Q, 1)."
        )

    def compute_quantity(values: np.ndarray) -> xr.DataArray:
        output = function.apply(function.create_generators(values))
        if output.isnull().any():
            raise ValueError("quantity is NaN in some draws; select the entries that are defined.")
        return output

    output = compute_quantity(function.result.value_rows)
    draws = flatten_entries(output)
    prior = flatten_entries(compute_quantity(function.result.draw_prior_values(4000)))
    links = [
        IDENTITY if row.min() < 0 else LOGIT if row.max() <= 1 + 1e-9 else LOG
        for row in np.hstack([draws, prior])
    ]
    index = pd.Index([output.name or "quantity"])
    if dimensions := output.dims[:-2]:
        index = pd.MultiIndex.from_product(
            [output.get_index(name) for name in dimensions], names=dimensions
        )
    return EstimandDraws(
        draws=apply_links(links, draws),
        prior=apply_links(links, prior),
        links=links,
        kinds=np.full(len(draws), "quantity"),
        evaluate=lambda values: apply_links(links, flatten_entries(compute_quantity(values))),
        index=index.get_level_values(0) if index.nlevels == 1 else index,
        rows=np.arange(len(draws)),
        function=function,
    )
