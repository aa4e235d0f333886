"""A PyTensor graph of a log density and its gradient, as a C callback that is cached on disk."""

import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
import pymc as pm
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from ..kernels.callbacks import DENSITY_SIGNATURE, ZERO_DENSITY, Callback
from ..kernels.jit import compute_source_hash
from ..kernels.packing import view_array
from ..model.pymc_form.ops import ObservedPanel, allocate_workspace

# `user_data` holds each shared variable's address, size and shape.
_SOURCE = """
def evaluate_graph(dimension, position, gradient, result, user_data):
    table = view_array(user_data, {table_size}, np.int64)
    try:
        theta = view_array(position, np.intp(dimension), np.float64)
        log_density, derivatives = function(theta, {arguments})
    except Exception:
        return 1
    result[0] = checksum = log_density.item()
    for index in range(len(derivatives)):
        gradient[index] = derivatives[index]
        checksum += derivatives[index]
    return 0 if abs(checksum) < np.inf else {zero_density}
"""


class CompiledGraph:
    """The compiled code, with a snapshot of the graph's shared variables."""

    def __init__(
        self, theta: Any, log_density: Any, gradient: Any, workspaces: Mapping[Any, ObservedPanel]
    ) -> None:
        """`workspaces` maps each shared variable that is a kernel's workspace to its panel."""
        function = pm.compile([theta], [log_density, gradient], mode="NUMBA")
        self._workspaces = workspaces
        self._arrays = {
            variable: np.array(variable.get_value(), order="C")
            for variable in function.get_shared()
        }
        self._function = _compile_wrapper(function.vm.jit_fn, list(self._arrays.values()))

    def create_callback(self, *, gradient: bool) -> Callback:
        """Return a callback with new workspaces. Without `gradient`, the kernel skips that."""
        arrays = [
            allocate_workspace(self._workspaces[variable], gradient=gradient)
            if variable in self._workspaces
            else array
            for variable, array in self._arrays.items()
        ]
        entries = [(array.ctypes.data, array.size, *array.shape) for array in arrays]
        return Callback(
            self._function, np.concatenate(entries, dtype=np.int64), np.empty(0), arrays
        )


def _compile_wrapper(function: Any, arrays: list[np.ndarray]) -> Any:
    """Return a C function that calls `function` with theta and arrays of these dtypes and ranks."""
    arguments, start = [], 0
    for array in arrays:
        shape = "".join(f"table[{start + 2 + axis}], " for axis in range(array.ndim))
        flat = f"view_array(table[{start}], table[{start + 1}], np.{array.dtype.type.__name__})"
        arguments.append(f"{flat}.reshape(({shape}))")
        start += 2 + array.ndim
    source = _SOURCE.format(
        table_size=start, arguments=", ".join(arguments), zero_density=ZERO_DENSITY
    )
    # PyTensor has no key for a graph with an Op that it cannot cache.
    key = CACHED_SRC_FUNCTIONS.get(function.py_func)
    if key is not None:
        key = hashlib.sha256(f"{key}{source}{compute_source_hash('kernels')}".encode()).hexdigest()
    namespace = {"__name__": __name__, "np": np, "function": function, "view_array": view_array}
    wrapper = compile_numba_function_src(source, "evaluate_graph", namespace, cache_key=key)
    with warnings.catch_warnings():
        # A graph with large constants runs without being cached.
        warnings.filterwarnings("ignore", "Cannot cache compiled function", numba.NumbaWarning)
        return numba.cfunc(DENSITY_SIGNATURE, cache=key is not None)(wrapper)
