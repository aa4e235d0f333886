"""Normalisation of names, and formatting of values for messages."""

import math
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

# Every float64 is recovered from this many significant digits.
_MAX_DIGITS = 17
_MAX_POSITIONAL = 1e9


def normalize_name(name: Any) -> str:
    """Normalize the case, whitespace, underscores and Unicode form of `name`."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


def format_count(count: int, noun: str) -> str:
    """Format `count` with its noun: "1 row", "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_values(values: Any, most: int = 8) -> str:
    """Format the first values of a sequence, and count the rest."""
    formatted = [repr(value)[:60] for value in pd.Series(values[:most], dtype=object).tolist()]
    return ", ".join(formatted) + (
        f" and {len(values) - most:,} more" if len(values) > most else ""
    )


def format_number(value: float, *, null: float = 1.0, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, or to more if it would round onto `null`.

    A nonzero value never rounds to zero, so the default `null` serves ratios and differences.

    >>> [format_number(value) for value in (0.5, 1.0004, 0.99996, -0.00012, 12345.6)]
    ['0.500', '1.0004', '0.99996', '-0.000120', '12,346']
    """
    for precision in range(digits, _MAX_DIGITS):
        text = _format_significant(value, precision)
        if not math.isfinite(value) or np.sign(_parse_number(text) - null) == np.sign(value - null):
            return text
    return _format_significant(value, _MAX_DIGITS)


def format_bounds(
    estimate: float, lower: float, upper: float, *, null: float = 1.0, digits: int = 3
) -> list[str]:
    """Format an estimate and its bounds as `format_number` does, as three cells of a table.

    Digits are added until bounds that differ by over one part in 1e9 are printed differently.
    """
    is_degenerate = not math.isfinite(upper - lower) or math.isclose(lower, upper)
    for precision in range(digits, _MAX_DIGITS):
        cells = [format_number(x, null=null, digits=precision) for x in (estimate, lower, upper)]
        if is_degenerate or cells[1] != cells[2]:
            break
    return cells


def format_interval(
    estimate: float, lower: float, upper: float, *, null: float = 1.0, digits: int = 3
) -> str:
    """Format an estimate with its interval. Rounding never moves a number onto or across `null`.

    If both bounds are NaN, the result is the estimate alone.

    >>> format_interval(1.2345, 1.0004, 1.52)
    '1.23 (1.0004 to 1.52)'
    """
    cells = format_bounds(estimate, lower, upper, null=null, digits=digits)
    if math.isnan(lower) and math.isnan(upper):
        return cells[0]
    return "{} ({} to {})".format(*cells)


def _format_significant(value: float, digits: int) -> str:
    """Keep trailing zeros, and every integer digit of a value under 1e9."""
    if value == 0:
        return "0"
    rounded = abs(float(f"{value:.{digits}g}"))
    if 10 ** (digits - 1) <= rounded < _MAX_POSITIONAL:
        return f"{value:,.0f}"
    return f"{value:#,.{digits}g}"


def _parse_number(text: str) -> float:
    return float(text.replace(",", ""))
