"""Entries and their gradient from full transition matrices, and from exactly timed sojourns.

This costs more for each distinct interval than uniformization, but applies to any rates.
"""

from numpy import ndarray

from . import fields as f
from .expm import ADJOINT, GRADIENT, MIN_SHALLOW_VALUE, backpropagate_expm, compute_expm
from .jit import inner_kernel
from .packing import DerivativeArrays, TermArrays, get_field, get_slice
from .simd import clear, pad_length

_MIN_VALUE = 1e-250
# Each stage computes the entries that were too small for the one before.
_SHALLOW, _DEEP, _RESCALED = range(3)


@inner_kernel
def compute_matrix_entries(term: TermArrays, rates: ndarray, derivatives: DerivativeArrays) -> None:
    """Compute the entries whose VALUE is NaN, and add their derivatives."""
    ints, floats, work = term
    order = get_field(ints, ints, f.MATRIX_ORDER)
    patterns = get_field(ints, ints, f.ENTRY_PATTERN)
    times = get_field(ints, floats, f.ENTRY_TIME)
    values = get_field(ints, work, f.VALUE)
    first = 0
    while first < len(order):
        representative = order[first]
        end = first + 1
        if values[representative] == values[representative]:
            first = end
            continue
        while (
            end < len(order)
            and patterns[order[end]] == patterns[representative]
            and times[order[end]] == times[representative]
        ):
            end += 1
        # The group shares one matrix in the first two stages. In the last, each entry has its own.
        for index in range(first - _RESCALED, end):
            stage = index - first + _RESCALED if index < first else _RESCALED
            start, length = (index, 1) if stage == _RESCALED else (first, end - first)
            group = get_slice(order, start, length)
            total = 0.0
            for member in range(length):
                total += values[group[member]]
            if total != total:
                _compute_group(term, rates, derivatives, group, stage)
        first = end


@inner_kernel
def _compute_group(
    term: TermArrays,
    rates: ndarray,
    derivatives: DerivativeArrays,
    group: ndarray,
    stage: int,
) -> None:
    ints, floats, work = term
    is_rescaled = stage == _RESCALED
    weights, gradient, occupancy = derivatives
    origins = get_field(ints, ints, f.ORIGINS)
    destinations = get_field(ints, ints, f.DESTINATIONS)
    entry_origins = get_field(ints, ints, f.ENTRY_ORIGIN)
    columns = get_field(ints, ints, f.ENTRY_COLUMN)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    workspace = get_field(ints, work, f.EXPM_WORKSPACE)
    is_reachable = get_field(ints, work, f.REACHABILITY)
    n, m = len(is_reachable) // 2, len(origins)
    width = pad_length(n)
    row = get_field(ints, ints, f.ENTRY_PATTERN)[group[0]] * pad_length(m)
    size = n * width
    clear(workspace, 0, (ADJOINT + 1) * size)
    for edge in range(m):
        workspace[origins[edge] * width + destinations[edge]] = rates[row + edge]
        workspace[origins[edge] * width + origins[edge]] -= rates[row + edge]
    result_slot, log_factor = -1, 0.0
    origin, column = entry_origins[group[0]], columns[group[0]]
    if not is_rescaled or _restrict_to_paths(workspace, n, origin, column, is_reachable):
        time = get_field(ints, floats, f.ENTRY_TIME)[group[0]]
        depth = 1 if stage == _SHALLOW else n - 1
        result_slot, log_factor = compute_expm(workspace, n, time, is_rescaled, depth)

    for index in range(len(group)):
        entry = group[index]
        if values[entry] == values[entry]:
            continue
        column = columns[entry]
        offset = result_slot * size + entry_origins[entry] * width
        value = unit = 0.0
        if result_slot >= 0 and column < n:
            value = workspace[offset + column]
            unit = 1.0
        elif result_slot >= 0:
            for edge in range(m):
                if destinations[edge] == column - n:
                    value += workspace[offset + origins[edge]] * rates[row + edge]
                    unit += rates[row + edge]
        if not value > _MIN_VALUE + (MIN_SHALLOW_VALUE * unit if stage == _SHALLOW else 0.0):
            if is_rescaled or result_slot < 0:
                values[entry], log_scales[entry] = 1.0, f.LOG_ZERO
            continue
        values[entry], log_scales[entry] = value, log_factor
        cotangent = weights[entry] / value
        if column < n:
            workspace[ADJOINT * size + column * width + entry_origins[entry]] += cotangent
        elif len(gradient):
            for edge in range(m):
                if destinations[edge] == column - n:
                    adjoint_offset = ADJOINT * size + origins[edge] * width + entry_origins[entry]
                    workspace[adjoint_offset] += cotangent * rates[row + edge]
                    gradient[row + edge] += cotangent * workspace[offset + origins[edge]]
    if result_slot < 0 or not len(gradient):
        return
    backpropagate_expm(workspace, n, result_slot, not is_rescaled and not len(occupancy))
    for edge in range(m):
        offset = GRADIENT * size + origins[edge]
        diagonal = workspace[offset + origins[edge] * width]
        gradient[row + edge] += workspace[offset + destinations[edge] * width] - diagonal
    for state in range(len(occupancy)):
        occupancy[state] += workspace[GRADIENT * size + state * width + state]


