"""The `bayes-ctmc` command. Numerical libraries load only when a command runs, so help is fast."""

from .commands import app, main

__all__ = ["app", "main"]
