"""The results that a run prints."""

import pandas as pd

from ..core.text import format_interval, format_number
from ..diagnostics.fit_checks.suite import format_failures
from ..report.ageing import LifeExpectancies
from ..report.comparison import FitComparison
from ..report.context import ReportContext
from ..report.contrasts import Contrasts

# The rates among 20 states fit within this limit.
_MAX_ROWS = 400


def format_table(table: pd.DataFrame) -> str:
    """Format a table with a line for each row, and with text aligned to the left."""
    flat = table.head(_MAX_ROWS).reset_index()
    columns = []
    for name, column in flat.items():
        values = column.map(format_number) if column.dtype.kind == "f" else column.map(str)
        cells = [str(name), *values.where(column.notna(), "")]
        width = max(map(len, cells))
        alignment = ">" if column.dtype.kind in "iuf" else "<"
        columns.append([f"{cell:{alignment}{width}}" for cell in cells])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if len(table) > _MAX_ROWS:
        lines.append(f"The CSV files have the other {len(table) - _MAX_ROWS:,} rows.")
    return "\n".join(lines)


def format_fit(context: ReportContext) -> str:
    """Format a fit's estimates and verdicts, its contrasts and its failed checks."""
    verdicts = context.verdicts
    intervals = [format_interval(*row) for row in verdicts[["median", "lower", "upper"]].values]
    table = verdicts[["kind"]].assign(**{"median (95% interval)": intervals})
    paragraphs = [format_table(table.assign(verdict=verdicts["verdict"]))]
    if len(verdicts) > 30:
        counts = verdicts["verdict"].value_counts().items()
        paragraphs.append(f"Verdicts: {'; '.join(f'{n} {verdict}' for verdict, n in counts)}.")
    if context.contrasts is not None:
        paragraphs.append(_format_contrasts(context.contrasts))
    if isinstance(expectancies := context.life_expectancies, LifeExpectancies):
        paragraphs.append(f"{expectancies.caption}\n{format_table(expectancies.format_table())}")
    elif expectancies is not None:
        paragraphs.append(expectancies)
    if failures := format_failures(context.checks):
        title = f"The model fails {len(failures)} of {len(context.checks)} checks of fit:"
        return "\n\n".join([*paragraphs, "\n- ".join([title, *failures])])
    return "\n\n".join([*paragraphs, "No check of fit fails."])


def format_comparison(comparison: FitComparison) -> str:
    """Format the contrasts of several fits, or else their ranking."""
    if comparison.contrasts is not None:
        return _format_contrasts(comparison.contrasts)
    finding = comparison.describe_ranking()
    columns = ["parameters", "elpd", "elpd_difference", "difference_se", "failed_checks"]
    return f"{format_table(comparison.table.filter(columns))}\n{finding.title} {finding.text}"


def format_decision(table: pd.DataFrame, threshold: float) -> str:
    """Format the incremental table."""
    columns = ["cost", "effect", "status", "icer", "net_benefit", "probability"]
    title = f"Strategies at a threshold of {threshold:,g}; see decision.html."
    return f"{title}\n{format_table(table[columns])}"


def _format_contrasts(contrasts: Contrasts) -> str:
    tables = (format_table(contrasts.format_quantity(name)) for name in contrasts.quantities)
    return "\n\n".join([contrasts.caption, *tables])
