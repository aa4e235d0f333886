"""Draws for spreadsheets and for the R packages BCEA, dampack, voi and hesim."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core.dimensions import format_transition
from ..core.validation import validate_duration
from ..results.fit_result import FitResult
from .analysis import Analysis
from .matrix_series import Cycles, MatrixSeries
from .sources import is_fit
from .table_files import create_directory, write_tables

_EXPORTED_SETTINGS = (
    "start", "horizon", "discount", "effect_discount", "costs_per", "effect_unit", "random_seed",
    "horizon_unit", "time_in_state", "currency", "effect_name",
)  # fmt: skip
_R_RESERVED_WORDS = {
    "if", "else", "repeat", "while", "function", "for", "in", "next", "break", "TRUE", "FALSE",
    "NULL", "Inf", "NaN", "NA", "NA_integer_", "NA_real_", "NA_complex_", "NA_character_",
}  # fmt: skip


def export_matrices(
    rates: Any,
    path: str | os.PathLike[str],
    *,
    cycle: float | None = None,
    cycle_unit: str | None = None,
    cycles: int | None = None,
    at: Mapping[str, Any] | None = None,
    start_time: float | None = None,
    strategy: Any = None,
    start: Any = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Write joint draws of Q, or of P over a `cycle`, to .csv or .xlsx, and return the table.

    A row is one draw of a whole matrix, with a column for each entry and for the `unit` and the
    `random_seed`. Rates that change have a row for each draw and `time`. A posterior's draws are
    shuffled, so that the first rows of the file are a random sample; `draw` numbers them from 1 in
    their original order.

    With `sojourn`, `classes` or `frailty`, P depends on who is in each state. The matrices are then
    those of one cohort, by cycle, and their product gives that cohort's exact trace.

    Parameters
    ----------
    rates : posterior, estimate, generator or Analysis
        An `Analysis` needs `strategy`, and gives rows aligned with its other tables.
    cycle, cycle_unit
        The length of a cycle, by default in the rates' unit. A `TransitionMatrix` has its own.
    cycles : int
        How many cycles to write from time 0. Needed if rates change with time.
    at, start_time
        For a fit, the covariate profile and the time from which to predict, as for `generator`.
    start : state, or mapping of probabilities
        With `sojourn`, `classes` or `frailty`, the cohort at time 0. An `Analysis` has its own.
    overwrite : bool
        Replace an existing file. Without it, one raises `FileExistsError`.
    """
    result = FitResult.from_fit(rates) if is_fit(rates) else None
    seed = result.attrs.get("random_seed") if result else None
    if isinstance(rates, Analysis):
        seed = rates.settings.get("random_seed")
        if cycle is None and cycle_unit is None:
            cycle = rates.get_strategy(strategy).interval
    elif strategy is not None:
        raise ValueError("strategy= applies only to an Analysis.")
    if cycle is not None:
        validate_duration(cycle, "cycle")
    elif cycle_unit is not None or cycles is not None:
        raise ValueError("cycle_unit= and cycles= need the length of a cycle, as cycle=.")
    grid = Cycles(cycle, cycle_unit, cycles)
    series = MatrixSeries.from_rates(rates, strategy, at, start_time, start, grid)
    if cycle is None:
        values = series.get_generators()
        times = series.starts
    else:
        values = series.compute_cycle_matrices(grid)
        times = cycle * np.arange(values.shape[1])
    order = np.arange(len(values))
    if result and len(order) > 1:
        rng = np.random.default_rng([int(seed or 0), int(result.attrs["fingerprint"], 16)])
        order = rng.permutation(order)
    columns: dict[str, Any] = {"draw": np.repeat(order + 1, len(times))}
    if len(times) > 1:
        columns["time"] = np.tile(times, len(values))
    if cycle is not None:
        columns["cycle"] = cycle
    # The seed is text, because a spreadsheet keeps only fifteen digits of a number.
    columns |= {
        "unit": cycle_unit or series.unit,
        "random_seed": None if seed is None else str(seed),
    }
    symbol = "Q" if cycle is None else "P"
    names = [f"{symbol}[{format_transition(*x)}]" for x in product(series.states, repeat=2)]
    entries = pd.DataFrame(values[order].reshape(-1, len(names)), columns=names)
    table = pd.concat([pd.DataFrame(columns), entries], axis=1)
    write_tables({Path(path): table}, overwrite=overwrite)
    return table


