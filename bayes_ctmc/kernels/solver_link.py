"""A late-bound call of forward_equation.py, so that other models never compile that kernel.

Compiled code reads the solver's address from a named global variable, which is valid in any
process and in cached code. It is zero until `forward_equation.link_solver` is called.
"""

from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_SYMBOL = "bayes_ctmc_solver_address"
SOLVER_ADDRESS = np.zeros(1, np.int64)
llvmlite.binding.add_symbol(_SYMBOL, SOLVER_ADDRESS.ctypes.data)

SOLVER_SIGNATURE = types.int64(*[types.int64] * 11)
"""The address and length of `ints`, `floats`, `work`, `rates` and `gradient`; then the pass."""


@intrinsic
def call_solver(_: Any, arrays: Any, is_second_pass: Any) -> Any:
    """Call the solver with a tuple of five arrays. Returns False if it is not linked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(64)
        variable = builder.module.globals.get(_SYMBOL)
        if variable is None:
            variable = ir.GlobalVariable(builder.module, integer, _SYMBOL)
        arguments = []
        for index, array_type in enumerate(arrays):
            value = builder.extract_value(values[0], index)
            array = context.make_array(array_type)(context, builder, value)
            arguments += [builder.ptrtoint(array.data, integer), array.nitems]
        arguments.append(values[1])
        address = builder.load(variable)
        is_linked = builder.icmp_signed("!=", address, integer(0))
        function_type = ir.FunctionType(integer, [integer] * len(arguments))
        with builder.if_then(is_linked):
            builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)
        return is_linked

    return types.boolean(arrays, types.int64), generate
