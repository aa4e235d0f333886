"""The quadratic approximation of a likelihood surface, with group effects integrated out."""

import numpy as np
from scipy import linalg

from ...core.linalg import compute_matrix_power
from .likelihood_surface import LikelihoodSurface
from .optimization import compute_block_information, multiply_information

# Below this standard error of a coordinate, the quadratic approximation closes both sides.
DECISIVE_STANDARD_ERROR = 0.25
_MIN_INFORMATION = 1e-4
# This share of the diagonal is discounted: an inexact maximum gives a ridge as much curvature.
_RELATIVE_ERROR = 1e-4


class Curvature:
    """The information about the parameters at a position, and its inverse.

    Large data contribute one likelihood term, except for the parameters that it leaves in doubt.
    """

    def __init__(self, surface: LikelihoodSurface, position: np.ndarray) -> None:
        count = surface.parameter_count
        subsample = surface.subsample()
        directions = np.eye(count, len(position))
        products = multiply_information(subsample, position, directions)
        information = products[:, :count]
        self.group_responses = products[:, count:]
        """The decrease in the best-fitting group effects for a unit increase in each parameter."""
        if surface.blocks.size:
            inverses = np.linalg.pinv(compute_block_information(surface, position), hermitian=True)
            responses = np.einsum("gij,pgj->pgi", inverses, products[:, surface.blocks])
            self.group_responses = responses.reshape(count, -1)
            information = information - self.group_responses @ products[:, count:].T
        if subsample is not surface:
            variances = subsample.weight * np.diag(_invert_information(information))
            if len(rows := np.flatnonzero(variances > DECISIVE_STANDARD_ERROR**2)):
                information[rows] = multiply_information(surface, position, directions[rows])
                information[:, rows] = information[rows].T
        self.information = information
        self.covariance = _invert_information(information)
        self.standard_errors = np.sqrt(np.diag(self.covariance))

    def compute_tangents(self, rows: np.ndarray) -> np.ndarray:
        """Return the change in every coordinate along the profile of each of `rows`."""
        tangents = self.covariance[rows] / self.standard_errors[rows, None] ** 2
        return np.hstack([tangents, -tangents @ self.group_responses])

    def predict_gains(self, gradients: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the gain of a Newton step from each gradient, with the matching row held."""
        gradients = gradients.copy()
        held = (np.arange(len(rows)), rows)
        gradients[held] = 0
        steps = gradients @ self.covariance
        return ((steps * gradients).sum(1) - (steps[held] / self.standard_errors[rows]) ** 2) / 2


def _invert_information(information: np.ndarray) -> np.ndarray:
    """Return the covariance, which is large wherever the curvature is negligible or negative."""
    matrix = (information + information.T) / 2
    matrix[np.diag_indices_from(matrix)] -= _RELATIVE_ERROR * abs(np.diag(matrix))
    factor, error_code = linalg.lapack.dpotrf(matrix)
    if error_code:
        return compute_matrix_power(matrix, -1, _MIN_INFORMATION)
    upper = linalg.lapack.dpotri(factor)[0]
    return upper + np.triu(upper, 1).T
