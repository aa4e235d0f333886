"""Every generator of a transition matrix, over the branches of its logarithm.

A real logarithm is the principal one plus integer multiples (windings) of 2 pi i on conjugate pairs
of eigenvalues. A generator's eigenvalue x + iy has |y| <= -x cot(pi / m), where m is the size of
its largest communicating class (Dmitriev and Dynkin). It also lies in the disc of radius L about
-L, for L = -log det P (Gershgorin). These two bounds limit the windings.
"""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg, optimize
from scipy.sparse import csgraph

from ...core.threads import limit_blas_threads
from ...core.validation import validate_duration
from ..generators import extract_rates, fill_generator_diagonal
from ..quantities.projection import compute_expm
from .transition_matrices import (
    compute_principal_logarithm,
    compute_reachability,
    get_single_matrix,
    has_equal_rows,
    is_singular,
    read_probabilities,
)

TOLERANCE = 1e-9
MAX_BRANCHES = 5_000
_MAX_SHAPE_SEARCHES = 40
_MAX_REFINED_RATES = 600
_SINGULAR_NOTE = (
    "The matrix is singular, or nearly so: some rates are infinite, or too fast to show over "
    "this interval. check_embeddable() gives the closest generator."
)
_REPEATED_NOTE = (
    "An eigenvalue is repeated, or nearly so. Its logarithms form a continuum, which may hold "
    "infinitely many generators; at most one for each branch is listed."
)


@dataclass(frozen=True, eq=False)
class Generators(Sequence[xr.DataArray]):
    """The generators that `find_generators` found, as a sequence.

    Attributes
    ----------
    complete : bool
        Whether it is proved that there are no others.
    note : str
        Why the list may not be complete; empty if it is.
    """

    matrices: tuple[xr.DataArray, ...]
    complete: bool
    note: str

    @classmethod
    def from_arrays(
        cls, arrays: list[np.ndarray], note: str, template: xr.DataArray, duration: float
    ) -> Generators:
        """Label the result of `search_branches` like `template`, as rates per unit of time."""
        return cls(tuple(template.copy(data=array / duration) for array in arrays), not note, note)

    def __getitem__(self, index: Any) -> Any:
        return self.matrices[index]

    def __len__(self) -> int:
        return len(self.matrices)

    def __repr__(self) -> str:
        head = f"{len(self)} valid generator(s). {self.note or 'There are no others.'}"
        return "\n\n".join(
            [head, *(str(generator.to_pandas().round(6)) for generator in self.matrices[:10])]
        )


def find_generators(
    matrix: Any,
    interval: float | None = None,
    *,
    unit: str | None = None,
    tolerance: float = TOLERANCE,
) -> Generators:
    """Every valid generator Q with exp(interval Q) equal to `matrix`.

    The branch nearest the principal logarithm comes first. The list is complete when eigenvalues
    are distinct and not zero. When it may not be, `complete` is False and there is a warning.

    Parameters
    ----------
    matrix : array, DataFrame, DataArray or Panel
        Rows are origins. A Panel gives its observed proportions.
    interval : float, optional
        The time that the matrix spans: 1 by default, and a Panel's own.
    tolerance : float
        The largest difference allowed in any probability. Raise it for a rounded matrix.

    Examples
    --------
    >>> (Q,) = find_generators([[0.6, 0.4], [0.2, 0.8]], interval=1)
    >>> Q.values.round(4)
    array([[-0.6109,  0.6109],
           [ 0.3054, -0.3054]])
    """
    labeled, duration = read_probabilities(matrix, interval, unit)
    tolerance = validate_duration(tolerance, "tolerance")
    generators, note = search_branches(get_single_matrix(labeled), tolerance)
    if note:
        warnings.warn(f"The list of generators may not be complete. {note}", stacklevel=2)
    return Generators.from_arrays(generators, note, labeled, duration)


@dataclass(frozen=True, eq=False)
class _RotationPlane:
    """An invariant plane: winding k adds 2 pi (k + offset) right J left to the logarithm."""

    right: np.ndarray
    left: np.ndarray
    windings: range
    offset: float = 0.0
    repeated: bool = False

    def compute_increment(self, stretch: float = 0.0, shear: float = 0.0) -> np.ndarray:
        """Return the change for one winding; its shape is free only for a repeated eigenvalue."""
        rotation = np.array([[shear, np.exp(stretch)], [-(1 + shear**2) / np.exp(stretch), -shear]])
        return 2 * np.pi * self.right @ rotation @ self.left


