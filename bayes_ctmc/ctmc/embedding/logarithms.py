"""From a transition matrix to one generator, and to another cycle length."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg

from ...core.threads import limit_blas_threads
from ...core.units import get_unit_ratio
from ...core.validation import validate_duration
from ..generators import Matrix, extract_rates, fill_generator_diagonal, get_state_labels
from ..quantities.probabilities import transition_matrix
from .branches import TOLERANCE, search_branches
from .nearest_generator import minimize_deviance
from .transition_matrices import (
    as_probabilities,
    compute_principal_logarithm,
    compute_reachability,
    find_negative_eigenvalues,
    is_singular,
    read_probabilities,
)


def two_state_generator(
    matrix: Any, interval: float | None = None, *, unit: str | None = None
) -> xr.DataArray:
    """The rates of a two-state chain, in closed form.

    With S = p01 + p10, the total rate is -log(1 - S) / interval, shared as p01 : p10. S = 0 gives
    zero rates, and S >= 1 is an error, since no finite rates give it.

    Examples
    --------
    >>> two_state_generator([[0.7, 0.3], [0.2, 0.8]]).values.round(4)
    array([[-0.4159,  0.4159],
           [ 0.2773, -0.2773]])
    """
    labeled, duration = read_probabilities(matrix, interval, unit)
    if labeled.shape[-1] != 2:
        raise ValueError(f"Expected two states; got {labeled.shape[-1]}. Use find_generators().")
    off_diagonal = extract_rates(labeled.values)
    total = off_diagonal.sum((-2, -1), keepdims=True)
    # 1 - S, from the column in which it cancels least.
    first, second = labeled.values[..., :1, :], labeled.values[..., 1:, :]
    complement = np.where(
        first[..., :1] < 0.5, (first - second)[..., :1], (second - first)[..., 1:]
    )
    if complement.min() <= 0:
        cause = "needs an infinite total rate" if complement.min() == 0 else "no rates can give"
        raise ValueError(
            f"The two probabilities of moving sum to {total.max():g}, which {cause}. "
            "The matrix is not embeddable: finite rates keep the sum below one."
        )
    decay = np.where(total < 0.5, -np.log1p(-np.minimum(total, 0.5)), -np.log(complement))
    rates = decay * off_diagonal / np.where(total > 0, total, 1.0)
    return labeled.copy(data=fill_generator_diagonal(rates / duration))


def _repair_diagonal(logarithm: np.ndarray) -> np.ndarray:
    return fill_generator_diagonal(extract_rates(logarithm))


def _repair_weighted(logarithm: np.ndarray) -> np.ndarray:
    rates = extract_rates(logarithm)
    exit_rates = rates.sum(1)
    scale = np.maximum(-np.diag(logarithm), 0.0) / np.where(exit_rates > 0, exit_rates, 1.0)
    return fill_generator_diagonal(rates * scale[:, None])


def _repair_nearest(logarithm: np.ndarray) -> np.ndarray:
    """Project each row: subtract the one number that makes it sum to zero after clipping."""
    n = len(logarithm)
    descending = -np.sort(-logarithm[~np.eye(n, dtype=bool)].reshape(n, n - 1))
    means = np.cumsum(np.c_[np.diag(logarithm), descending], axis=1) / np.arange(1, n + 1)
    return _repair_diagonal(logarithm - means.max(1, keepdims=True))


REPAIRS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "diagonal": _repair_diagonal,
    "weighted": _repair_weighted,
    "nearest": _repair_nearest,
}


def principal_generator(
    matrix: Any,
    interval: float | None = None,
    *,
    repair: str | None = None,
    unit: str | None = None,
) -> xr.DataArray:
    """The principal logarithm of a transition matrix, divided by `interval`.

    Parameters
    ----------
    matrix : array, DataFrame, DataArray or Panel
        Rows are origins. A Panel gives its observed proportions.
    interval : float, optional
        The time that the matrix spans: 1 by default, and a Panel's own.
    repair : {"diagonal", "weighted", "nearest"}, optional
        What to do with negative rates, which are otherwise an error. "diagonal" sets them to zero
        and resets the diagonal. "weighted" keeps the diagonal and shrinks the positive rates.
        "nearest" gives the nearest generator in Euclidean distance.

    Returns
    -------
    DataArray
        A valid generator. ``attrs["misfit"]`` is the largest error in reproducing a probability.

    Examples
    --------
    >>> P = [[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]]
    >>> principal_generator(P, repair="weighted").values[0].round(4)
    array([-0.2231,  0.2231,  0.    ])
    """
    if repair is not None and repair not in REPAIRS:
        raise ValueError(f"`repair` must be one of {list(REPAIRS)} or None; got {repair!r}.")
    labeled, duration = read_probabilities(matrix, interval, unit)
    result = np.empty(labeled.shape)
    for index in np.ndindex(labeled.shape[:-2]):
        logarithm = compute_principal_logarithm(labeled.values[index])
        if logarithm is None:
            raise ValueError(
                "The matrix has a zero or negative eigenvalue, so its principal logarithm is not "
                "real. check_embeddable() gives the reasons and the closest generator."
            )
        if repair is None and (
            message := format_negative_rates(logarithm / duration, labeled, duration)
        ):
            raise ValueError(
                f"{message} Choose a repair from {list(REPAIRS)}, or find_generators()."
            )
        repaired = REPAIRS[repair or "diagonal"](logarithm)
        # Rounding must not leave a rate where there is none, such as out of an absorbing state.
        is_significant = (repaired > 1e-13) | (repaired > 0.1 * labeled.values[index])
        is_significant &= compute_reachability(labeled.values[index])
        result[index] = fill_generator_diagonal(repaired * is_significant)
    misfit = float(abs(transition_matrix(result, 1.0).values - labeled.values).max())
    return labeled.copy(data=result / duration).assign_attrs(misfit=misfit)


def format_negative_rates(rates: np.ndarray, labeled: xr.DataArray, duration: float) -> str:
    """Describe the principal logarithm's negative rates; return an empty string if it has none."""
    rates = np.where(np.eye(len(rates), dtype=bool), 0.0, rates)
    count = (rates * duration < -TOLERANCE).sum()
    if not count:
        return ""
    states = get_state_labels(labeled)
    i, j = np.unravel_index(rates.argmin(), rates.shape)
    return (
        f"The principal logarithm has {count} negative rate(s); the worst is {rates[i, j]:.3g}, "
        f"from {states[i]!r} to {states[j]!r}."
    )


