"""Labels of states and subjects: validation, matching, ordering and JSON encoding."""

import datetime
import decimal
import re
import unicodedata
import uuid
from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import InputError, Option
from ..core.text import normalize_name
from .limits import check_limit
from .rating_scales import are_ratings

INTEGER_PATTERN = r"(?:0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?"
TEXT_CODECS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, pd.Timedelta),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
}


def validate_labels(values: Any, name: str | Option) -> tuple[Hashable, ...]:
    """Return `values` as a tuple of distinct Python objects; a scalar is a list of one."""
    values = values if pd.api.types.is_list_like(values) else [values]
    labels = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
    check_limit(len(labels), "states", "Check that the right cells hold the states.")
    for index, label in enumerate(labels):
        if not isinstance(label, Hashable) or pd.isna(label) is True or label == "":
            raise InputError(t"{label!r} cannot be a label in {name}. Use a string or a number.")
        if label in labels[:index]:
            raise InputError(t"{label!r} appears twice in {name}. Each label may appear once.")
    return labels


def format_label(label: Hashable) -> str:
    """Return a label's canonical text, under which 4, 4.0 and "4" are equal."""
    text = unicodedata.normalize("NFC", str(label)).strip()
    return re.split("[.,]", text)[0] if re.fullmatch(INTEGER_PATTERN, text) else text


def find_label_index(label: Hashable, labels: Sequence[Hashable]) -> int:
    """Return the index of `label`, matched by value or else by text; -1 if it is absent."""
    if label in labels:
        return labels.index(label)
    texts = [format_label(other) for other in labels]
    return texts.index(format_label(label)) if format_label(label) in texts else -1


def normalize_spelling(label: Hashable) -> str:
    """Return a label's text without differences of case, spacing or a final full stop."""
    return normalize_name(format_label(label)).removesuffix(".")


def find_spelling_index(label: Hashable, labels: Sequence[Hashable]) -> int:
    """Return the index of `label`, or else of its only other spelling; -1 if there is none."""
    if (index := find_label_index(label, labels)) >= 0:
        return index
    spellings = [normalize_spelling(other) for other in labels]
    spelling = normalize_spelling(label)
    return spellings.index(spelling) if spellings.count(spelling) == 1 else -1


def check_distinct_spellings(labels: Sequence[Hashable]) -> None:
    """Reject two labels that differ only in case, spacing or a final full stop."""
    seen: dict[str, Hashable] = {}
    for label in labels:
        other = seen.setdefault(normalize_spelling(label), label)
        if other is not label:
            raise InputError(
                t"The states {other!r} and {label!r} differ only in how they are typed. "
                t"Spell them alike, or list both in {Option('states')} if they are two states."
            )


def get_sort_key(label: Any) -> tuple[bool, Any]:
    """Return a key that sorts numbers by value, then other labels by text."""
    return (False, label) if isinstance(label, Real) else (True, str(label))


def is_order_known(states: Sequence[Hashable], dtype: Any = None) -> bool:
    """Return whether the labels, or the `dtype` of their column, determine the states' order."""
    is_sorted = list(states) == sorted(states, key=get_sort_key)
    if isinstance(dtype, pd.CategoricalDtype) and (dtype.ordered or not is_sorted):
        return True
    return (is_sorted and all(isinstance(state, Real) for state in states)) or are_ratings(states)


def encode_label(label: Any) -> Any:
    """Return the JSON value of a label, or of nested tuples, with a tag for other types."""
    match label:
        case np.generic():
            return encode_label(label.item())
        case None | str() | int() | float():
            return label
        case tuple():
            return [encode_label(item) for item in label]
        case pd.Interval():
            return {"interval": encode_label((label.left, label.right, label.closed))}
        case pd.Period():
            return {"period": [str(label), label.freqstr]}
        case bytes():
            return {"bytes": label.hex()}
    for tag, (label_type, _) in TEXT_CODECS.items():
        if isinstance(label, label_type):
            return {tag: str(label)}
    raise ValueError(f"The label {label!r} cannot be saved. Use strings or numbers as labels.")


def decode_label(item: Any) -> Any:
    """Invert `encode_label`."""
    if isinstance(item, list):
        return tuple(map(decode_label, item))
    if not isinstance(item, dict):
        return item
    ((tag, value),) = item.items()
    if tag in ("interval", "period"):
        return (pd.Interval if tag == "interval" else pd.Period)(*decode_label(value))
    return bytes.fromhex(value) if tag == "bytes" else TEXT_CODECS[tag][1](value)
