"""The discrete-time Dirichlet model, as a baseline."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ..core.dimensions import TIME, label_matrix
from ..core.seeds import Seed
from ..core.validation import validate_count
from ..model.model import Model

# The draws are independent. They are arranged in chains to match the shape of a posterior.
_CHAINS = 4


def fit_discrete(
    model: Model,
    *,
    steps: int | Sequence[int] = 1,
    prior: float = 1.0,
    draws: int = 1000,
    random_seed: Seed = None,
) -> xr.DataArray:
    """Draws of the transition matrix under the discrete-time Dirichlet model, as a baseline.

    Each row is Dirichlet, with `prior` added to the count of every move that the model can make
    in one interval. The data must be snapshots at a single interval. Withdrawn ratings
    are left out.

    Parameters
    ----------
    steps : int or sequence of int
        The number of intervals. A sequence adds a `time` dimension, in the data's unit.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> model = bc.Model(bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year"))
    >>> bc.fit_discrete(model, random_seed=1).mean(("chain", "draw")).round(1).values
    array([[0.6, 0.4],
           [0.2, 0.8]])
    """
    model.reject_extensions("fit_discrete", "use bc.sample")
    model.data.reject_weights("fit_discrete", "use bc.sample")
    data, state_space = model.selected_data, model.state_space
    rng = np.random.default_rng(random_seed)
    interval = data.common_interval
    validate_count(draws, "draws")
    if (
        interval is None
        or model.components.observation.is_misclassified
        or len(model.likelihood.segments.groups) > 1
    ):
        raise ValueError(
            "The discrete-time model needs snapshots at one interval, with no covariates, change "
            "points, censoring or misclassification."
        )
    if not prior > 0 or np.asarray(steps).dtype.kind not in "iu" or np.min(steps) < 0:
        raise ValueError(
            f"prior must be positive, and steps whole numbers from 0; got {prior} and {steps}."
        )
    state_count = state_space.user_state_count
    concentrations = (
        prior * state_space.reachability[:state_count, :state_count] + data.counts().to_numpy()
    )
    matrices = np.stack([rng.dirichlet(row, (_CHAINS, draws)) for row in concentrations], axis=-2)
    powers = np.stack([np.linalg.matrix_power(matrices, k) for k in np.ravel(steps)], axis=2)
    coords = {"chain": range(_CHAINS), "draw": range(draws), TIME: interval * np.ravel(steps)}
    result = label_matrix(powers, state_space.user_states, data.unit, coords)
    return result if np.ndim(steps) else result.isel({TIME: 0}, drop=True)
