"""The likelihood kernel as PyTensor Ops."""

import warnings
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import pytensor.tensor as pt
from numba import types
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    numba_funcify,
    numba_njit,
    register_funcify_default_op_cache_key,
)
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from ...data.panel import Panel
from ...kernels.forward_equation import link_solver
from ...kernels.jit import OPTIONS, add_source_hash
from ...kernels.likelihood import compute_log_likelihood_from_rates
from ...kernels.packing import view_array
from ...kernels.simd import WIDTH, allocate_aligned
from ..likelihood.panel_likelihood import PanelLikelihood

_SYMBOL = "bayes_ctmc_evaluate_term"
# PyTensor keys its cache on this number. The kernel is linked by name, so only this file counts.
_WRAPPER_VERSION = zlib.crc32(Path(__file__).read_bytes())
_CONNECTIONS = (True, True, False, False, False)


@dataclass(frozen=True, eq=False)
class ObservedPanel:
    """The data of an observed PyMC variable, with their likelihood as one term."""

    name: str
    data: Panel
    likelihood: PanelLikelihood
    source: Any = None
    """The `Model` whose `to_pymc` created the variable, if one did."""
    values: Any = None
    """The parameter values of `source`, as a tensor."""


def allocate_workspace(panel: ObservedPanel, *, gradient: bool) -> np.ndarray:
    """Return a `LogLikelihood` workspace for one thread.

    Its first entry says whether to compute the gradients, and the kernel's work starts at WIDTH.
    """
    workspace = allocate_aligned.py_func(WIDTH + panel.likelihood.terms[0].pack.work_size)
    workspace[0] = gradient
    return workspace


class LogLikelihood(Op):
    """From rates, an observation matrix and a packed term: the log-likelihood and its gradients.

    The data are inputs, so the compiled code serves any data and is cached on disk. The last
    input is a workspace. The graph's own is empty, since threads may share it, and each call then
    allocates one.
    """

    __props__ = ("is_smooth",)

    def __init__(self, is_smooth: bool = False) -> None:
        self.is_smooth = is_smooth

    def link_kernels(self) -> None:
        """Load the solver of the forward equation into this process, if the term needs it."""
        if self.is_smooth:
            link_solver()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar(), pt.dmatrix(), pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        self.link_kernels()
        rates, matrix, ints, floats = (np.array(array, order="C") for array in inputs[:4])
        results = compute_log_likelihood_from_rates(ints, floats, rates, matrix, True, np.empty(0))
        for output, result in zip(outputs, results, strict=False):
            output[0] = np.asarray(result)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(), shapes[0], shapes[1]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[is_connected] * 3 for is_connected in _CONNECTIONS]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            gradients = [cotangents[0] * gradient for gradient in outputs[1:]]
        else:
            gradients = [grad_not_implemented(self, k, inputs[k], "no Hessian") for k in (0, 1)]
        return [*gradients, *(disconnected_type() for _ in inputs[2:])]


def _evaluate_term(
    inputs: Any,
    outputs: Any,
    ints_pointer: Any,
    floats_pointer: Any,
    workspace_pointer: Any,
    sizes: Any,
) -> int:
    """The kernel as a C function. `inputs` and `outputs` each hold rates and then the matrix."""
    ints = view_array(ints_pointer, sizes[0], np.int64)
    floats = view_array(floats_pointer, sizes[1], np.float64)
    rate_count = sizes[2] * sizes[3]
    flat = view_array(inputs, rate_count + sizes[4] * sizes[5], np.float64)
    out = view_array(outputs, len(flat) + 1, np.float64)
    rates = flat[:rate_count].reshape(sizes[2], sizes[3])
    matrix = flat[rate_count:].reshape(sizes[4], sizes[5])
    workspace = view_array(workspace_pointer, sizes[6], np.float64)
    needs_gradient = len(workspace) == 0 or workspace[0] != 0
    try:
        results = compute_log_likelihood_from_rates(
            ints, floats, rates, matrix, needs_gradient, workspace[WIDTH:]
        )
    except Exception:
        return 1
    out[-1], rate_gradient, matrix_gradient, _ = results
    for k in range(len(flat)):
        out[k] = rate_gradient.flat[k] if k < rate_count else matrix_gradient.flat[k - rate_count]
    return 0


