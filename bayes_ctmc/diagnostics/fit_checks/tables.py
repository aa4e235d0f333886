"""Checks of count tables. Each returns None if it does not apply."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...ctmc.embedding.logarithms import fit_counts
from ...ctmc.quantities.projection import compute_expm
from .cells import Cells, Outcome, create_summing_matrix, run_deviance_test
from .residuals import Residuals, has_several_groups

_MIN_OVERDISPERSION_TABLES = 3
# A table that the model itself fits with a larger p-value needs no search for a better generator.
_SEARCH_P_VALUE = 0.05


def _label_tables(residuals: Residuals) -> np.ndarray:
    """Return each cell's table, by its times, covariates and any number; None for a subject."""
    forecaster = residuals.forecaster
    is_cell = forecaster.table["subject"].to_numpy() < 0
    covariates = forecaster.model.fitted_data.covariates.take(forecaster.rows)
    times = forecaster.table[["start", "duration"]].set_axis(["start", "length"], axis=1)
    keys = pd.concat([times, covariates.reset_index(drop=True)], axis=1)[is_cell]
    if "table" in forecaster.table:
        numbers = forecaster.table.loc[is_cell, "table"].rename("number") + 1
        numbered = pd.concat([keys, numbers], axis=1, ignore_index=True)
        if len(numbered.drop_duplicates()) > len(numbered.iloc[:, :-1].drop_duplicates()):
            keys = pd.concat([keys, numbers], axis=1)
    labels = np.full(len(is_cell), None)
    labels[is_cell] = [
        "table with "
        + ", ".join(f"{name} {x}" for name, x in zip(keys, row, strict=True) if pd.notna(x))
        for row in keys.itertuples(index=False)
    ]
    return labels


def check_tables(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test every cell of every table."""
    labels = _label_tables(residuals)
    if not has_several_groups(labels):
        return None
    return run_deviance_test(residuals.sum_by_group(labels), rng)


def check_overdispersion(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test each table's total number of moves, which a shock common to its rates changes."""
    labels = _label_tables(residuals)
    if pd.Series(labels).nunique() < _MIN_OVERDISPERSION_TABLES:
        return None
    forecaster = residuals.forecaster
    is_origin = forecaster.likelihood.membership[forecaster.table["origin"]]
    moves = residuals.visits.split_columns(is_origin, ["stays", "moves"])
    return run_deviance_test([moves.sum_by_group(labels)], rng)


def check_embeddability(residuals: Residuals, rng: np.random.Generator) -> Outcome | None:
    """Test the table that fits worst against the best generator with unrestricted transitions."""
    forecaster = residuals.forecaster
    likelihood = forecaster.likelihood
    tables, names = pd.factorize(_label_tables(residuals))
    has_constant_rates = len(likelihood.segments.interval) == len(tables)
    has_constant_rates &= likelihood.segments.pieces is None
    if not len(names) or likelihood.has_latent_states or not has_constant_rates:
        return None
    if forecaster.model.extension_names:
        return None
    matrices = [_sum_table(residuals, tables == index, name) for index, name in enumerate(names)]
    worst = max(matrices, key=lambda cells: cells.compute_deviances(cells.observed).sum())
    outcome = run_deviance_test([worst], rng)
    if outcome is not None and outcome.p_value * len(names) < _SEARCH_P_VALUE:
        closest = _fit_generator(worst, forecaster.model.state_space.is_transient)
        outcome = run_deviance_test([closest], rng)
    return outcome and Outcome(min(outcome.p_value * len(names), 1.0), outcome.detail)


def _sum_table(residuals: Residuals, is_member: np.ndarray, name: str) -> Cells:
    """Return one table as a square matrix over the states."""
    forecaster, visits = residuals.forecaster, residuals.visits
    states = forecaster.model.fitted_data.states
    origins = np.where(is_member, forecaster.table["origin"], -1)
    matrix = create_summing_matrix(origins, len(states))
    return replace(
        visits,
        observed=matrix @ visits.observed,
        expected=matrix @ visits.expected,
        row_labels=[f"{name}, from {state}" for state in states],
    )


def _fit_generator(table: Cells, is_transient: np.ndarray) -> Cells:
    """Return `table` with the expected counts of its maximum-likelihood generator."""
    sizes = table.observed.sum(1, keepdims=True)
    identity = np.eye(len(sizes))
    proportions = np.where(sizes > 0, table.observed / np.maximum(sizes, 1), identity)
    is_free = np.broadcast_to(is_transient[:, None], identity.shape).copy()
    generator, _ = fit_counts(table.observed, is_free, proportions)
    return replace(table, expected=sizes * compute_expm(generator))
