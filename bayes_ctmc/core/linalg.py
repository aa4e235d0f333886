"""Linear algebra that NumPy lacks."""

import numpy as np


def compute_matrix_power(matrix: np.ndarray, power: float, floor: float = 1e-12) -> np.ndarray:
    """Return a power of a symmetric matrix, whose eigenvalues are first raised to `floor`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors * np.maximum(eigenvalues, floor) ** power) @ eigenvectors.T
