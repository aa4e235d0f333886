"""log(1 + exp(x)) and its derivative, for a number and for a SIMD vector."""

import math
from typing import Any

from .jit import inlined_kernel, inner_kernel
from .simd import exp, log, maximum, minimum


@inner_kernel
def compute_softplus(x: float) -> tuple[float, float]:
    """Return log(1 + exp(x)) and its derivative."""
    small = math.exp(-abs(x))
    if x > 0:
        return x + math.log1p(small), 1 / (1 + small)
    return math.log1p(small), small / (1 + small)


@inlined_kernel
def compute_softplus_vector(x: Any) -> tuple[Any, Any]:
    """`compute_softplus` in each lane."""
    small = exp(maximum(minimum(x, 0.0 - x), -700.0))
    total = 1.0 + small
    inverse = 1.0 / total
    # The last term restores what rounding removed from `total`, as log1p would.
    softplus = maximum(x, 0.0) + (log(total) + (small - (total - 1.0)) * inverse)
    return softplus, maximum(minimum(x * 1e300, 1.0), small) * inverse
