"""Which visit interval a further sample should have.

Each posterior draw plays the truth and simulates the new table. A mixture of normals, one for each
mode, then learns to tell the mode and the targets from the table. It is fitted on half of the
draws and scored on the other half, so it is never credited with more than it achieves.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import softmax

from ..core.dimensions import FROM, SAMPLE, TO
from ..core.seeds import Seed
from ..core.threads import limit_blas_threads
from ..core.validation import validate_count, validate_duration
from ..ctmc.generator_batch import parse_state_vector
from ..ctmc.quantities.probabilities import transition_matrix
from ..model.model import Model
from ..results.fit_result import Fit, FitResult
from ..results.prediction import Quantity, generator
from ..results.profiles import Profiles
from .identifiability.aliases import find_major_modes
from .identifiability.estimands import EstimandDraws

_MAX_FEATURES = 200


def rank_intervals(
    posterior: Fit,
    intervals: ArrayLike,
    *,
    sample_size: int,
    quantity: Quantity | None = None,
    at: Profiles = None,
    start_time: float | None = None,
    start: object = None,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Rank visit intervals by what a further sample, seen twice that far apart, would settle.

    Parameters
    ----------
    intervals : sequence of float
        The candidates, in the data's unit.
    sample_size : int
        The number of further pairs of visits.
    quantity : function, optional
        Of a generator: rank by how far it narrows. By default, rank by how well the modes are
        separated, and then by how far the rates and effects narrow.
    at : dict or DataFrame, optional
        The new subjects' covariates, as for `generator`. Several profiles share the sample evenly.
    start_time : float, optional
        As for `generator`.
    start : mapping or vector, optional
        Each state's share of first visits. By default, the shares among the data's intervals.

    Returns
    -------
    DataFrame
        Indexed by `interval`, best first. `right_mode` is the chance that the likeliest mode will
        be the true one, against `right_mode_now`. `sd_ratio` is the expected posterior standard
        deviation over today's, on the log or logit scale, as a root mean square over the entries.
        Each has its Monte Carlo error.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> bc.rank_intervals(posterior, [0.01, 1, 20], sample_size=500).index[0].item()
    1.0
    """
    durations = pd.unique(np.array([validate_duration(x) for x in np.ravel(intervals).tolist()]))
    if not len(durations):
        raise ValueError("Give at least one candidate in intervals.")
    validate_count(sample_size, "sample_size")
    result, rng = FitResult.from_posterior(posterior), np.random.default_rng(random_seed)
    result.model.reject_extensions("This function", "simulate each design and fit it")
    draws = EstimandDraws.from_result(result, quantity, at=at, start_time=start_time).draws
    if not len(draws := draws[np.ptp(draws, axis=1) > 1e-9]):
        raise ValueError("quantity is the same in every draw, so no sample can narrow it.")
    estimands = ((draws - draws.mean(1, keepdims=True)) / draws.std(1, keepdims=True)).T
    shares, labels = _get_start_shares(result.model, start), result.mode_labels
    generators = generator(result, at=at, start_time=start_time)
    rows = []
    with limit_blas_threads():
        for duration in durations:
            probabilities = _compute_cell_probabilities(result, generators, duration)
            weights = np.cumsum(np.r_[0, np.tile(shares, probabilities.shape[1] // len(shares))])
            row_sizes = np.diff(np.round(weights / weights[-1] * sample_size)).astype(np.int64)
            rows.append(
                _score_design(*_simulate_tables(probabilities, row_sizes, rng), estimands, labels)
            )
    table = pd.DataFrame(rows, pd.Index(durations, name="interval"))
    table.insert(2, "right_mode_now", np.bincount(labels).max() / len(labels))
    # Probabilities of the right mode that are within one point of the best count as ties.
    deficit = (table["right_mode"].max() - table["right_mode"]) // 0.01
    order = np.lexsort([table["sd_ratio"], deficit] if quantity is None else [table["sd_ratio"]])
    return table.iloc[order].assign(rank=range(1, len(table) + 1))


def _get_start_shares(model: Model, start: object) -> np.ndarray:
    state_space, constraints = model.state_space, model.likelihood.constraints
    if start is None:
        shares = (
            constraints.weights
            / constraints.origins.sum(1)
            @ constraints.origins
            * state_space.is_transient
        )
        return shares[: state_space.user_state_count]
    shares = parse_state_vector(list(state_space.user_states), start, "start")
    if not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise ValueError(f"start needs shares that are not negative or all zero, not {start!r}.")
    return shares


def _compute_cell_probabilities(
    result: FitResult, generators: xr.DataArray, duration: float
) -> np.ndarray:
    """Return each observed second state's probability, by draw and by profile and first state."""
    matrices = transition_matrix(generators, duration).transpose(*SAMPLE, ..., FROM, TO).values
    state_count = matrices.shape[-1]
    emissions = result.model.components.compute_observation_matrix(result.value_rows)[
        ..., :state_count, :state_count
    ]
    probabilities = matrices.reshape(len(result.value_rows), -1, state_count) @ emissions
    return probabilities / probabilities.sum(-1, keepdims=True)


def _simulate_tables(
    probabilities: np.ndarray, row_sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal components of each draw's expected and simulated Anscombe table."""
    tables = probabilities * row_sizes[:, None], rng.multinomial(row_sizes, probabilities)
    expected, simulated = (np.sqrt(counts + 3 / 8).reshape(len(counts), -1) for counts in tables)
    components = np.linalg.eigh(np.cov(expected.T))[1][:, -_MAX_FEATURES:]
    return expected @ components, simulated @ components


def _score_design(
    expected: np.ndarray, simulated: np.ndarray, estimands: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """Cross-validate, in two folds, the prediction of the mode and the estimands from a table."""
    noise = np.cov((simulated - expected).T) + 1e-3 * np.eye(simulated.shape[1])
    # Each mode is split separately, so both folds hold it whatever the order of the draws.
    by_mode = pd.Series(labels).groupby(labels)
    is_first_half = (by_mode.cumcount() < by_mode.transform("size") // 2).to_numpy()
    is_right, squared_errors = np.empty((2, len(labels)))
    for is_training in (is_first_half, ~is_first_half):
        modes = np.array(
            [mode for mode in find_major_modes(labels) if (labels[is_training] == mode).sum() > 2]
        )
        predictions = [
            _predict_from_mode(
                expected[rows],
                estimands[rows],
                noise,
                simulated[~is_training] - simulated[rows].mean(0),
            )
            for rows in (is_training & (labels == mode) for mode in modes)
        ]
        log_weights, means = map(np.array, zip(*predictions, strict=True))
        posterior_means = (softmax(log_weights, axis=0)[..., None] * means).sum(0)
        is_right[~is_training] = modes[log_weights.argmax(0)] == labels[~is_training]
        squared_errors[~is_training] = ((posterior_means - estimands[~is_training]) ** 2).mean(1)
    # The ratio's error allows for the current variance being estimated from the same draws.
    ratio = np.sqrt(squared_errors.mean())
    ratio_sd = (squared_errors - ratio**2 * (estimands**2).mean(1)).std() / (2 * ratio)
    return {
        "right_mode": is_right.mean(),
        "right_mode_mcse": is_right.std() / np.sqrt(len(labels)),
        "sd_ratio": min(ratio, 1.0),
        "sd_ratio_mcse": ratio_sd / np.sqrt(len(labels)),
    }


def _predict_from_mode(
    expected: np.ndarray, estimands: np.ndarray, noise: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return one mode's log weight and the estimands' means, given each new table's residual."""
    signal = expected - expected.mean(0)
    covariance = signal.T @ signal / len(signal) + noise
    solved = np.linalg.solve(covariance, residuals.T).T
    log_weight = (
        np.log(len(signal)) - (np.linalg.slogdet(covariance)[1] + (solved * residuals).sum(1)) / 2
    )
    return log_weight, estimands.mean(0) + solved @ (signal.T @ estimands) / len(signal)
