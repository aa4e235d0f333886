"""The generators of a model with phases or a mixture; see core/dimensions.py."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import COMPONENT, FROM, INITIAL_WEIGHT, PERIOD, TO, USER_STATE, label_matrix
from ..core.links import LOG
from ..ctmc.magnus import convert_node_rates
from ..model.latent.expressions import Expressions
from ..model.model import Model


def compute_latent_matrices(
    model: Model,
    values: np.ndarray,
    design: np.ndarray,
    groups: np.ndarray | None,
    initial_phase: str | None,
    *,
    is_smooth: bool = False,
) -> np.ndarray:
    """Return, by row of `design` and component, a generator with the initial weights below it.

    If `is_smooth`, the rows are pairs of nodes, and the generators are for the halves of steps.
    """
    expressions = Expressions(model.components)
    nodes = [x.swapaxes(0, 1) for x in expressions.create_rates(design, groups, initial_phase)]
    log_rates, log_weights = expressions.graph.create_function(*nodes)(values)
    rates = convert_node_rates(log_rates, -3) if is_smooth else LOG.invert(log_rates)
    generators = expressions.phase_space.latent_space.create_generators(rates)
    return np.concatenate([generators, np.exp(log_weights)[..., None, :]], axis=-2)


def label_latent_generators(
    model: Model, matrices: np.ndarray, leading: Mapping[str, Any]
) -> xr.DataArray:
    """Label a result of `compute_latent_matrices`, whose `leading` dimensions precede those."""
    phase_space = model.extensions.create_phase_space(model.state_space)
    coords = {**leading, COMPONENT: model.extensions.mixture.component_labels}
    labels = phase_space.latent_space.states
    generators = label_matrix(matrices[..., :-1, :], labels, model.data.unit, coords)
    weights = xr.Variable([x for x in generators.dims if x != TO], matrices[..., -1, :])
    states = pd.Index(list(model.state_space.states), dtype=object, tupleize_cols=False)
    return generators.assign_coords(
        {
            USER_STATE: (FROM, states.to_numpy()[phase_space.state_indices]),
            INITIAL_WEIGHT: weights.isel({PERIOD: 0}, missing_dims="ignore"),
        }
    )
