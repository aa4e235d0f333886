"""Random seeds."""

import numpy as np

type Seed = int | np.random.Generator | None


def resolve_seed(random_seed: Seed) -> int:
    """Convert `random_seed` to an integer that can be stored with a result."""
    if isinstance(random_seed, int | np.integer) and 0 <= random_seed < 2**63:
        return int(random_seed)
    return int(np.random.default_rng(random_seed).integers(2**31))
