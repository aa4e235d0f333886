"""Stata, SPSS and SAS files, with their value labels and missing codes."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd

from ...core.text import format_count, format_values
from ..limits import check_limit

# Each extension's format, and its function in pyreadstat.
STATISTICAL_FORMATS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
NONRESPONSE_PATTERN = re.compile(
    r"missing|refus(?:ed|al)|do(?:n.?t| not) know|no answer|not (?:answered|asked|applicable)"
    r"|inapplicable",
    re.IGNORECASE,
)


def read_statistical_file(
    path: Path, encoding: str | None
) -> tuple[pd.DataFrame, dict[Hashable, dict], list[str]]:
    """Return the rows, numbered from 1; each labelled column's codes by label; and notes."""
    import pyreadstat

    format_name, function_name = STATISTICAL_FORMATS[path.suffix.lower()]
    read_file = getattr(pyreadstat, function_name)
    options = {"encoding": encoding} if encoding and function_name != "read_por" else {}
    try:
        _, metadata = read_file(path, metadataonly=True, **options)
        check_limit(metadata.number_rows or 0, "rows")
        check_limit((metadata.number_rows or 0) * metadata.number_columns, "cells")
        frame, metadata = read_file(path, dates_as_pandas_datetime=True, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ValueError(f"{path.name} cannot be read as a {format_name} file ({error}).") from None
    frame.index += 1
    notes: list[str] = []
    value_labels = metadata.variable_value_labels
    if format_name == "SAS":
        value_labels = _read_catalog(path, metadata.original_variable_types, options, notes)
    value_codes = {}
    for name, labels in value_labels.items():
        column = _mask_nonresponse(frame[name], labels, notes)
        observed = {code: labels.get(code) for code in sorted(column.dropna().unique())}
        names = [label for label in observed.values() if label]
        if names and len(set(names)) == len(observed):
            value_codes[name] = {label: code for code, label in observed.items()}
            column = column.map(observed).astype(pd.CategoricalDtype(names))
        elif names:
            notes.append(
                f"Column {name!r} keeps its codes, since not every value has its own label. "
                f"Its labels are {format_values(names)}."
            )
        frame[name] = column
    return frame, value_codes, notes


def _read_catalog(
    path: Path, formats: dict[str, str | None], options: dict[str, Any], notes: list[str]
) -> dict[str, dict]:
    """Return each column's labels by code, from the SAS catalog beside the data file, if any."""
    import pyreadstat

    files = {
        file.name.lower(): file for file in path.parent.glob("*.sas7bcat", case_sensitive=False)
    }
    catalog = files.get(f"{path.stem.lower()}.sas7bcat") or files.get("formats.sas7bcat")
    if catalog is None:
        return {}
    try:
        _, metadata = pyreadstat.read_sas7bcat(catalog, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ValueError(
            f"{catalog.name} cannot be read as a SAS catalog ({error}). Move it out of the "
            "directory to read the codes without their labels."
        ) from None
    label_sets = {_normalize_format(name): x for name, x in metadata.value_labels.items()}
    value_labels = {
        column: labels
        for column, name in formats.items()
        if (labels := label_sets.get(_normalize_format(name or "")))
    }
    if value_labels:
        notes.append(f"The labels of {format_values(list(value_labels))} are from {catalog.name}.")
    return value_labels


def _normalize_format(name: str) -> str:
    """Remove the width and decimals from a SAS format, such as "STAGE8."."""
    return name.upper().rstrip("0123456789.")


def _mask_nonresponse(column: pd.Series, labels: dict[Any, str], notes: list[str]) -> pd.Series:
    """Set to missing the codes with a label such as "Refused"."""
    codes = [code for code, label in labels.items() if NONRESPONSE_PATTERN.fullmatch(label.strip())]
    is_missing = column.isin(codes)
    if is_missing.any():
        names = format_values([labels[code] for code in column[is_missing].unique()])
        count = format_count(is_missing.sum(), "cell")
        notes.append(f"{count} labelled {names} in column {column.name!r} read as missing.")
    return column.mask(is_missing)