@inner_kernel
def _restrict_to_paths(
    workspace: ndarray, n: int, origin: int, column: int, is_reachable: ndarray
) -> bool:
    """Remove the states on no path from `origin` to `column`; return whether a path exists.

    The remaining entries decay no more slowly than the target, so one scale factor suffices.
    """
    width = pad_length(n)
    for i in range(n):
        is_reachable[i] = i == origin
        is_reachable[n + i] = i == column if column < n else workspace[i * width + column - n] > 0
    has_changed = True
    while has_changed:
        has_changed = False
        for i in range(n):
            for j in range(n):
                if workspace[i * width + j] > 0 and is_reachable[i] > is_reachable[j]:
                    is_reachable[j] = 1.0
                    has_changed = True
                if workspace[i * width + j] > 0 and is_reachable[n + j] > is_reachable[n + i]:
                    is_reachable[n + i] = 1.0
                    has_changed = True
    min_diagonal = 0.0
    for i in range(n):
        if is_reachable[i] * is_reachable[n + i] and workspace[i * width + i] < min_diagonal:
            min_diagonal = workspace[i * width + i]
    for i in range(n):
        if not is_reachable[i] * is_reachable[n + i]:
            for j in range(n):
                workspace[i * width + j] = workspace[j * width + i] = 0.0
            workspace[i * width + i] = min_diagonal
    return is_reachable[n + origin] > 0


@inner_kernel
def compute_sojourn_entries(
    term: TermArrays, rates: ndarray, derivatives: DerivativeArrays
) -> None:
    """Compute the sojourn entries in closed form, and add their derivatives."""
    ints, floats, work = term
    weights, gradient, occupancy = derivatives
    origins = get_field(ints, ints, f.ORIGINS)
    destinations = get_field(ints, ints, f.DESTINATIONS)
    entry_origins = get_field(ints, ints, f.ENTRY_ORIGIN)
    columns = get_field(ints, ints, f.ENTRY_COLUMN)
    patterns = get_field(ints, ints, f.ENTRY_PATTERN)
    times = get_field(ints, floats, f.ENTRY_TIME)
    values, log_scales = get_field(ints, work, f.VALUE), get_field(ints, work, f.LOG_SCALE)
    n, m = len(get_field(ints, ints, f.OUT_START)) - 1, len(origins)
    for entry in range(len(get_field(ints, ints, f.MATRIX_ORDER)), len(times)):
        row = patterns[entry] * pad_length(m)
        origin = entry_origins[entry]
        destination = columns[entry] - 2 * n
        value = 1.0 if destination == origin else 0.0
        exit_rate = 0.0
        for edge in range(m):
            if origins[edge] == origin:
                exit_rate += rates[row + edge]
                is_jump = destinations[edge] == destination and rates[row + edge] > _MIN_VALUE
                value = rates[row + edge] if is_jump else value
                if len(gradient):
                    score = (1 / value if is_jump else 0) - times[entry]
                    gradient[row + edge] += weights[entry] * score
        values[entry] = value if value else 1.0
        log_scales[entry] = -exit_rate * times[entry] if value else f.LOG_ZERO
        if len(occupancy):
            occupancy[origin] += weights[entry] * times[entry]
