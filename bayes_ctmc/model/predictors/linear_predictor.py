"""The linear predictor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.links import Link


@dataclass(frozen=True)
class LinearPredictor:
    """``link.invert(design @ coefficients + group coefficients)``, with a column for each output.

    The coefficient table has a row for each design column, and then one for each group. Each entry
    is its `offsets` plus the parameter at `indices`, if that is not -1. Methods take parameter
    values along a last axis, as NumPy arrays or PyTensor tensors.
    """

    indices: np.ndarray
    offsets: np.ndarray
    link: Link

    def compute_coefficients(self, values: Any, rows: Any = slice(None)) -> Any:
        """Return these rows of the coefficient table."""
        indices = self.indices[rows]
        return values[..., np.maximum(indices, 0)] * (indices >= 0) + self.offsets[rows]

    def compute_linear(self, values: Any, design: Any, groups: np.ndarray | None = None) -> Any:
        """Return the outputs on the link scale, for each row of `design` and entry of `groups`."""
        column_count = design.shape[1] if isinstance(design, np.ndarray) else design.type.shape[1]
        linear = design @ self.compute_coefficients(values, slice(column_count))
        if groups is None:
            return linear
        return linear + self.compute_coefficients(values, column_count + groups)

    def predict(
        self, values: Any, design: Any, groups: np.ndarray | None = None, xp: Any = np
    ) -> Any:
        """Return the outputs on their natural scale."""
        return self.link.invert(self.compute_linear(values, design, groups), xp)

    def predict_baseline(self, values: Any, xp: Any = np) -> Any:
        """Return the outputs from the intercept alone."""
        return self.link.invert(self.compute_coefficients(values, 0), xp)
