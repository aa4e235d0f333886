"""Conversion of the options of `fit` to the tables of a study file."""

import csv
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError, Option
from ..data.readers.labels import infer_label_types

type Options = Mapping[str, Any]


def create_data_table(
    path: Path, shared: Options, counts: Options, visits: Options
) -> dict[str, Any]:
    """Return the table with the `shared` options, and those for either `counts` or `visits`."""
    if counts and visits:
        raise InputError(
            t"{Option(next(iter(counts)))} is for a count table, and {Option(next(iter(visits)))} "
            t"for visit records. Omit one."
        )
    if "interval" not in counts and not {"subject", "time", "state"} <= visits.keys():
        raise ValueError(
            "Give --interval for a count table, or --subject, --time and --state for visit records."
        )
    parsers: dict[str, Callable[..., Any]] = {
        "row_sizes": _parse_row_sizes,
        "censored": _parse_censoring_codes,
    }
    parsers |= dict.fromkeys(["states", "exact_entry"], _parse_labels)
    parsers |= dict.fromkeys(["interval", "start", "origin", "ties"], _parse_number_or_text)
    parsers |= dict.fromkeys(["columns", "withdrawn_labels"], _split_items)
    reader = "visits" if visits else "counts"
    if counts.keys() & {"withdrawn", "withdrawn_labels"}:
        if "columns" in counts:
            raise ValueError("--withdrawn is for a matrix, and --columns for a long table.")
        reader = "rating_matrix"
    options = _apply_parsers(parsers, {**shared, **counts, **visits})
    return {"reader": reader, "file": str(path), **options}


def create_model_table(options: Options) -> dict[str, Any]:
    """Return the table of model options. An option with no parser is passed unchanged."""
    parsers: dict[str, Callable[..., Any]] = {
        "shared_rates": lambda groups: [_split_items([group]) for group in groups],
        "change_points": lambda x: _parse_numbers(x, "--change-points"),
        "initial": lambda x: _parse_numbers(x, "--initial"),
        "rate_prior": _parse_rate_prior,
    }
    parsers |= dict.fromkeys(["transitions", "misclassification", "absorbing"], _split_items)
    table = _apply_parsers(parsers, options)
    if table.pop("no_age", False):
        if "age" in table:
            raise ValueError("--age and --no-age contradict each other. Omit one.")
        table["age"] = False
    return table


def create_run_tables(options: Options) -> dict[str, Any]:
    """Return the tables for sampling and for the report."""
    sampling_keys = {"seed": "random_seed", "draws": "draws", "chains": "chains", "cores": "cores"}
    report_keys = ("at", "start_time", "horizon")
    options = _apply_parsers({"at": _parse_profile}, options)
    return {
        "sampling": {key: options[name] for name, key in sampling_keys.items() if name in options},
        "report": {key: options[key] for key in report_keys if key in options},
    }


def _parse_profile(assignments: Sequence[str]) -> dict[str, Any]:
    """Convert each value to a number, unless it is a zero-padded code."""
    return {
        name: text if re.match("0[0-9]", text) else _parse_number_or_text(text)
        for name, text in _parse_assignments(assignments, "--at").items()
    }


def _apply_parsers(parsers: Mapping[str, Callable[..., Any]], options: Options) -> dict[str, Any]:
    return {name: parsers[name](x) if name in parsers else x for name, x in options.items()}


def _split_items(values: Sequence[str]) -> list[str]:
    """Split a repeatable option at commas, except those within double quotes."""
    readers = (csv.reader(value.splitlines(), skipinitialspace=True) for value in values)
    return [item.strip() for reader in readers for row in reader for item in row]


def _parse_labels(values: Sequence[str]) -> list[Hashable]:
    """Return labels with the type that they would have in a file."""
    return infer_label_types(_split_items(values)).tolist()


def _parse_number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _parse_numbers(values: Sequence[str], flag: str) -> list[Any]:
    numbers = [_parse_number_or_text(item) for item in _split_items(values)]
    if invalid_items := [item for item in numbers if isinstance(item, str)]:
        raise ValueError(f"{flag} takes numbers separated by commas; got {invalid_items[0]!r}.")
    return numbers


def _parse_row_sizes(values: Sequence[str]) -> Any:
    sizes = [_parse_number_or_text(item) for item in _split_items(values)]
    return sizes[0] if len(sizes) == 1 else sizes


def _parse_rate_prior(values: Sequence[str]) -> str:
    if _split_items(values) == ["ordered"]:
        return "ordered"
    bounds = _parse_numbers(values, "--rate-prior")
    if len(bounds) != 2:
        raise ValueError(f"--rate-prior takes two bounds, as in 0.01,2, or ordered; got {bounds}.")
    return "interval_prior({}, {})".format(*bounds)


def _parse_assignments(values: Sequence[str], flag: str) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for value in values:
        name, _, text = value.partition("=")
        if not name.strip() or not text or name.strip() in assignments:
            raise ValueError(f"Write {flag} as NAME=VALUE, once for each name; got {value!r}.")
        assignments[name.strip()] = text
    return assignments


def _parse_censoring_codes(values: Sequence[str]) -> dict[str, list[Hashable]]:
    codes = {}
    for code, states in _parse_assignments(values, "--censored").items():
        # A code is a single label, so its commas need no quotes.
        labels = _parse_labels([code])
        codes[str(labels[0]) if len(labels) == 1 else code] = _parse_labels([states])
    return codes
