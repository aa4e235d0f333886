"""Simulated paths, visit records and count tables, all from exact paths.

Each call gives one data set. A generator with `chain`, `draw` or `sample` dimensions, such as a
posterior's, contributes one draw, chosen by the seed and named in the table's ``attrs["draw"]``.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core.dimensions import DRAW_DIMENSIONS, PROFILE, STATE, TIME
from ...core.seeds import Seed
from ...core.validation import validate_duration
from ..embedding.transition_matrices import as_probabilities, get_single_matrix
from ..generator_batch import GeneratorBatch, LatentBatch, Start, parse_state_vector
from ..generators import Matrix, as_square_matrix, get_state_indices, get_state_labels
from .jump_paths import JumpPaths, draw_categories, draw_states
from .schedules import MAX_ROWS, SUBJECT, Schedule, build_subject_index

_BLOCK_SIZE = 1_000_000


def simulate_paths(
    generator: Matrix,
    horizon: float,
    *,
    subjects: Any = None,
    start: Start | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Every jump of each subject, for ``read_visits(..., exact_times=True)``.

    There is a row at time 0, one for each jump, and one at `horizon` unless the subject has been
    absorbed. `horizon` may be infinite if absorption is certain. `subjects` and `start` are as in
    `simulate_visits`.

    Examples
    --------
    >>> paths = simulate_paths([[-1, 1], [0, 0]], float("inf"), subjects=2, random_seed=1)
    >>> paths["state"].tolist()
    [0, 1, 0, 1]
    """
    rng = np.random.default_rng(random_seed)
    batch, draw = _select_draw(generator, rng)
    end = np.inf if horizon == np.inf else validate_duration(horizon, "horizon")
    labels = build_subject_index(subjects, _get_generator_labels(batch))
    schedule = Schedule.from_common_times(np.array([0.0, end]), labels)
    paths = _simulate_schedule(batch, schedule, start, np.ones(batch.n, dtype=bool), rng)
    return _build_table(batch, schedule, paths, batch.absorbing().all(0), draw)


