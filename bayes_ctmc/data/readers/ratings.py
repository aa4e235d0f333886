"""Published credit rating matrices, and the rules for withdrawn ratings."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values, normalize_name
from ..labels import find_label_index, validate_labels
from ..panel import Panel
from ..rating_scales import (
    DEFAULT_WORDS,
    WITHDRAWN_WORDS,
    get_grade_rank,
)
from .counts import assign_times, create_count_panel, open_counts, read_matrix_cells
from .sources import Table

WITHDRAWAL_RULES = {
    "censor": "observation ends at the withdrawal",
    "stay": "the issuer keeps its last rating",
    "state": "withdrawn is a state of its own",
    "rescale": "each row is rescaled without its withdrawals",
}


def find_special_ratings(labels: Sequence[Hashable], chosen: Any, name: str) -> list[int]:
    """Return the indices of the labels `chosen` for option `name`, or else of its usual words."""
    if chosen is None:
        words = DEFAULT_WORDS if name == "default_labels" else WITHDRAWN_WORDS
        return [i for i, label in enumerate(labels) if normalize_name(label) in words]
    indices = [find_label_index(label, labels) for label in validate_labels(chosen, Option(name))]
    if indices and max(indices) < 0:
        raise InputError(t"{Option(name, chosen)} is not among {format_values(labels, 30)}.")
    return [index for index in indices if index >= 0]


def require_withdrawal_rule(
    rule: Any, labels: Sequence[Hashable], rules: Sequence[str] = tuple(WITHDRAWAL_RULES)
) -> None:
    """Require one of `rules` for withdrawn `labels`: the choice can double a default rate."""
    if (rule is None and not labels) or rule in rules:
        return
    problem = f"{rule!r} is not a rule for withdrawn ratings in this table"
    if rule is None:
        problem = f"The data have withdrawn ratings ({format_values(labels)})"
    choices = [t" {Option('withdrawn', name)} if {WITHDRAWAL_RULES[name]};" for name in rules]
    raise InputError(f"{problem}. Pass", *choices, " there is no default.")


def read_rating_matrix(
    source: Any,
    *,
    interval: float,
    unit: str,
    withdrawn: str | None = None,
    row_sizes: Any = None,
    withdrawn_labels: Any = None,
    states: Sequence[Hashable] | None = None,
    covariates: dict[str, Any] | None = None,
    start: float | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Panel:
    """Read a published migration matrix, which may have default and withdrawn columns.

    Parameters
    ----------
    source : path, frame or array
        Percentages, fractions or counts, with a row for each rating at the start.
    interval, unit
        The period that the matrix covers.
    withdrawn : {"censor", "stay", "state", "rescale"}
        Required if there is a withdrawn column. "censor" fits withdrawal as a competing risk that
        predictions omit, "stay" counts those issuers as keeping their rating, "state" keeps the
        column as a state, and "rescale" drops it, which overstates default.
    row_sizes : sequence, mapping or str, optional
        The issuers in each row, withdrawn ones included, or the column that holds them.
        Required for percentages and fractions.
    withdrawn_labels : label or sequence, optional
        The withdrawn columns, if not named NR, WR, WD or "withdrawn".
    states, covariates, start, sheet, decimal, encoding : optional
        As in `read_counts`.

    Returns
    -------
    Panel

    Examples
    --------
    >>> shares = pd.DataFrame([[85, 5, 0, 10], [5, 70, 5, 20]], ["A", "B"], ["A", "B", "D", "NR"])
    >>> ratings = read_rating_matrix(
    ...     shares, interval=1, unit="year", row_sizes=[200, 100], withdrawn="censor"
    ... )
    >>> ratings.counts().loc["A"].tolist()
    [170, 10, 0]
    """
    table = open_counts(source, sheet=sheet, decimal=decimal, encoding=encoding)
    if states is not None:
        states = validate_labels(states, Option("states"))
        states = _append_withdrawn_labels(states, table, withdrawn_labels)
    labels, cells = read_matrix_cells(table, states, row_sizes)
    totals = cells.groupby("origin")["weight"].sum()
    if row_sizes is None and (abs(totals[totals > 0] - 100) <= 2).all() and totals.any():
        raise InputError(
            t"Every row adds up to about 100, so these look like percentages. Give the number of "
            t"issuers in each row in {Option('row_sizes')}, even if the cells are counts."
        )
    withdrawn_indices = find_special_ratings(labels, withdrawn_labels, "withdrawn_labels")
    withdrawn_states = [labels[index] for index in withdrawn_indices]
    require_withdrawal_rule(withdrawn, withdrawn_states)
    if withdrawn_states:
        labels, cells = _apply_withdrawals(labels, cells, withdrawn_indices, str(withdrawn), table)
    elif withdrawn not in (None, "state") and withdrawn_labels is None:
        _reject_unknown_columns(labels, cells)
    panel = create_count_panel(labels, assign_times(cells, interval, start), table, unit)
    if withdrawn_states and withdrawn == "censor":
        panel = replace(panel, withdrawal_label=withdrawn_states[0])
    return panel.assign_constants(covariates or {})


def _append_withdrawn_labels(states: tuple, table: Table, labels: Any) -> tuple:
    """Return `states`, followed by any withdrawn column that they omit."""
    if labels is None:
        names = table.cells.head(30).to_numpy().ravel() if table.is_text else table.cells.columns
        labels = [name for name in dict.fromkeys(names) if normalize_name(name) in WITHDRAWN_WORDS]
    labels = validate_labels(labels, Option("withdrawn_labels"))
    return (*states, *(label for label in labels if find_label_index(label, states) < 0))


def _reject_unknown_columns(labels: tuple, cells: pd.DataFrame) -> None:
    """Reject a column with no row and an unrecognised name, since it may hold withdrawals."""
    for index, label in enumerate(labels):
        is_rating = normalize_name(label) in DEFAULT_WORDS or get_grade_rank(label)
        if not is_rating and not cells["origin"].eq(index).any():
            raise InputError(
                t"No column is named as withdrawn, but {label!r} could be. Name it in "
                t"{Option('withdrawn_labels')}, or omit {Option('withdrawn')} if there is none."
            )


def _apply_withdrawals(
    labels: tuple, cells: pd.DataFrame, withdrawn_indices: list[int], rule: str, table: Table
) -> tuple[tuple, pd.DataFrame]:
    is_unrated = cells["origin"].isin(withdrawn_indices)
    is_withdrawal = cells["destination"].isin(withdrawn_indices) & ~is_unrated
    note_withdrawals(table, cells["weight"][is_withdrawal].sum(), rule)
    if rule == "state":
        return labels, cells
    table.add_note(cells["weight"][is_unrated].sum(), "issuer", "unrated at the start dropped")
    if rule == "censor":
        # Each row's withdrawals are stored with its diagonal cell.
        cells["withdrawals"] = cells["weight"].where(is_withdrawal, 0)
        cells["weight"] -= cells["withdrawals"]
    if rule != "rescale":
        cells["destination"] = cells["destination"].mask(is_withdrawal, cells["origin"])
    kept = pd.RangeIndex(len(labels)).difference(withdrawn_indices)
    cells = cells[~is_unrated & cells["destination"].isin(kept)]
    cells = cells.assign(**{key: kept.get_indexer(cells[key]) for key in ("origin", "destination")})
    cells = cells.groupby(["origin", "destination", "row"], as_index=False).sum()
    return tuple(labels[index] for index in kept), cells


def note_withdrawals(table: Table, count: int, rule: str) -> None:
    """Record how many withdrawals `rule` applied to."""
    table.add_note(count, "withdrawal", f"under the rule {rule!r}: {WITHDRAWAL_RULES[rule]}")
