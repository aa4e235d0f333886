"""Core counts and BLAS thread limits."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the controller is created)
from threadpoolctl import ThreadpoolController

from .validation import validate_count

_LOCK = threading.Lock()
_CONTROLLER = ThreadpoolController()
_ACTIVE_LIMITS: list[Any] = []


def get_core_count(cores: int | None) -> int:
    """Return `cores` if given, or else the number of cores that this process may use."""
    if cores is not None:
        return validate_count(cores, "cores")
    return os.process_cpu_count() or 1


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread; on a busy machine, more make loops over small matrices much slower."""
    # The limit is process-wide, so it is restored last-in, first-out across threads.
    with _LOCK:
        _ACTIVE_LIMITS.append(_CONTROLLER.limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _ACTIVE_LIMITS.pop().restore_original_limits()
