"""A commented study file for a data file."""

import re
import shlex
import textwrap
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_ctmc as bc

from ...core.files import write_atomically
from ...core.text import format_values, normalize_name
from ...data.panel import Panel
from ...data.rating_scales import DEFAULT_WORDS, are_ratings
from ..output import is_same_file
from .data import READERS, get_reader_parameters
from .document import format_error, format_value
from .layouts import DEATH_PATTERN, Layout, infer_unit, read_sample, recognize_layout
from .plan import format_relative_path
from .signatures import get_parameters

_MAX_LISTED_NAMES = 40
_CENSORING_PATTERN = re.compile(r"(?i)alive(?:\W.*)?|cens(?:or(?:ed)?)?|999?")
_DESCRIPTIONS = {
    "visits": "a row for each visit",
    "counts": "a table of transition counts",
    "waves": "a row for each subject, with a column for each wave",
    "episodes": "start/stop rows",
    "events": "a row for each subject, with event times",
    "rating_matrix": "a rating matrix",
    "rating_histories": "dated rating actions",
}
_ADVICE = {
    "unit": "the unit of time: day, week, month, quarter or year.",
    "interval": "the time between the table's two observations, in that unit.",
    "times": "the time of each wave, in that unit.",
    "end": "the date on which observation ended.",
    "withdrawn": "the rule for withdrawn ratings: censor, stay or state.",
}
_CLOSING_TABLES = """
# To compare models by LOO and checks of fit, name each and list how it differs from [model].
# [models.markov]
# [models.frailty]
# frailty = true

[sampling]
draws = 1000
chains = 4
random_seed = 1

[report]
# The time span of the curves, and a covariate whose levels to contrast:
# horizon = 10
# profiles = "COLUMN"
"""


def write_template(
    data_path: Path, study_path: Path, file_options: dict[str, Any], overwrite: bool
) -> str:
    """Write a study file for `data_path`, and return the next steps as text."""
    if is_same_file(study_path, [data_path]):
        raise FileExistsError(f"{study_path} is the data file. Choose another with --output.")
    if study_path.is_dir():
        raise IsADirectoryError(f"{study_path} is a directory. Name a file with --output.")
    if study_path.exists() and not overwrite:
        raise FileExistsError(
            f"{study_path} exists. Choose another with --output, or replace it with --overwrite."
        )
    frame = read_sample(data_path, file_options)
    layout = _complete_layout(recognize_layout(frame), frame, file_options)
    data, problem = _read_data(data_path, layout)
    if data is not None and (censored := _find_censoring_codes(layout, data)):
        layout = replace(layout, options=layout.options | {"censored": censored})
        data, problem = _read_data(data_path, layout)
    file_name = format_relative_path(data_path, study_path.parent)
    lines = [
        "# Run this with bayes-ctmc run. Paths are relative to this file.",
        f"title = {format_value(data_path.stem)}",
        *_format_data_table(layout, file_name, frame, data, problem),
        *_format_model_table(data),
    ]
    with write_atomically(study_path) as temporary_path:
        temporary_path.write_text("\n".join([*lines, _CLOSING_TABLES]), "utf-8")
    steps = [f"Wrote {study_path}, which reads {data_path} as {_DESCRIPTIONS[layout.reader]}."]
    if "censored" in layout.options:
        steps.append(f"It takes {format_values(list(layout.options['censored']))} for censoring.")
    if layout.examples:
        steps.append(f"Fill in: {', '.join(layout.examples)}.")
    if problem:
        steps.append(f"The data cannot be read yet: {problem}")
    return "\n".join([*steps, f"Check it, then: bayes-ctmc run {shlex.quote(str(study_path))}"])


def _complete_layout(layout: Layout, frame: pd.DataFrame, file_options: dict[str, Any]) -> Layout:
    """Add the command's options, and an example for each required option that is missing."""
    parameters = get_reader_parameters(layout.reader)
    options = layout.options | {key: x for key, x in file_options.items() if key in parameters}
    if "unit" not in options and (unit := infer_unit(frame, layout)):
        options["unit"] = unit
    examples: dict[str, Any] = {"unit": "year", "interval": 1}
    if layout.reader == "rating_matrix":
        examples["withdrawn"] = "censor"
    examples = {key: x for key, x in examples.items() if key in parameters and key not in options}
    return Layout(layout.reader, options, examples | layout.examples)


def _read_data(path: Path, layout: Layout) -> tuple[Panel | None, str]:
    """Read the data with the examples filled in, or return why that fails."""
    if layout.examples.keys() - _ADVICE.keys():
        return None, ""
    try:
        return READERS[layout.reader](path, **layout.examples, **layout.options), ""
    except ValueError as error:
        return None, format_error(error)


def _format_comment(text: str) -> list[str]:
    """Wrap `text` as comments, escaping every character that could end or invalidate one."""
    printable = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)
    return textwrap.wrap(printable, 100, initial_indent="# ", subsequent_indent="# ")


