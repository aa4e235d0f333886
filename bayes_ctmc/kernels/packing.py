"""Pack many arrays into two, so that data pass through PyTensor and C as run-time arguments.

A pack is an array of integers and one of doubles. The integers begin with the start and length
of each numbered field. A field may also be a region of a work array that the caller supplies.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .simd import WIDTH

type TermArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A term's `ints`, `floats` and work array."""
type DerivativeArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The entries' weights; then the gradient of their weighted log-likelihood and the expected time
in each state, which are added to unless they are empty."""


class Pack(NamedTuple):
    """Packed fields, and the length of the work array that they need."""

    ints: np.ndarray
    floats: np.ndarray
    work_size: int

    def get_field(self, array: np.ndarray, field: int) -> np.ndarray:
        """Return one field of `ints`, `floats` or a work array."""
        start, length = self.ints[2 * field : 2 * field + 2]
        return array[start : start + length]


class Parts(NamedTuple):
    """A field that is the concatenation of `arrays`, which is too large to be made twice."""

    arrays: list[np.ndarray]


def _list_parts(values: Any, dtype: type) -> list[np.ndarray]:
    arrays = values.arrays if isinstance(values, Parts) else [values]
    return [np.asarray(array, dtype).ravel() for array in arrays]


def pack_fields(
    ints: Mapping[int, Any], floats: Mapping[int, Any], work: Mapping[int, int]
) -> Pack:
    """Pack integer fields, floating-point fields and the lengths of work regions.

    Each work region starts at a multiple of WIDTH.
    """
    int_fields = {field: _list_parts(values, np.int64) for field, values in ints.items()}
    float_fields = {field: _list_parts(values, np.float64) for field, values in floats.items()}
    header = np.zeros((max(*ints, *floats, *work) + 1, 2), np.int64)
    for start, fields in ((header.size, int_fields), (0, float_fields)):
        for field, parts in fields.items():
            header[field] = start, sum(map(len, parts))
            start += header[field, 1]
    work_size = 0
    for field, length in work.items():
        header[field] = work_size, length
        work_size += length + -length % WIDTH
    packed_ints = np.concatenate([header.ravel(), *chain(*int_fields.values())])
    return Pack(
        packed_ints, np.concatenate([np.empty(0), *chain(*float_fields.values())]), work_size
    )


def _emit_slice(
    context: Any, builder: Any, array_type: Any, array: Any, start: Any, size: Any
) -> Any:
    source = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        limit = builder.add(source.nitems, size.type(1))
        cgutils.do_boundscheck(context, builder, builder.add(start, size), limit)
    view = context.make_array(array_type)(context, builder)
    data = builder.gep(source.data, [start])
    populate_array(view, data, [size], [source.itemsize], source.itemsize, meminfo=None)
    return view._getvalue()


@intrinsic
def get_slice(_: Any, array: Any, start: Any, length: Any) -> Any:
    """``array[start : start + length]``, which is slow to compile when written so."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_slice(context, builder, array, *values)

    return array(array, types.intp, types.intp), generate


@intrinsic
def get_field(_: Any, ints: Any, array: Any, field: Any) -> Any:
    """`Pack.get_field`, inside a kernel."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        header = context.make_array(ints)(context, builder, values[0]).data
        offset = builder.add(values[2], values[2])
        start, length = (
            builder.load(builder.gep(header, [builder.add(offset, offset.type(k))])) for k in (0, 1)
        )
        return _emit_slice(context, builder, array, values[1], start, length)

    return array(ints, array, types.intp), generate


@intrinsic
def view_array(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    """`numba.carray` for a pointer or an integer address, in code without reference counting."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        size = values[1].type(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
        populate_array(array, convert(values[0], array.data.type), [values[1]], [size], size, None)
        return array._getvalue()

    return array_type(address, types.intp, dtype), generate
