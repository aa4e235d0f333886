"""The interface of an observation model."""

from typing import Any, Protocol

import numpy as np

from ..priors.scalar import ScalarPrior


class ObservationModel(Protocol):
    """Maps its parameters to the matrix that the likelihood takes.

    The matrix has a row of emission probabilities for each latent state, followed by rows of
    initial probabilities. Methods take parameters along a last axis, and `xp` is NumPy or
    `pytensor.tensor`. The module also has the numba form and its reverse pass.
    """

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the parameters."""

    @property
    def priors(self) -> tuple[ScalarPrior, ...]:
        """The priors of the parameters."""

    @property
    def initial_time(self) -> float | None:
        """The time or age at which the initial probabilities hold; None for each first visit."""

    @property
    def support(self) -> np.ndarray:
        """Which entries of the matrix can be positive."""

    @property
    def initial_rows(self) -> np.ndarray:
        """For each code at a first visit, its row of initial probabilities, or -1."""

    @property
    def is_misclassified(self) -> bool:
        """Whether a visit can show a state other than the true one."""

    def compute_matrix(self, log_odds: Any, xp: Any = np) -> Any:
        """Return the matrix."""