def _format_names(title: str, names: Iterable[Any]) -> list[str]:
    names = list(names)
    remainder = " and more" if len(names) > _MAX_LISTED_NAMES else ""
    return _format_comment(f"{title}: {', '.join(map(str, names[:_MAX_LISTED_NAMES]))}{remainder}.")


def _format_entry(key: str, value: Any, *, is_active: bool = True) -> str:
    return f"{'' if is_active else '# '}{key} = {format_value(value)}"


def _list_labels(states: Iterable[Any]) -> list[Any]:
    return [state if isinstance(state, int | float) else str(state) for state in states]


def _find_absorbing_states(data: Panel) -> list[Any]:
    """Return the states that no observation leaves, and that are rarely observed to last."""
    counts = data.counts().reindex(index=data.states, columns=data.states, fill_value=0).to_numpy()
    stays = np.diag(counts)
    entries = counts.sum(axis=0) - stays
    is_final = (counts.sum(axis=1) == stays) & (entries > 0)
    return _list_labels(
        state
        for index, state in enumerate(data.states)
        if is_final[index] and (stays[index] == 0 or _is_death(state, data))
    )


def _find_censoring_codes(layout: Layout, data: Panel) -> dict[Any, list[Any]]:
    """Return the labels, such as "alive" or 99, that seem to stand for any living state."""
    codes = [state for state in data.states if _CENSORING_PATTERN.fullmatch(str(state))]
    excluded = [*codes, *_find_absorbing_states(data)]
    living = [state for state in data.states if state not in excluded]
    if len(living) < 2 or "censored" not in get_reader_parameters(layout.reader):
        return {}
    return dict.fromkeys(codes, _list_labels(living))


def _is_death(state: Any, data: Panel) -> bool:
    is_default = normalize_name(state) in DEFAULT_WORDS and are_ratings(data.states)
    return is_default or bool(DEATH_PATTERN.fullmatch(str(state)))


def _format_data_table(
    layout: Layout, file_name: str, frame: pd.DataFrame, data: Panel | None, problem: str
) -> list[str]:
    lines = ["", "[data]", *_format_names("Columns", frame.columns)]
    lines += _format_names("Readers", _DESCRIPTIONS)
    options = {"reader": layout.reader, "file": file_name} | layout.options
    for key, value in options.items():
        if key == "censored":
            lines.append("# Codes for one of several states. Remove any that is itself a state.")
        lines.append(_format_entry(key, value))
    for key, example in layout.examples.items():
        lines.append(f"# FILL IN {_ADVICE.get(key, 'the name of this column.')}")
        lines.append(_format_entry(key, example, is_active=False))
    if problem:
        lines += _format_comment(f"FILL IN what this error asks for: {problem}")
    parameters = get_reader_parameters(layout.reader)
    if data is not None:
        lines.append("# Every state in order, observed or not:")
        lines.append(_format_entry("states", _list_labels(data.states), is_active=False))
        if "exact_entry" in parameters and (absorbing := _find_absorbing_states(data)):
            lines.append("# States, such as death, whose rows give the exact time of entry:")
            lines.append(_format_entry("exact_entry", absorbing, is_active=False))
    others = [key for key in parameters if key not in options and key not in layout.examples]
    return lines + _format_names(f"Other options of bc.{READERS[layout.reader].__name__}", others)


def _format_model_table(data: Panel | None) -> list[str]:
    lines = ["", "[model]"]
    if data is not None:
        lines += _format_structure(data)
        named = [x for x in data.covariates if isinstance(x, str) and not x.startswith("Unnamed")]
        columns = [x for x in named if x not in data.time_columns and "`" not in x][:3]
        if terms := [name if name.isidentifier() else f"`{name}`" for name in columns]:
            lines.append("# A formula for every rate, or a table of formulas by transition:")
            lines.append(_format_entry("covariates", " + ".join(terms), is_active=False))
    lines.append("# A prior for every rate, such as its 95% interval, or a table by transition:")
    lines.append(_format_entry("rate_prior", "interval_prior(0.01, 2)", is_active=False))
    return lines + _format_names("All options of bc.Model", get_parameters(bc.ModelSpec))


def _format_structure(data: Panel) -> list[str]:
    counts = data.counts().reindex(index=data.states, columns=data.states, fill_value=0)
    pairs = [(a, b) for (a, b), count in counts.stack().items() if count and a != b]
    absorbing = _find_absorbing_states(data)
    lines = []
    if absorbing:
        lines.append("# No observation leaves these states. Remove any that can be left.")
        lines.append(_format_entry("absorbing", absorbing))
    lines += [
        "# By default every transition is allowed. List those that can happen in an instant; these",
        "# are the observed pairs, some of which may have passed through other states:",
    ]
    transitions = [f"#     {format_value(f'{a} -> {b}')}," for a, b in pairs]
    return [*lines, "# transitions = [", *transitions, "# ]"]
