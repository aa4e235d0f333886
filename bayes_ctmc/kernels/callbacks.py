"""Log densities as C callbacks with nutpie's signature, so that they nest without recompiling.

A callback is ``int f(dimension, position*, gradient*, log_density*, user_data*)``, and returns 0
on success. The `user_data` of our own callbacks is an address table: see `create_callback`.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import OPTIONS, add_source_hash, inlined_kernel, kernel
from .packing import Pack, get_slice, view_array
from .simd import allocate_aligned

ZERO_DENSITY = 4
"""nutpie's status for a position that the sampler must reject."""

# Indices in the address table. Each array's address is followed by its length.
INTS, FLOATS, WORK, INNER_FUNCTION, INNER_DATA, TABLE_SIZE = 0, 2, 4, 6, 7, 8

_DOUBLES = types.CPointer(types.double)
DENSITY_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
_RECORD_SIGNATURE = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)


class Callback(NamedTuple):
    """A compiled density with its data. It writes to `work`, so each thread needs its own."""

    function: Any
    user_data: np.ndarray
    work: np.ndarray
    references: Any
    """The objects to which `user_data` points, which must outlive the callback."""

    @property
    def addresses(self) -> tuple[int, int]:
        """The addresses of the function and of its data."""
        return self.function.address, self.user_data.ctypes.data


@cache
def _compile_callback(function: Callable[..., int], signature: Any) -> Any:
    return numba.cfunc(signature, _nrt=False, **OPTIONS)(add_source_hash(function))


def create_callback(
    function: Callable[..., int], pack: Pack, inner: Callback | None = None
) -> Callback:
    """Bind `function` to a pack, to a new work array and to the callback that it wraps."""
    work = allocate_aligned.py_func(pack.work_size)
    entries = [(array.ctypes.data, array.size) for array in (pack.ints, pack.floats, work)]
    table = np.array([*entries, inner.addresses if inner else (0, 0)], np.int64).ravel()
    return Callback(_compile_callback(function, DENSITY_SIGNATURE), table, work, (pack, inner))


@inlined_kernel
def view_table(user_data: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a callback's address table, and the `ints`, `floats` and `work` to which it points."""
    table = view_array(user_data, TABLE_SIZE, np.int64)
    return (
        table,
        view_array(table[INTS], table[INTS + 1], np.int64),
        view_array(table[FLOATS], table[FLOATS + 1], np.float64),
        view_array(table[WORK], table[WORK + 1], np.float64),
    )


def _copy_position(dimension: Any, _: Any, position: Any, out: Any, user_data: Any) -> int:
    for index in range(dimension):
        out[index] = position[index]
    return 0


def compile_recorder() -> Any:
    """Return the callback through which nutpie stores a draw, which copies the position."""
    return _compile_callback(_copy_position, _RECORD_SIGNATURE)


@intrinsic
def call_density(
    _: Any, function: Any, user_data: Any, position: Any, gradient: Any, log_density: Any
) -> Any:
    """Call the callback at address `function` with three arrays, and return its status."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        typed_values = zip(signature.args[2:], values[2:], strict=True)
        arrays = [context.make_array(kind)(context, builder, value) for kind, value in typed_values]
        data = builder.inttoptr(values[1], ir.IntType(8).as_pointer())
        arguments = [arrays[0].nitems, *(array.data for array in arrays), data]
        function_type = ir.FunctionType(ir.IntType(64), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), arguments)

    return types.int64(types.int64, types.int64, position, gradient, log_density), generate


@kernel
def evaluate_callback(
    function: int, user_data: int, dimension: int, positions: np.ndarray, out: np.ndarray
) -> None:
    """Write the log density, followed by its gradient, at each position of a flat array."""
    count = len(positions) // dimension
    if count * dimension != len(positions) or count * (dimension + 1) != len(out):
        raise ValueError("`positions` and `out` do not match the density's dimension.")
    for index in range(count):
        row = get_slice(out, index * (dimension + 1), dimension + 1)
        position = get_slice(positions, index * dimension, dimension)
        if call_density(function, user_data, position, get_slice(row, 1, dimension), row):
            for column in range(len(row)):
                row[column] = 0.0 if column else -math.inf
