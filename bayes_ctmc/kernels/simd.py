"""Vectors of eight doubles, as a numba type.

The kernels' loops are too short and too irregular for the compiler to vectorise by itself. LLVM
maps these vectors to whatever registers the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .jit import allocating_kernel, inner_kernel, kernel

WIDTH = 8
HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether one register holds a whole vector."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_LANE = ir.IntType(32)


class _VectorType(types.Type):
    pass


_vector_type = _VectorType("SimdVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _define_operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM for vectors into one that kernels can call.

    A number among the arguments is first copied to every lane.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

        typers: list[Any] = [
            lambda _, a: (result(a), generate),
            lambda _, a, b: (result(a, b), generate),
            lambda _, a, b, c: (result(a, b, c), generate),
        ]
        return intrinsic(typers[emit.__code__.co_argcount - 2])

    return decorate


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _vector_type:
        return value
    number = context.cast(builder, value, numba_type, types.float64)
    first_lane = builder.insert_element(_VECTOR(ir.Undefined), number, _LANE(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_LANE, WIDTH)([0] * WIDTH))


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(WIDTH - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """``array[index : index + WIDTH]`` of a flat, contiguous array of doubles."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=8)

    return _vector_type(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """``array[index : index + WIDTH] = vector``, for a vector or a number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = _as_vector(context, builder, values[2], signature.args[2])
        builder.store(value, _emit_address(context, builder, signature, values), align=8)

    return types.none(array, index, vector), generate


@intrinsic
def add_at(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """``array[index : index + WIDTH] += vector``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_address(context, builder, signature, values)
        result = builder.fadd(builder.load(address, align=8), values[2], flags=["contract"])
        builder.store(result, address, align=8)

    return types.none(array, index, _vector_type), generate


@intrinsic
def load_strided(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """``array[index : index + WIDTH * stride : stride]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        result = _VECTOR(ir.Undefined)
        for lane in range(WIDTH):
            offset = builder.add(values[1], builder.mul(values[2], values[2].type(lane)))
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, offset, source.nitems)
            number = builder.load(builder.gep(source.data, [offset]))
            result = builder.insert_element(result, number, _LANE(lane))
        return result

    return _vector_type(array, types.intp, types.intp), generate


@_define_operation(_vector_type)
def splat(builder: Any, number: Any) -> Any:
    """A number in every lane."""
    return number


@_define_operation(_vector_type)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; `b` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_define_operation(_vector_type)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; `b` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_define_operation(types.float64)
def reduce_sum(builder: Any, vector: Any) -> Any:
    """The sum over lanes."""
    for step in (4, 2, 1):
        order = ir.VectorType(_LANE, WIDTH)([lane ^ step for lane in range(WIDTH)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, order))
    return builder.extract_element(vector, _LANE(0))


@_define_operation(types.float64)
def reduce_max(builder: Any, vector: Any) -> Any:
    """The maximum over lanes."""
    for step in (4, 2, 1):
        order = ir.VectorType(_LANE, WIDTH)([lane ^ step for lane in range(WIDTH)])
        other = builder.shuffle_vector(vector, vector, order)
        vector = builder.select(builder.fcmp_ordered(">", vector, other), vector, other)
    return builder.extract_element(vector, _LANE(0))


@_define_operation(_vector_type)
def compute_powers(builder: Any, base: Any) -> Any:
    """A number raised to 0, 1, ..., 7."""
    result = ones = _VECTOR([1.0] * WIDTH)
    for bit in (1, 2, 4):
        mask = ir.VectorType(ir.IntType(1), WIDTH)([bool(lane & bit) for lane in range(WIDTH)])
        result = builder.fmul(result, builder.select(mask, base, ones))
        base = builder.fmul(base, base)
    return result


def _register_operator(python_operator: Any, instruction: str) -> None:
    # Numba's typing and lowering tables are filled directly, since `overload` would compile a
    # function for each operator and pair of types.
    def typer(a: Any, b: Any) -> Any:
        return _vector_type if _vector_type in (a, b) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        a, b = (_as_vector(context, builder, *pair) for pair in pairs)
        return getattr(builder, instruction)(a, b, flags=["contract"])

    type_callable(python_operator)(lambda _: typer)
    for left, right in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(python_operator, left, right)(generate)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")

_LOG_2_HIGH = 0.693145751953125
_LOG_2_LOW = 1.428606820309417232e-06


def _make_constant(number: float) -> Any:
    return _VECTOR([number] * WIDTH)


def _emit_polynomial(builder: Any, coefficients: list[float], x: Any) -> Any:
    result = _make_constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        product = builder.fmul(result, x, flags=["contract"])
        result = builder.fadd(product, _make_constant(coefficient), flags=["contract"])
    return result


def _emit_exponential(builder: Any, x: Any, term_count: int) -> Any:
    # Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
    rounding_offset = _make_constant(1.5 * 2.0**52)
    rounded = builder.fadd(builder.fmul(x, _make_constant(1 / math.log(2))), rounding_offset)
    integer_part = builder.fsub(rounded, rounding_offset)
    for part in (_LOG_2_HIGH, _LOG_2_LOW):
        x = builder.fsub(x, builder.fmul(integer_part, _make_constant(part)))
    series = _emit_polynomial(builder, [1 / math.factorial(k) for k in range(term_count)], x)
    exponent = builder.shl(builder.bitcast(rounded, _BITS), _BITS([52] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(series, _BITS), exponent), _VECTOR)


@_define_operation(_vector_type)
def exp(builder: Any, x: Any) -> Any:
    """The exponential, for arguments within 700 of zero."""
    return _emit_exponential(builder, x, 14)


@_define_operation(_vector_type)
def estimate_exp(builder: Any, x: Any) -> Any:
    """`exp`, to a relative error of 0.1%."""
    return _emit_exponential(builder, x, 4)


@_define_operation(_vector_type)
def log(builder: Any, x: Any) -> Any:
    """The logarithm, for positive normal numbers."""
    bits = builder.bitcast(x, _BITS)
    sqrt_half_bits = builder.bitcast(_make_constant(math.sqrt(0.5)), _BITS)
    exponent = builder.ashr(builder.sub(bits, sqrt_half_bits), _BITS([52] * WIDTH))
    mantissa_bits = builder.sub(bits, builder.shl(exponent, _BITS([52] * WIDTH)))
    x = builder.bitcast(mantissa_bits, _VECTOR)
    ratio = builder.fdiv(builder.fsub(x, _make_constant(1.0)), builder.fadd(x, _make_constant(1.0)))
    series = _emit_polynomial(
        builder, [2 / (2 * k + 1) for k in range(11)], builder.fmul(ratio, ratio)
    )
    exponent_term = builder.fmul(builder.sitofp(exponent, _VECTOR), _make_constant(math.log(2)))
    return builder.fadd(exponent_term, builder.fmul(series, ratio))


@inner_kernel
def clear(array: Any, start: int, length: int) -> None:
    """Zero `length` entries, a multiple of WIDTH, from `start`."""
    for index in range(start, start + length, WIDTH):
        store(array, index, 0.0)


@kernel
def pad_length(length: int) -> int:
    """Round `length` up to a multiple of WIDTH."""
    return (length + WIDTH - 1) & -WIDTH


@allocating_kernel
def allocate_aligned(length: int) -> np.ndarray:
    """Allocate zeros aligned to a cache line; unaligned vectors are a third slower."""
    buffer = np.zeros(length + WIDTH)
    return buffer[-np.intp(buffer.ctypes.data) // 8 % WIDTH :][:length]
