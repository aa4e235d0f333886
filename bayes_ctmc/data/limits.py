"""The largest inputs that the readers accept."""

from string.templatelib import Template

from ..core.errors import InputError

LIMITS = {
    "states": 200,
    "rows": 20_000_000,
    "columns": 20_000,
    "cells": 500_000_000,
    "bytes in a file": 4_000_000_000,
    "bytes in a workbook": 200_000_000,
    "bytes in a pipe": 200_000_000,
    "bytes after decompression": 1_000_000_000,
}


def check_limit(count: int, quantity: str, remedy: str | Template = "Reduce the data.") -> None:
    """Raise if `count` exceeds `LIMITS[quantity]`."""
    if count > LIMITS[quantity]:
        raise InputError(t"Found {count:,} {quantity}; the limit is {LIMITS[quantity]:,}. {remedy}")
