"""Covariate profiles, whose values are matched to the data's levels by spelling."""

from typing import Any

import pandas as pd

from ...data.labels import find_label_index
from .document import Node


def parse_profile(node: Node, covariates: pd.DataFrame) -> dict[str, Any]:
    """Convert a table's values to the types that they have in `covariates`."""
    profile = {}
    for name, entry in node.table.items():
        levels = covariates[name].drop_duplicates().tolist() if name in covariates else []
        index = find_label_index(entry.value, levels)
        profile[name] = levels[index] if index >= 0 else entry.value
    return profile