@cache
def _link_term_function() -> tuple[Any, Any]:
    """Return a symbol for `_evaluate_term`, and the compiled function that it refers to.

    A graph that called the kernel directly would compile all of it again, in about ten seconds.
    """
    signature = types.int64(*[types.voidptr] * 5, types.CPointer(types.int64))
    compiled = numba.cfunc(signature, **OPTIONS)(add_source_hash(_evaluate_term))
    llvmlite.binding.add_symbol(_SYMBOL, compiled.address)
    return types.ExternalFunction(_SYMBOL, signature), compiled


@register_funcify_default_op_cache_key(LogLikelihood)
def _compile_log_likelihood(op: LogLikelihood, node: Apply, **_: Any) -> tuple[Any, int]:
    evaluate_term, _compiled = _link_term_function()
    op.link_kernels()

    @numba_njit
    def compute_log_likelihood(
        rates: Any, matrix: Any, ints: Any, floats: Any, workspace: Any
    ) -> Any:
        inputs, out = np.empty(rates.size + matrix.size), np.empty(rates.size + matrix.size + 1)
        for k, rate in enumerate(rates.flat):
            inputs[k] = rate
        for k, probability in enumerate(matrix.flat):
            inputs[rates.size + k] = probability
        sizes = np.array((ints.size, floats.size, *rates.shape, *matrix.shape, workspace.size))
        if evaluate_term(
            inputs.ctypes, out.ctypes, ints.ctypes, floats.ctypes, workspace.ctypes, sizes.ctypes
        ):
            raise ValueError("The rates must have a row for each covariate pattern in the data.")
        gradients = (
            out[: rates.size].reshape(rates.shape),
            out[rates.size : -1].reshape(matrix.shape),
        )
        return np.array(out[-1]), *gradients

    return compute_log_likelihood, _WRAPPER_VERSION


class _ObservationOp(Op):
    """An Op with one output for each observation. It runs after sampling, so Python suffices."""

    __props__ = ("panel",)
    dtype: str

    def __init__(self, panel: ObservedPanel) -> None:
        self.panel = panel
        self.size = int(panel.likelihood.constraints.counts.sum())

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.tensor(dtype=self.dtype, shape=(self.size,))])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(self.size,)]


@numba_funcify.register(_ObservationOp)
def _compile_in_object_mode(op: _ObservationOp, node: Apply, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node, **options)


class PointwiseLogLikelihood(_ObservationOp):
    """Each observation's log-likelihood. Its sum is rewritten to `LogLikelihood`."""

    dtype = "float64"

    def create_total(self) -> LogLikelihood:
        """Return the Op for the sum."""
        return LogLikelihood(self.panel.likelihood.segments.pieces is not None)

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        likelihood = self.panel.likelihood
        by_interval = likelihood.compute_by_interval(inputs[0], inputs[1], include_initial=True)
        by_interval *= likelihood.constraints.weights / likelihood.constraints.counts
        outputs[0][0] = np.repeat(by_interval, likelihood.constraints.counts)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[is_connected] for is_connected in _CONNECTIONS]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        (weights,) = cotangents
        _, *gradients = self.create_total()(*inputs)
        check = CheckAndRaise(
            ValueError, "This likelihood's observations cannot be weighted unequally."
        )
        weight = check(weights[0], pt.eq(weights, weights[0]).all())
        return [
            *(weight * gradient for gradient in gradients),
            *(disconnected_type() for _ in inputs[2:]),
        ]


@register_canonicalize
@node_rewriter([Sum])
def _rewrite_pointwise_sum(_: Any, node: Apply) -> list[Any] | None:
    source = node.inputs[0].owner
    if source is None or not isinstance(source.op, PointwiseLogLikelihood) or node.outputs[0].ndim:
        return None
    return [source.op.create_total()(*source.inputs)[0]]


class SimulateCodes(_ObservationOp):
    """A simulated code for each observation, from rates, an observation matrix and a seed."""

    dtype = "int64"

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        rates, matrix, seed = inputs
        codes = self.panel.likelihood.simulate_codes(
            rates, matrix, np.random.default_rng(int(seed))
        )
        outputs[0][0] = codes.astype(np.int64)