@limit_blas_threads()
def search_branches(
    matrix: np.ndarray, tolerance: float = TOLERANCE
) -> tuple[list[np.ndarray], str]:
    """Return the generators for an interval of one, and a note if the search is incomplete."""
    is_reachable = compute_reachability(matrix)
    if (np.diag(matrix) == 0).any() or has_equal_rows(matrix):
        return [], ""
    if is_singular(matrix):
        return [], _SINGULAR_NOTE
    max_class_size = int((is_reachable & is_reachable.T).sum(1).max())
    base, planes, note = _find_rotation_planes(matrix, max_class_size)
    # Roughly how much an error in a probability grows in the rates.
    condition_number = len(matrix) / max(linalg.svdvals(matrix)[-1], 1e-16)
    slack = min(tolerance * condition_number, 0.5)
    noise = 1e-14 * condition_number
    if noise > 0.5 and max_class_size > 1:
        note = _SINGULAR_NOTE
    if base is None:
        return [], note
    generators: list[np.ndarray] = []
    for count, candidate in enumerate(_enumerate_logarithms(base, planes, slack)):
        if count >= MAX_BRANCHES:
            return generators, f"The search stopped after {MAX_BRANCHES:,} branches."
        if candidate is None:
            continue
        rates = extract_rates(candidate) * is_reachable
        within_noise = abs(fill_generator_diagonal(rates) - candidate).max() <= noise
        for generator in _propose_generators(rates, matrix, min(noise, 1e-9), refine=within_noise):
            if abs(compute_expm(generator) - matrix).max() <= tolerance:
                generators.append(generator)
                break
        else:
            note = note or (_SINGULAR_NOTE if within_noise else "")
    return sorted(generators, key=lambda generator: np.linalg.norm(generator - base)), note


def _propose_generators(
    rates: np.ndarray, matrix: np.ndarray, noise: float, *, refine: bool
) -> Iterator[np.ndarray]:
    """Yield generators, in order of preference, from a logarithm with negative rates clipped."""
    # Noise must not become a rate, which would add a transition to the chain.
    yield fill_generator_diagonal(rates * ((rates > noise) | (rates > 0.1 * matrix)))
    yield (generator := fill_generator_diagonal(rates))
    # Small eigenvalues make the logarithm noisy. Newton steps correct the clipping error.
    identity = np.eye(len(rates))
    for _ in range(6 if refine and 0 < np.count_nonzero(rates) <= _MAX_REFINED_RATES else 0):
        origins, destinations = np.nonzero(generator > 0)
        rows = identity[origins]
        directions = map(np.outer, rows, identity[destinations] - rows, strict=True)
        jacobian = [linalg.expm_frechet(generator, change)[1].ravel() for change in directions]
        error = (matrix - compute_expm(generator)).ravel()
        generator[origins, destinations] += linalg.lstsq(np.transpose(jacobian), error, 1e-9)[0]
        yield (generator := fill_generator_diagonal(extract_rates(generator)))


def _find_rotation_planes(
    matrix: np.ndarray, max_class_size: int
) -> tuple[np.ndarray | None, list[_RotationPlane], str]:
    """Return a real logarithm with negative eigenvalues reflected, its planes, and a note."""
    eigenvalues, left_vectors, right_vectors = linalg.eig(matrix, left=True)
    moduli = abs(eigenvalues)
    total_decay = -np.log(moduli).sum()
    is_close = abs(eigenvalues[:, None] - eigenvalues) <= 1e-7 * moduli + 1e-15 * (moduli > 1e-14)
    groups = csgraph.connected_components(is_close, directed=False)[1]
    flipped = matrix
    planes = []
    note = ""
    for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        eigenvalue = eigenvalues[members].mean()
        is_real = abs(eigenvalue.imag) <= 1e-7 * abs(eigenvalue) + 1e-15
        is_negative = is_real and eigenvalue.real < 0
        angle = np.pi * is_negative if is_real else np.angle(eigenvalue)
        windings = _bound_windings(-np.log(abs(eigenvalue)), angle, total_decay, max_class_size)
        if (not windings and angle >= 0) or (is_negative and len(members) % 2):
            return None, [], ""
        if angle < 0 or (windings == range(1) and not is_negative):
            continue
        overlap = left_vectors[:, members].conj().T @ right_vectors[:, members]
        if len(members) > 1 or abs(overlap[0, 0]) < 1e-7:
            note = _REPEATED_NOTE
        if not is_real and linalg.svdvals(overlap)[-1] >= 1e-7:
            duals = np.linalg.solve(overlap, left_vectors[:, members].conj().T)
            for v, w in zip(right_vectors[:, members].T, duals, strict=True):
                left = 2 * np.array([w.real, -w.imag])
                planes.append(_RotationPlane(np.c_[v.real, v.imag], left, windings))
        elif is_real and len(members) > 1:
            pairs = _pair_eigenvectors(matrix, eigenvalue.real, len(members))
            planes += [_RotationPlane(v, w, windings, is_negative / 2, True) for v, w in pairs]
            flipped = flipped - is_negative * 2 * eigenvalue.real * sum(v @ w for v, w in pairs)
    return compute_principal_logarithm(flipped), planes, note


