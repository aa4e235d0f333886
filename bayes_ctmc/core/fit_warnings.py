"""Emission and collection of `FitWarning`, without changing the process's warning filters."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from .errors import FitWarning

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_collected: ContextVar[list[str] | None] = ContextVar("collected_fit_warnings", default=None)


def emit_fit_warning(message: str) -> None:
    """Warn at the caller's line, unless `collect_fit_warnings` is active in this thread."""
    if (messages := _collected.get()) is None:
        warnings.warn(message, FitWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
    else:
        messages.append(message)


@contextmanager
def collect_fit_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this thread's fit warnings, which are then not shown."""
    messages: list[str] = []
    with _collected.set(messages):
        yield messages