def simulate_visits(
    generator: Matrix,
    times: Any,
    *,
    subjects: Any = None,
    start: Start | None = None,
    exact_entry: Any = (),
    misclassification: Matrix | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The state at each visit, with the columns `subject`, `time` and `state`.

    A subject's rows end once they are seen to be absorbed.

    Parameters
    ----------
    generator : generator
        A `subject` or `profile` dimension gives each subject their own. Periods run on the clock
        of `times`.
    times : sequence, sequence of sequences, mapping or DataFrame
        One schedule for everyone, or one for each subject. A DataFrame has a row for each visit,
        with the columns `subject` and `time`; its other columns are carried along.
    subjects : int or sequence, optional
        How many subjects share one schedule, or their labels.
    start : state, or mapping or vector of probabilities, optional
        The state at the first visit. By default it is taken from a `state` column of `times`, or
        else is the first state.
    exact_entry : list of states
        States, such as death, whose entry before the last visit adds a row at its exact time.
    misclassification : matrix, optional
        The probability of each observed state (column) given the true one (row). It applies to
        every visit, the first included. The truth goes in the column `hidden_state`.

    Examples
    --------
    >>> Q = [[-0.4, 0.4], [0.2, -0.2]]
    >>> simulate_visits(Q, [0, 1, 2.5], subjects=100, random_seed=1).shape
    (300, 3)
    """
    rng = np.random.default_rng(random_seed)
    batch, draw = _select_draw(generator, rng)
    schedule = Schedule.from_times(times, subjects, _get_generator_labels(batch))
    is_exact = batch.get_state_mask(exact_entry)
    paths = _simulate_schedule(batch, schedule, start, is_exact, rng)
    is_final = batch.absorbing().all(0)
    if misclassification is None:
        return _build_table(batch, schedule, paths, is_final, draw)
    emissions = _parse_emission_matrix(misclassification, batch.states, is_exact)
    # Follow-up ends at an observed state only if no transient state can emit it.
    implies_absorption = ~is_final @ emissions == 0
    observed = draw_categories(emissions, paths.states, rng)
    return _build_table(batch, schedule, paths, implies_absorption, draw, observed)


def simulate_counts(
    generator: Matrix, sizes: Any, interval: float = 1.0, *, random_seed: Seed = None
) -> pd.DataFrame:
    """A table of counts for `read_counts`: rows are states at time 0, columns at `interval`.

    Parameters
    ----------
    sizes : int, mapping or vector
        How many start in each state.

    Examples
    --------
    >>> simulate_counts([[-0.4, 0.4], [0.2, -0.2]], [100, 50], random_seed=1).sum(axis=1).tolist()
    [100, 50]
    """
    rng = np.random.default_rng(random_seed)
    batch, draw = _select_draw(generator, rng)
    if len(batch.values) > 1:
        raise ValueError(f"A table needs one generator: select from {batch.frame.dims[0]!r}.")
    visits = np.array([0.0, validate_duration(interval)])
    n = batch.n
    totals = parse_state_vector(batch.states, [sizes] * n if np.isscalar(sizes) else sizes, "sizes")
    if not ((totals >= 0) & (totals == totals.round())).all() or totals.sum() > MAX_ROWS:
        raise ValueError(
            f"`sizes` must be whole numbers, at most {MAX_ROWS:,} in all, not {totals.tolist()}."
        )
    cumulative_sizes = totals.cumsum()
    counts = np.zeros(n * n, dtype=np.int64)
    for first in range(0, int(cumulative_sizes[-1]), _BLOCK_SIZE):
        subjects = np.arange(first, min(first + _BLOCK_SIZE, cumulative_sizes[-1]))
        origins = np.searchsorted(cumulative_sizes, subjects, "right")
        times = np.tile(visits, len(origins))
        offsets = 2 * np.arange(len(origins) + 1)
        subjects = np.zeros(len(origins), dtype=np.int64)
        paths = _draw_paths(batch, subjects, origins, (times, offsets), np.zeros(n, bool), rng)
        counts += np.bincount(origins * n + paths.states[1::2], minlength=n * n)
    labels = pd.Index(batch.states, tupleize_cols=False)
    table = pd.DataFrame(counts.reshape(n, n), index=labels.rename("from"), columns=labels)
    table.attrs["draw"] = draw
    return table


def _select_draw(
    generator: Matrix, rng: np.random.Generator
) -> tuple[GeneratorBatch, dict[str, int]]:
    labeled = as_square_matrix(generator)
    draw = {
        dim: int(rng.integers(labeled.sizes[dim])) for dim in DRAW_DIMENSIONS if dim in labeled.dims
    }
    batch = GeneratorBatch.from_generator(labeled.isel(draw))
    if batch.frame.dims not in ((), (SUBJECT,), (PROFILE,)):
        raise ValueError(
            f"Simulation takes one generator, or one for each {SUBJECT!r} or {PROFILE!r}. "
            f"Select from the dimensions {batch.frame.dims}."
        )
    return batch, draw


def _get_generator_labels(batch: GeneratorBatch) -> pd.Index | None:
    """Return the subject or profile labels, or None if there is a single generator."""
    return batch.frame.get_index(batch.frame.dims[0]) if len(batch.values) > 1 else None


def _match_generators(batch: GeneratorBatch, schedule: Schedule) -> np.ndarray:
    """Return each subject's generator index: by label, or in order if labels are 0, 1, ..."""
    labels = _get_generator_labels(batch)
    subjects = schedule.subjects
    if labels is None:
        return np.zeros(len(subjects), dtype=np.int64)
    if not labels.is_unique:
        raise ValueError(f"The labels along {batch.frame.dims[0]!r} must be distinct.")
    indices = labels.get_indexer(subjects)
    if (indices >= 0).all():
        return indices
    if labels.equals(pd.RangeIndex(len(subjects))):
        return np.arange(len(subjects))
    raise ValueError(
        f"Subject {subjects[indices < 0].tolist()[0]!r} has no generator. The "
        f"{batch.frame.dims[0]!r} dimension needs one for each of {len(subjects)} subjects."
    )


def _simulate_schedule(
    batch: GeneratorBatch,
    schedule: Schedule,
    start: Start | None,
    is_recorded: np.ndarray,
    rng: np.random.Generator,
) -> JumpPaths:
    generator_indices = _match_generators(batch, schedule)
    if start is not None:
        probabilities = batch.parse_start(start)[:, 0]
        first_states = draw_categories(probabilities, generator_indices % len(probabilities), rng)
    elif STATE in schedule.columns:
        first_labels = schedule.columns[STATE].iloc[schedule.offsets[:-1]]
        codes, labels = pd.factorize(first_labels, use_na_sentinel=False)
        first_states = np.array(get_state_indices(batch.states, labels.tolist()))[codes]
    else:
        first_states = np.zeros(len(generator_indices), dtype=np.int64)
    visits = schedule.times, schedule.offsets
    return _draw_paths(batch, generator_indices, first_states, visits, is_recorded, rng)


def _draw_paths(
    batch: GeneratorBatch,
    chains: np.ndarray,
    first_states: np.ndarray,
    visits: tuple[np.ndarray, np.ndarray],
    is_recorded: np.ndarray,
    rng: np.random.Generator,
) -> JumpPaths:
    """Call `draw_states`; with latent states, after drawing each subject's component and phase."""
    if not isinstance(batch, LatentBatch):
        options = {"chains": chains, "period_starts": batch.starts, "recorded": is_recorded}
        return draw_states(batch.values, first_states, *visits, rng, **options)
    indices = batch.state_indices
    weights = batch.weights[:, None] * (indices == np.arange(batch.n)[:, None, None])
    rows = weights.reshape(len(weights) * batch.n, -1)
    components, phases = np.divmod(
        draw_categories(rows, chains * batch.n + first_states, rng), len(indices)
    )
    values = batch.values.swapaxes(1, 2).reshape(-1, len(batch.starts), len(indices), len(indices))
    options = {
        "chains": chains * batch.weights.shape[1] + components,
        "period_starts": batch.starts,
        "recorded": np.isin(np.arange(len(indices)), batch.first_phases[is_recorded]),
    }
    paths = draw_states(values, phases, *visits, rng, **options)
    return replace(paths, states=indices[paths.states], jump_states=indices[paths.jump_states])


def _parse_emission_matrix(
    matrix: Matrix, states: list[Hashable], is_exact: np.ndarray
) -> np.ndarray:
    labeled = as_probabilities(matrix)
    emissions = get_single_matrix(labeled)
    names = get_state_labels(labeled)
    if len(names) != len(states):
        raise ValueError(f"`misclassification` needs a row and a column for each of {states}.")
    if isinstance(matrix, pd.DataFrame | xr.DataArray):
        order = get_state_indices(names, states)
        emissions = emissions[np.ix_(order, order)]
    error_probabilities = emissions * ~np.eye(len(states), dtype=bool)
    if (is_confused := is_exact & (error_probabilities.any(0) | error_probabilities.any(1))).any():
        raise ValueError(
            f"Entry to {states[is_confused.argmax()]!r} is exact, so it cannot be misclassified. "
            "Its row and column need zeros off the diagonal."
        )
    return emissions


def _build_table(
    batch: GeneratorBatch,
    schedule: Schedule,
    paths: JumpPaths,
    is_final: np.ndarray,
    draw: dict[str, int],
    observed: np.ndarray | None = None,
) -> pd.DataFrame:
    """Merge visits and jumps; a subject's rows end at the first state in `is_final`."""

    def merge_jumps(at_visits: np.ndarray, at_jumps: np.ndarray) -> np.ndarray:
        return np.insert(at_visits, paths.jump_visits, at_jumps)

    visit = merge_jumps(np.arange(len(paths.states)), paths.jump_visits - 1)
    subject_indices = np.repeat(np.arange(len(schedule.subjects)), np.diff(schedule.offsets))[visit]
    times = merge_jumps(schedule.times, paths.jump_times)
    states = merge_jumps(paths.states if observed is None else observed, paths.jump_states)
    is_terminal = is_final[states]
    terminal_counts = is_terminal.cumsum() - is_terminal
    first_rows = np.flatnonzero(np.diff(subject_indices, prepend=-1))
    is_kept = (terminal_counts == terminal_counts[first_rows][subject_indices]) & np.isfinite(times)
    labels = pd.Index(batch.states, tupleize_cols=False)
    columns = {
        SUBJECT: schedule.subjects[subject_indices[is_kept]],
        TIME: times[is_kept],
        STATE: labels[states[is_kept]],
    }
    if observed is not None:
        columns["hidden_state"] = labels[merge_jumps(paths.states, paths.jump_states)[is_kept]]
    extra_columns = schedule.columns.drop(columns=list(columns), errors="ignore")
    extra_columns = extra_columns.iloc[visit[is_kept]].reset_index(drop=True)
    table = pd.concat([pd.DataFrame(columns), extra_columns], axis=1)
    table.attrs["draw"] = draw
    return table
