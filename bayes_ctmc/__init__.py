"""Bayesian continuous-time Markov models for panel data.

The public names are listed in ``__init__.pyi`` and imported on first use, so that a program
pays only for the libraries it needs.
"""

import gc
from typing import Any

import lazy_loader

__version__ = "0.2.0"
_import_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """Import a public name. The garbage collector would add a tenth to that, so it is paused."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return _import_attribute(name)
    finally:
        if was_enabled:
            gc.enable()
