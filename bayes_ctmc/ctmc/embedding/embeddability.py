"""Whether a transition matrix, or a table of counts, can come from constant rates."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg, special

from ...core.seeds import Seed
from ...core.validation import validate_duration
from ..generators import fill_generator_diagonal, get_state_indices, get_state_labels
from ..quantities.projection import compute_expm
from .branches import TOLERANCE, Generators, search_branches
from .logarithms import fit_counts, fit_matrix, format_negative_rates
from .nearest_generator import compute_deviance, minimize_deviance
from .transition_matrices import (
    as_probabilities,
    as_proportions,
    compute_principal_logarithm,
    compute_reachability,
    find_negative_eigenvalues,
    get_single_matrix,
    has_equal_rows,
    is_singular,
    read_table,
)

_SIGNIFICANCE_LEVEL = 0.01
_MAX_REPLICATES = 499
_MAX_EXCEEDANCES = 10
_HEADLINES = {
    "embeddable": "Embeddable: constant rates give exactly this matrix.",
    "not embeddable": "Not embeddable: no constant rates give this matrix.",
    "undecided": "Undecided: no generator was found, but the search could not be complete.",
    "sampling noise": "No generator gives these proportions, but sampling noise explains the gap.",
    "misfit": "No generator gives these proportions, and the gap is more than sampling noise.",
}


@dataclass(frozen=True, eq=False)
class Embeddability:
    """The result of `check_embeddable`. Printing it gives the verdict and its reasons.

    Attributes
    ----------
    verdict : str
        "embeddable"; or else "not embeddable" or "undecided" for a matrix, and "sampling noise"
        or "misfit" for counts.
    reasons : tuple of str
        Why the matrix fails.
    generators : Generators
        Those that give the matrix exactly.
    closest : DataArray
        The first of those, or else the generator that fits best.
    misfit : float
        The largest error of `closest` in a probability.
    deviance, p_value : float or None
        For counts, the likelihood-ratio test of `closest` against an unrestricted matrix.
    notes : tuple of str
    """

    verdict: str
    reasons: tuple[str, ...]
    generators: Generators
    closest: xr.DataArray
    misfit: float
    deviance: float | None = None
    p_value: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def embeddable(self) -> bool:
        """Whether a generator gives the matrix, or the observed proportions, exactly."""
        return len(self.generators) > 0

    def __bool__(self) -> bool:
        return self.embeddable

    def __repr__(self) -> str:
        lines = [_HEADLINES[self.verdict], *(f"- {reason}" for reason in self.reasons)]
        if self.embeddable:
            lines.append(f"Generators found: {len(self.generators)}.")
        else:
            lines.append(f"The closest generator found is off by up to {self.misfit:.2g}.")
        if self.p_value is not None and not self.embeddable:
            lines.append(f"Its deviance is {self.deviance:.3g} (p = {self.p_value:.2g}).")
        return "\n".join([*lines, *self.notes])


def check_embeddable(
    table: Any,
    interval: float | None = None,
    *,
    absorbing: Any = (),
    unit: str | None = None,
    tolerance: float = TOLERANCE,
    random_seed: Seed = 0,
) -> Embeddability:
    """Say whether constant rates can give a transition matrix or a table of counts, and why not.

    For counts, a parametric bootstrap of the best generator's deviance tells sampling noise from
    misfit, at the 1% level.

    Parameters
    ----------
    table : array, DataFrame, DataArray or Panel
        Rows are origins. Whole numbers are counts, unless every row sums to one.
    interval : float, optional
        The time that the table spans: 1 by default, and a Panel's own.
    absorbing : list of states
        For counts, the states that cannot be left. An empty row alone does not show that.
    tolerance : float
        As in `find_generators`.

    Examples
    --------
    >>> check_embeddable([[0, 1], [1, 0]]).verdict
    'not embeddable'
    >>> check_embeddable([[4, 6], [6, 4]]).verdict, check_embeddable([[40, 60], [70, 30]]).verdict
    ('sampling noise', 'misfit')
    """
    labeled, duration = read_table(table, interval, unit)
    values = get_single_matrix(labeled)
    states = get_state_labels(labeled)
    is_free = _build_free_mask(values, states, absorbing)
    tolerance = validate_duration(tolerance, "tolerance")
    if not _is_count_table(values):
        return _check_exact_matrix(as_probabilities(labeled), duration, tolerance)
    sizes = values.sum(1)
    proportions = as_proportions(labeled)
    check = _check_exact_matrix(proportions, duration, tolerance)
    if unknown := [states[i] for i in np.flatnonzero((sizes == 0) & is_free[:, 0])]:
        note = (
            f"Nothing is known of the exits from {unknown}, whose rows are empty. The exact check "
            "takes them as zero; a fit leaves them free unless they are declared absorbing."
        )
        check = replace(check, notes=(*check.notes, note))
    if check:
        return replace(check, deviance=0.0, p_value=1.0)
    closest, statistic = fit_counts(values, is_free, proportions.values)
    rng = np.random.default_rng(random_seed)
    p_value = _compute_p_value(values, is_free, closest, statistic, rng)
    return replace(
        check,
        verdict="misfit" if p_value <= _SIGNIFICANCE_LEVEL else "sampling noise",
        closest=labeled.copy(data=closest / duration),
        misfit=float(abs(compute_expm(closest) - proportions.values)[sizes > 0].max()),
        deviance=statistic,
        p_value=p_value,
    )


def _check_exact_matrix(labeled: xr.DataArray, duration: float, tolerance: float) -> Embeddability:
    matrix = labeled.values
    generators, note = search_branches(matrix, tolerance)
    if generators:
        closest = generators[0]
        verdict = "embeddable"
        reasons = []
    else:
        closest = fit_matrix(matrix)
        reasons = _list_violations(matrix, get_state_labels(labeled))
        verdict = "not embeddable" if reasons or not note else "undecided"
        reasons.append(_explain_logarithm(labeled, duration, complete=not note))
    return Embeddability(
        verdict,
        tuple(reasons),
        Generators.from_arrays(generators, note, labeled, duration),
        labeled.copy(data=closest / duration),
        float(abs(compute_expm(closest) - matrix).max()),
        notes=(note,) if note and verdict != "not embeddable" else (),
    )


def _is_count_table(values: np.ndarray) -> bool:
    is_count = np.isfinite(values) & (values >= 0) & (values == np.round(values))
    return bool(is_count.all() and values.sum(1).max() > 1)


def _build_free_mask(values: np.ndarray, states: list[Hashable], absorbing: Any) -> np.ndarray:
    is_free = np.ones(values.shape, dtype=bool)
    for i in get_state_indices(states, absorbing):
        if np.delete(values[i], i).any():
            raise ValueError(
                f"{states[i]!r} is declared absorbing, but its row has transitions out."
            )
        is_free[i] = False
    return is_free


def _list_violations(matrix: np.ndarray, states: list[Hashable]) -> list[str]:
    """Describe each necessary condition for embeddability that `matrix` violates."""
    reasons = []
    diagonal = np.diag(matrix)
    determinant = linalg.det(matrix)
    if diagonal.min() == 0:
        reasons.append(
            f"The diagonal is zero for {states[diagonal.argmin()]!r}, but at any finite rate there "
            "is a positive probability of no transition."
        )
    is_violation = compute_reachability(matrix) & (matrix == 0)
    np.fill_diagonal(is_violation, False)
    if is_violation.any():
        i, j = np.argwhere(is_violation)[0]
        reasons.append(
            f"The probability from {states[i]!r} to {states[j]!r} is zero, but "
            "a path through other states joins them, and in continuous time any path can be "
            f"completed within the interval ({is_violation.sum()} such cell(s))."
        )
    if has_equal_rows(matrix):
        reasons.append("Two rows are equal, so the determinant is zero: rates would be infinite.")
    if is_singular(matrix):
        return reasons
    if determinant < 0:
        reasons.append(f"The determinant is {determinant:.3g}, but exp(tQ) has a positive one.")
    elif determinant > diagonal.prod() * (1 + 1e-6) + 1e-14:
        reasons.append(
            f"The determinant, {determinant:.3g}, exceeds the product of the diagonal, "
            f"{diagonal.prod():.3g}, which that of exp(tQ) never does."
        )
    return reasons


def _explain_logarithm(labeled: xr.DataArray, duration: float, *, complete: bool) -> str:
    if is_singular(labeled.values):
        return "An eigenvalue is zero to within rounding, so no logarithm can be taken."
    logarithm = compute_principal_logarithm(labeled.values)
    if logarithm is None:
        message = (
            f"The eigenvalue {find_negative_eigenvalues(labeled.values).min():.3g} is negative, so "
            "the principal logarithm is not real."
        )
    else:
        message = format_negative_rates(logarithm / duration, labeled, duration)
        message = message or "The principal logarithm misses the matrix by more than `tolerance`."
    return f"{message} No other branch is a generator." if complete else message


def _compute_p_value(
    counts: np.ndarray,
    is_free: np.ndarray,
    generator: np.ndarray,
    observed: float,
    rng: np.random.Generator,
) -> float:
    """A sequential bootstrap (Besag and Clifford) of the best generator's deviance.

    Rates of zero lie on a boundary, so the deviance has no chi-squared distribution.
    """
    sizes = counts.sum(1).astype(np.int64)
    # The minimum is at most the true generator's deviance, which is approximately chi-squared.
    bound = float(special.chdtrc((sizes > 0).sum() * (len(sizes) - 1), observed))
    if bound < 1e-6:
        return bound
    # Half of the true zeros are estimated as small rates. Simulating from those would leave too few
    # rates on the boundary, and make the p-value too small.
    is_significant = sizes[:, None] * generator > 2 * np.sqrt(np.maximum(counts - 1, 0))
    null_generator = fill_generator_diagonal(generator * (is_significant | (sizes == 0)[:, None]))
    fitted = compute_expm(null_generator)
    exceedance_count = 0
    for replicate_count in range(1, _MAX_REPLICATES + 1):
        replicate = rng.multinomial(sizes, fitted).astype(float)
        if compute_deviance(replicate, fitted) >= observed:
            threshold = observed * (1 - 1e-6) - 1e-6
            _, deviance = minimize_deviance(replicate, is_free, null_generator, threshold)
            exceedance_count += deviance > threshold
        if exceedance_count == _MAX_EXCEEDANCES:
            return exceedance_count / replicate_count
    return (exceedance_count + 1) / (_MAX_REPLICATES + 1)
