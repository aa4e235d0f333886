"""A numba pipeline that defers optimisation and code generation to the outermost kernel.

numba links each callee's LLVM module into its caller's, and then optimises the result and
generates machine code for it. So by default the innermost code is compiled once per call level.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):
    """An LLVM module for other modules to link. It has no machine code, so it cannot be cached."""

    @property
    def codegen(self) -> Any:
        # numba writes a function's environment to an address in its machine code.
        return SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnlyCompiler(Compiler):
    """The `pipeline_class` of a function that only other compiled functions call."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)