def fit_counts(
    counts: np.ndarray, is_free: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the generator of minimum deviance, and that deviance, over several starting points."""
    near_branches, _ = search_branches(matrix, tolerance=0.1)
    starts = [matrix, 5 * matrix, *near_branches[:6]]
    if (logarithm := compute_principal_logarithm(matrix)) is not None:
        starts.append(_repair_nearest(logarithm))
    fits = [minimize_deviance(counts, is_free, start) for start in starts]
    return min(fits, key=lambda fit: fit[1])


def fit_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the best generator for equally weighted rows, keeping unreachable rates at zero."""
    return fit_counts(1e4 * matrix, compute_reachability(matrix), matrix)[0]


def convert_cycle(
    matrix: Matrix, interval: float | str = 1.0, to: float | str | None = None
) -> xr.DataArray:
    """The transition matrix for another cycle length. It is always a valid matrix.

    The result is exact if the new cycle is a multiple of the old, if the principal power is valid,
    or if the matrix has a generator. Otherwise it comes, with a warning, from the generator that
    fits the matrix best (least Kullback-Leibler divergence, summed over rows).

    Parameters
    ----------
    interval, to : float or str
        The old and the new cycle length: two numbers in one unit, or two units such as "year".

    Returns
    -------
    DataArray
        ``attrs["misfit"]`` is the largest error in a probability over the old cycle.

    Examples
    --------
    >>> convert_cycle([[0.81, 0.19], [0, 1]], interval=12, to=6).values.round(4)
    array([[0.9, 0.1],
           [0. , 1. ]])
    """
    if to is None or isinstance(interval, str) != isinstance(to, str):
        raise ValueError(
            "Pass both cycle lengths, as numbers (interval=12, to=1) or as units "
            "(interval='year', to='month')."
        )
    if isinstance(interval, str) and isinstance(to, str):
        power = get_unit_ratio(to, interval)
    else:
        power = validate_duration(to, "to") / validate_duration(interval)
    labeled = as_probabilities(matrix)
    result = np.empty(labeled.shape)
    misfit = 0.0
    for index in np.ndindex(labeled.shape[:-2]):
        result[index], error = _compute_matrix_power(labeled.values[index], power)
        misfit = max(misfit, error)
    if misfit > 1e-6:
        warnings.warn(
            "No exact conversion was found. Over the old cycle, the converted chain is off by up "
            f"to {misfit:.2g} in a probability.",
            stacklevel=2,
        )
    result /= result.sum(-1, keepdims=True)
    return labeled.copy(data=result).assign_attrs(misfit=misfit)


@limit_blas_threads()
def _compute_matrix_power(matrix: np.ndarray, power: float) -> tuple[np.ndarray, float]:
    if abs(power - round(power)) <= 1e-12 * power and power < 1e12:
        return np.linalg.matrix_power(matrix, round(power)), 0.0
    # Above this determinant, the bounds on the branches leave only the principal one.
    if linalg.det(matrix) < np.exp(-np.pi) and len(search_branches(matrix)[0]) > 1:
        warnings.warn(
            "Several generators give this matrix, and they disagree at other cycle lengths. The "
            "one nearest the principal logarithm is used; find_generators() lists them.",
            stacklevel=4,
        )
    is_reachable = compute_reachability(matrix)
    if not is_singular(matrix) and not len(find_negative_eigenvalues(matrix)):
        root = linalg.fractional_matrix_power(matrix, power).real
        if root.min() >= -1e-14:
            return np.maximum(root, 0.0) * is_reachable, 0.0
    generators, _ = search_branches(matrix)
    generator = generators[0] if generators else fit_matrix(matrix)
    original, converted = transition_matrix(generator, [1.0, power]).values
    return converted, float(abs(original - matrix).max())
