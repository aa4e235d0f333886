"""How kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.types import unliteral

from .linking import LinkOnlyCompiler

OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract"}}

_PACKAGE = Path(__file__).parents[1]
# For each layer with kernels, the sources that those kernels can call.
_KERNEL_SOURCES = ("kernels/*.py",)
_MODEL_SOURCES = (*_KERNEL_SOURCES, "model/priors/*.py", "model/observation/*.py")
_SOURCES = {
    "kernels": _KERNEL_SOURCES,
    "model": _MODEL_SOURCES,
    "backends": (*_MODEL_SOURCES, "backends/numba_kernel.py"),
}


@cache
def compute_source_hash(layer: str) -> str:
    """Hash the sources on which a layer's compiled code depends.

    numba invalidates its cache only when a function's own file changes, and PyTensor never does.
    """
    paths = (path for pattern in _SOURCES[layer] for path in sorted(_PACKAGE.glob(pattern)))
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources + os.environ.get("NUMBA_BOUNDSCHECK", "").encode()).hexdigest()[
        :12
    ]


def add_source_hash(function: Callable[..., Any]) -> Callable[..., Any]:
    """Append the source hash to the name under which numba caches `function`."""
    function.__qualname__ += f"_{compute_source_hash(function.__module__.split('.')[1])}"
    return function


def allocating_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that may allocate arrays."""
    compiler = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS | options)
    return compiler(add_source_hash(function))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing, and so needs no reference counting."""
    return allocating_kernel(function, _nrt=False)


def inner_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a `kernel` that only other kernels call; calling it from Python would crash."""
    options |= {"cache": False, "no_cpython_wrapper": True, "pipeline_class": LinkOnlyCompiler}
    compiled = allocating_kernel(function, _nrt=False, **options)
    # By default, numba compiles another specialisation for each literal that a caller passes.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(tuple(map(unliteral, args)), kws)
    return compiled


def inlined_kernel(function: Callable[..., Any]) -> Any:
    """An `inner_kernel` that is called so often that passing its arrays would cost much."""
    return inner_kernel(function, forceinline=True)


def merged_kernel(function: Callable[..., Any]) -> Any:
    """An `inner_kernel` with one caller, which is compiled as part of it.

    Each call level recompiles all the code beneath it, so inlining shortens the compilation.
    """
    return inner_kernel(function, inline="always")