def _bound_windings(decay: float, angle: float, total_decay: float, max_class_size: int) -> range:
    """Return the k for which -decay + i (angle + 2 pi k) can be a generator's eigenvalue."""
    decay = max(decay, 0.0)
    sector = decay / np.tan(np.pi / max(max_class_size, 2))
    disc = np.sqrt(max(decay * (2 * total_decay - decay), 0.0))
    # Rings lie exactly on the edge of the sector, and rounding may put them just outside.
    bound = min(sector, disc) + 0.1
    lowest = int(np.ceil((-bound - angle) / 2 / np.pi))
    return range(lowest, int((bound - angle) // (2 * np.pi)) + 1)


def _pair_eigenvectors(
    matrix: np.ndarray, eigenvalue: float, count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pair the right and left eigenvectors of a repeated real eigenvalue; empty if defective."""
    u, singular_values, vh = linalg.svd(matrix - eigenvalue * np.eye(len(matrix)))
    right, left = vh[-count:].T, u[:, -count:].T
    is_defective = singular_values[-count] > 1e-5 * abs(eigenvalue) + 1e-14
    if is_defective or linalg.svdvals(left @ right)[-1] < 1e-7:
        return []
    left = np.linalg.solve(left @ right, left)
    return [(right[:, k : k + 2], left[k : k + 2]) for k in range(0, count - 1, 2)]


def _enumerate_logarithms(
    base: np.ndarray, planes: list[_RotationPlane], slack: float
) -> Iterator[np.ndarray | None]:
    """Yield the logarithms whose rates are non-negative, and None for each rejected branch."""
    is_rate = ~np.eye(len(base), dtype=bool)
    fixed = [plane for plane in planes if not plane.repeated]
    if len(fixed) < len(planes):
        yield from _search_repeated_planes(base, planes, slack)
    if not any(plane.offset for plane in planes):
        steps = [(plane.compute_increment(), plane.windings) for plane in fixed]
        yield from _search_lattice(base, steps, is_rate, slack)


def _search_lattice(
    logarithm: np.ndarray, steps: list[tuple[np.ndarray, range]], is_rate: np.ndarray, slack: float
) -> Iterator[np.ndarray | None]:
    """Branch and bound: rates are linear in the windings, so linear programs bound each one."""
    if not steps:
        yield logarithm if logarithm[is_rate].min() >= -slack else None
        return
    step, windings = steps[0]
    if np.prod([float(len(choices)) for _, choices in steps]) > 200:
        jacobian = np.column_stack([-increment[is_rate] for increment, _ in steps])
        box = [(choices[0], choices[-1]) for _, choices in steps]
        low, high = (
            optimize.linprog(
                sign * np.eye(len(steps))[0], jacobian, logarithm[is_rate] + slack, bounds=box
            )
            for sign in (1, -1)
        )
        yield None
        if low.status == 2:
            return
        if low.success and high.success:
            windings = range(int(np.ceil(low.x[0] - 1e-3)), int(np.floor(high.x[0] + 1e-3)) + 1)
    for k in sorted(windings, key=abs):
        yield from _search_lattice(logarithm + k * step, steps[1:], is_rate, slack)


def _search_repeated_planes(
    base: np.ndarray, planes: list[_RotationPlane], slack: float
) -> Iterator[np.ndarray | None]:
    """Yield logarithms that wind a repeated eigenvalue, optimizing the rotation's shape."""
    is_rate = ~np.eye(len(base), dtype=bool)
    windings = [sorted(plane.windings, key=lambda k: abs(k + plane.offset)) for plane in planes]  # noqa: B023
    is_repeated = np.array([plane.repeated for plane in planes])

    def build_logarithm(shapes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        parts = zip(planes, counts, shapes.reshape(-1, 2) * is_repeated[:, None], strict=True)
        return base + sum(count * plane.compute_increment(*shape) for plane, count, shape in parts)

    def get_deficits(shapes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.minimum(build_logarithm(shapes, counts)[is_rate], 0.0)

    combinations = itertools.islice(itertools.product(*windings), 25 * _MAX_SHAPE_SEARCHES)
    for attempt, combination in enumerate(combinations):
        counts = np.add(combination, [plane.offset for plane in planes])
        if not counts[is_repeated].any():
            continue
        shapes = np.zeros(2 * len(planes))
        if get_deficits(shapes, counts).min() < -slack and attempt < _MAX_SHAPE_SEARCHES:
            settings = {"bounds": (-20, 20), "max_nfev": 60, "gtol": 1e-14}
            shapes = optimize.least_squares(get_deficits, shapes, args=(counts,), **settings).x
        is_valid = get_deficits(shapes, counts).min() >= -slack
        yield build_logarithm(shapes, counts) if is_valid else None