def create_r_names(labels: Iterable[Any]) -> list[str]:
    """Return distinct ASCII names that R's formulas accept.

    >>> create_r_names(["rate[well -> ill]", "2nd line", "if", "coût", "cout"])
    ['rate_well_to_ill', 'x_2nd_line', 'x_if', 'cout', 'cout_2']
    """
    names: dict[str, None] = {}
    for label in labels:
        text = unicodedata.normalize("NFKD", str(label)).encode("ascii", "ignore").decode()
        stem = re.sub(r"\W+", "_", text.replace("->", " to ")).strip("_")
        if not stem[:1].isalpha() or stem in _R_RESERVED_WORDS:
            stem = f"x_{stem}"
        name = stem
        suffix = 1
        while name in names:
            suffix += 1
            name = f"{stem}_{suffix}"
        names[name] = None
    return list(names)


def _build_long_table(analysis: Analysis, group: Any) -> pd.DataFrame:
    """Return the table that hesim reads."""
    draws, count = analysis.cost.shape
    return pd.DataFrame(
        {
            "sample": np.repeat(np.arange(1, draws + 1), count),
            "strategy": np.tile(analysis.cost.columns, draws),
            "group": group,
            "cost": analysis.cost.to_numpy().ravel(),
            "effect": analysis.effect.to_numpy().ravel(),
        }
    )


def export_analysis(
    analysis: Analysis,
    folder: str | os.PathLike[str],
    *,
    format: str = "csv",
    group: Any = 1,
    overwrite: bool = False,
) -> list[Path]:
    """Write an analysis into the directory `folder`, as "csv" or "xlsx", and return the files.

    `parameters`, `cost` and `effect` have a row for each draw and no index column, as BCEA,
    dampack and voi expect. `long` is for hesim, with `group` as its subgroup, and `settings`
    records the units and the seed. Parameters get names that R's formulas accept, and `key`
    gives each one's label. Files of those names are replaced only with `overwrite`.
    """
    if format not in ("csv", "xlsx"):
        raise ValueError(f"format must be 'csv' or 'xlsx'; got {format!r}.")
    settings = {key: analysis.settings.get(key) for key in _EXPORTED_SETTINGS}
    if settings["effect_discount"] is None:
        settings["effect_discount"] = settings["discount"]
    if any(x.interval for x in analysis.sampled_strategies.values()):
        settings["correction"] = analysis.settings["correction"]
    settings["draws"] = len(analysis.cost)
    if (mortality := analysis.settings.get("mortality")) is not None:
        settings["age"] = mortality.age
    settings["unit"] = next((x.unit for x in analysis.sampled_strategies.values()), None)
    records = [(key, str(value)) for key, value in settings.items() if value is not None]
    names = create_r_names(analysis.parameters)
    tables = {
        "parameters": analysis.parameters.set_axis(names, axis=1),
        "cost": analysis.cost,
        "effect": analysis.effect,
        "long": _build_long_table(analysis, group),
        "settings": pd.DataFrame(records, columns=["setting", "value"]),
        "key": pd.DataFrame({"name": names, "label": list(map(str, analysis.parameters))}),
    }
    if analysis.parameters.empty:
        tables["parameters"] = pd.DataFrame({"none": np.zeros(len(analysis.cost))})
    directory = Path(folder).expanduser()
    files = {directory / f"{name}.{format}": x.reset_index(drop=True) for name, x in tables.items()}
    with create_directory(directory):
        write_tables(files, overwrite=overwrite)
    return list(files)
