"""The elements of a page. They hold plain text, which the template escapes."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..core.text import format_number

MAX_EXPANDED_ROWS = 40
MAX_ROWS = 3000
_MAX_LABEL_WIDTH = 36
_DPI = 125


@dataclass(frozen=True)
class Table:
    """A table of formatted cells. Numeric columns are right-aligned."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    is_numeric: list[bool]
    is_collapsed: bool

    @property
    def column_classes(self) -> list[str]:
        """Each column's CSS class. Only prose wraps, so a label or an interval stays whole."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        return [
            "number" if is_numeric else "prose" if width > _MAX_LABEL_WIDTH else "label"
            for is_numeric, width in zip(self.is_numeric, widths, strict=True)
        ]

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, caption: str, is_collapsed: bool = False) -> Table:
        """Format `frame`, with its index as the first columns."""
        if len(frame) > MAX_ROWS:
            caption += f" These are the first {MAX_ROWS:,} of {len(frame):,} rows."
        rows = [
            [*map(str, label if frame.index.nlevels > 1 else [label]), *map(format_cell, values)]
            for label, *values in frame.head(MAX_ROWS).itertuples(name=None)
        ]
        header = [str(name or "") for name in frame.index.names] + [str(name) for name in frame]
        is_numeric = [False] * frame.index.nlevels + [dtype.kind in "iuf" for dtype in frame.dtypes]
        return cls(caption, header, rows, is_numeric, is_collapsed or len(rows) > MAX_EXPANDED_ROWS)


@dataclass(frozen=True)
class Image:
    """A PNG image in base 64, and its width on the page in pixels."""

    caption: str
    png: str
    width: int

    @classmethod
    def from_figure(cls, figure: Figure, caption: str) -> Image:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
        png = base64.b64encode(buffer.getvalue()).decode()
        return cls(caption, png, round(figure.get_figwidth() * 96))


@dataclass(frozen=True)
class Link:
    """A link to another page, by its relative address."""

    text: str
    address: str


type Block = str | Table | Image | Link


@dataclass(frozen=True)
class Section:
    """A heading, and the paragraphs, tables and images beneath it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Finding:
    """An item of the page's summary. `severity` is "good", "info", "warning" or "bad"."""

    severity: str
    title: str
    text: str
    labels: Sequence[str] = ()


def format_cell(value: Any) -> str:
    """Format a value. A number has three significant digits, or more if it would round to 1.

    >>> [format_cell(value) for value in (0.012345, 12345.6, float("nan"), True, "1.23456")]
    ['0.0123', '12,346', '', 'yes', '1.23456']
    """
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float | np.floating):
        return str(value)
    if math.isnan(value):
        return ""
    return format_number(float(value))
