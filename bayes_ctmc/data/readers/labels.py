"""Columns of states and subjects, whose labels are kept as the user wrote them."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.text import format_values
from ..labels import (
    INTEGER_PATTERN,
    find_label_index,
    find_spelling_index,
    get_sort_key,
    is_order_known,
    normalize_spelling,
    validate_labels,
)
from ..limits import check_limit
from .sources import Table, reject_cells

# "None" is absent because it is a common grade of severity.
MISSING_PATTERN = (
    r"(?i)\s*(?:|n[./]?a\.?|na[nt]|null|<na>|\(null\)|\\N|#[a-z].*|inf|missing|unknown"
    "|\\.[a-z]?|[-?.*\u2013\u2014]+)\\s*"
)
STATES = Option("states")


def get_label_indices(
    labels: Iterable[Hashable], states: Sequence[Hashable], name: str | Option
) -> list[int]:
    """Return the indices in `states` of `labels`, which come from the input `name`."""
    indices = {label: find_spelling_index(label, states) for label in labels}
    for label, index in indices.items():
        if index < 0:
            raise InputError(
                t"{label!r} in {name} is not one of the states {format_values(states, 30)}. "
                t"Correct it, or list every state in {STATES}."
            )
    return list(indices.values())


def infer_label_types(text: Any) -> pd.Index:
    """Convert distinct text labels to integers, unless that would merge or alter any."""
    labels = pd.Index(text, dtype="str")
    if len(labels) and labels.str.fullmatch(INTEGER_PATTERN).all():
        digits = labels.str.replace("[.,].*", "", regex=True)
        integers = pd.Index(digits.astype("int64[pyarrow]").to_numpy(dtype="int64"))
        if integers.is_unique:
            return integers
    return labels


def _factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        codes, labels = pd.factorize(column)
    except TypeError:
        raise ValueError(f"Column {column.name!r} must hold one string or number a row.") from None
    return codes, pd.Index(labels.tolist()) if labels.dtype == "category" else labels


def find_missing_states(column: pd.Series, declared: Sequence[Hashable]) -> np.ndarray:
    """Return which cells are empty or a missing-value marker, such as NA, not in `declared`."""
    codes, labels = _factorize(column)
    if column.dtype == "category" and is_order_known(column.cat.categories, column.dtype):
        declared = [*declared, *column.cat.categories]
    if "+" in labels:
        declared = [*declared, "-"]
    is_marker = labels.astype("str").str.fullmatch(MISSING_PATTERN) & ~labels.isin(declared)
    return np.append(is_marker, True)[codes]


def _read_labels(column: pd.Series, noun: str) -> tuple[np.ndarray, pd.Index]:
    codes, labels = _factorize(column)
    is_empty = np.append(np.asarray(labels == ""), True)[codes]
    reject_cells(column, is_empty, f"every row needs a {noun}. Fill it in or remove the row.")
    return codes, labels


def _reject_missing_codes(column: pd.Series, labels: pd.Index, pattern: str, remedy: Any) -> None:
    """Reject missing-value markers, if every other label is a code that matches `pattern`."""
    is_marker = labels.str.fullmatch(MISSING_PATTERN)
    if 0 < is_marker.sum() < len(labels) and labels[~is_marker].str.fullmatch(pattern).all():
        problem = t"among codes that looks like a missing value. {remedy}"
        reject_cells(column, column.isin(labels[is_marker]), problem)


def read_subjects(column: pd.Series, table: Table) -> tuple[np.ndarray, pd.Index]:
    """Return each row's index into the sorted subjects, and the subjects."""
    codes, labels = _read_labels(table.remove_value_labels(column), "subject")
    if labels.dtype == "str":
        _reject_missing_codes(column, labels, ".*[0-9].*", "Fill it in or remove the row.")
    if table.is_text:
        labels = infer_label_types(labels)
    if labels.dtype == object:
        order = np.array(sorted(range(len(labels)), key=lambda i: get_sort_key(labels[i])))
    else:
        order = labels.argsort()
    return np.argsort(order)[codes], labels[order].rename(None)


def read_states(
    column: pd.Series,
    table: Table,
    states: Any = None,
    extra: Sequence[Hashable] = (),
    *,
    sort: bool = True,
) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Return each row's index into the states followed by the `extra` codes, and the states."""
    codes, labels = _read_labels(column, "state")
    check_limit(len(labels) - len(extra), "states", f"Check that {column.name!r} holds the states.")
    states = None if states is None else validate_labels(states, STATES)
    if spellings := _choose_spellings(labels, codes, [*(states or ()), *extra]):
        column = replace_labels(column, spellings, table)
        codes, labels = _factorize(column)
    if states is None:
        states = _infer_states(column, labels, table, extra)
        if sort and column.dtype != "category":
            states.sort(key=get_sort_key)
    states = validate_labels(states, STATES)
    valid_labels = validate_labels([*states, *extra], "the states and the censoring codes")
    indices = np.array([find_label_index(label, valid_labels) for label in labels], np.int16)[codes]
    problem = (
        t"it is not one of the states {format_values(valid_labels, 30)}. Correct it or add it to "
        t"{STATES}. At a visit, a code for one of several states goes in {Option('censored')}."
    )
    reject_cells(column, indices < 0, problem)
    return indices, states


def _choose_spellings(labels: pd.Index, codes: np.ndarray, declared: list) -> dict:
    """Map each variant of a label to its `declared` spelling, or else to its most frequent one."""
    chosen: dict[str, Hashable] = {}
    replacements = {}
    for label in labels[np.argsort(-np.bincount(codes), kind="stable")].tolist():
        if find_label_index(label, declared) >= 0:
            continue
        if (index := find_spelling_index(label, declared)) >= 0:
            replacements[label] = declared[index] if isinstance(label, str) else label
        else:
            replacements[label] = chosen.setdefault(normalize_spelling(label), label)
    return {old: new for old, new in replacements.items() if old != new}


def replace_labels(column: pd.Series, replacements: dict, table: Table) -> pd.Series:
    """Replace labels, and count the cells of each in a note. Categories keep their order."""
    for old, new in replacements.items():
        table.add_note((column == old).sum(), "cell", f"with {old!r} read as {new!r}")
    replaced = column.astype(object).replace(replacements)
    if column.dtype != "category":
        return replaced.astype("str") if table.is_text else replaced
    categories = dict.fromkeys(replacements.get(x, x) for x in column.cat.categories)
    return replaced.astype(pd.CategoricalDtype(list(categories), column.cat.ordered))


def _infer_states(
    column: pd.Series, labels: pd.Index, table: Table, extra: Sequence[Hashable]
) -> list[Hashable]:
    labels = column.cat.categories if column.dtype == "category" else labels
    labels = labels[[find_label_index(label, extra) < 0 for label in labels]]
    if table.is_text:
        remedy = t"Correct the row, or declare the code in {STATES} or {Option('censored')}."
        _reject_missing_codes(column, labels, INTEGER_PATTERN, remedy)
        words = labels[~labels.str.fullmatch(INTEGER_PATTERN)]
        if len(words) == 1 < len(labels) - 1 and re.search("[0-9]", words[0]):
            is_word = (column == words[0]).to_numpy()
            problem = t"it is the only such row among numeric codes. {remedy}"
            reject_cells(column, is_word & (is_word.sum() == 1), problem)
        labels = infer_label_types(labels)
    return labels.tolist()
