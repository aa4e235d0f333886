"""Transitions of Hamiltonian Monte Carlo with a few gradients each, on any density callback.

The integrator follows a standard normal exactly, and only the remainder by impulses (Shahbaba and
others, 2014), so its steps are long in any dimension. Momentum is partly kept between transitions
(Horowitz, 1991), and rejections are clustered by a non-reversible update of the acceptance
threshold (Neal, 2020), so that short trajectories do not become a random walk. A step whose energy
error is large is divided, as by Bou-Rabee and others (2025), so that one step size serves both the
bulk of the posterior and its stiff regions.

A *state* is a slot of the work array: the position, the momentum, the gradient and the log density.
"""

import math

from numpy import ndarray

from .callbacks import call_density
from .jit import inner_kernel, kernel
from .packing import get_slice

QUARTER_PERIOD = math.pi / 2
# Longer steps would be accepted as often on average, but too seldom in the tails.
MAX_STEP_SIZE = QUARTER_PERIOD / 2
MAX_ENERGY_ERROR = 1000.0
MAX_STEPS = 16
# A trajectory takes more than its budget of steps rather than fall short of this duration.
_MIN_DURATION = 0.9
_MOMENTUM_LIFETIME = math.pi
_THRESHOLD_DRIFT = 0.04
# A step is divided into 1, 3, 9 or this many parts: the fewest whose energy error is small enough.
_MAX_SUBSTEPS = 27
_MAX_STEP_ERROR = 2.0

# Slots of `work`: the chain's state, the ends of a step, and that step's reverse.
CURRENT, _STEP_START, _STEP_END, _REVERSED, SLOT_COUNT = range(5)
# Indices in `settings`. The step size adapts to TARGET_ACCEPT while TUNING_COUNT is positive.
STEP_SIZE, STEP_BUDGET, THRESHOLD, TARGET_ACCEPT, TUNING_COUNT, SETTING_COUNT = range(6)
# The columns of `out`, which are followed by the position.
DIVERGING, ENERGY, STEP, GRADIENT_COUNT, ACCEPTANCE, STATISTIC_COUNT = range(6)

type _Density = tuple[int, int, int]
"""The addresses of a callback and of its data, and its dimension."""


@inner_kernel
def _copy_state(work: ndarray, d: int, source: int, target: int, sign: float) -> float:
    """Copy a slot with its momentum times `sign`, and return its energy."""
    size = 3 * d + 1
    old, new = get_slice(work, source * size, size), get_slice(work, target * size, size)
    for k in range(size):
        new[k] = old[k]
    energy = -new[3 * d]
    for k in range(d, 2 * d):
        new[k] *= sign
        energy += new[k] * new[k] / 2
    return energy


@inner_kernel
def _integrate(
    density: _Density, work: ndarray, slot: int, step: float, count: int, row: ndarray
) -> float:
    """Advance a slot by `step` in `count` parts, and return its energy."""
    function, user_data, d = density
    start = slot * (3 * d + 1)
    z, momentum = get_slice(work, start, d), get_slice(work, start + d, d)
    gradient, log_density = get_slice(work, start + 2 * d, d), get_slice(work, start + 3 * d, 1)
    cosine, sine = math.cos(step / count), math.sin(step / count)
    impulse = sine / (1 + cosine)
    energy = 0.0
    for _ in range(count):
        for k in range(d):
            velocity = momentum[k] + impulse * (gradient[k] + z[k])
            momentum[k] = cosine * velocity - sine * z[k]
            z[k] = cosine * z[k] + sine * velocity
        row[GRADIENT_COUNT] += 1
        if call_density(function, user_data, z, gradient, log_density):
            return math.inf
        energy = -log_density[0]
        for k in range(d):
            momentum[k] += impulse * (gradient[k] + z[k])
            energy += momentum[k] * momentum[k] / 2
    return energy


@inner_kernel
def _take_step(density: _Density, work: ndarray, step: float, row: ndarray) -> tuple[float, bool]:
    """Advance _STEP_START. Return its energy, and whether the reverse step is divided alike."""
    d = density[2]
    count = 1
    while True:
        start_energy = _copy_state(work, d, _STEP_START, _STEP_END, 1.0)
        energy = _integrate(density, work, _STEP_END, step, count, row)
        if count == _MAX_SUBSTEPS or abs(energy - start_energy) <= _MAX_STEP_ERROR:
            break
        count *= 3
    is_reversible = energy < math.inf
    while count > 1 and is_reversible:
        count //= 3
        _copy_state(work, d, _STEP_END, _REVERSED, -1.0)
        error = _integrate(density, work, _REVERSED, step, count, row) - energy
        is_reversible = not abs(error) <= _MAX_STEP_ERROR
    _copy_state(work, d, _STEP_END, _STEP_START, 1.0)
    return energy, is_reversible


@inner_kernel
def _advance(
    density: _Density, work: ndarray, settings: ndarray, noise: ndarray, row: ndarray
) -> None:
    """Make one transition with the step in `row`, and complete that row."""
    d = density[2]
    step_size = settings[STEP_SIZE]
    step_count = 1
    # A trajectory of nearly twice this duration would only reflect the position.
    while (step_count + 0.5) * step_size < QUARTER_PERIOD and step_count < MAX_STEPS:
        if step_count >= settings[STEP_BUDGET] and step_count * step_size >= _MIN_DURATION:
            break
        step_count += 1
    persistence = math.exp(-step_count * step_size / _MOMENTUM_LIFETIME)
    # Long steps show that the density is nearly normal, where kept momentum only adds correlation.
    persistence *= 1 - step_size * step_size / (2 * MAX_STEP_SIZE * MAX_STEP_SIZE)
    noise_scale = math.sqrt(1 - persistence * persistence)
    for k in range(d):
        work[d + k] = persistence * work[d + k] + noise_scale * noise[k]
    energy = start_energy = _copy_state(work, d, CURRENT, _STEP_START, 1.0)
    is_reversible = True
    for _ in range(step_count):
        if is_reversible:
            energy, is_reversible = _take_step(density, work, row[STEP], row)
    error = energy - start_energy
    row[DIVERGING] = not error < MAX_ENERGY_ERROR
    ratio = 0.0
    if is_reversible and error < MAX_ENERGY_ERROR:
        ratio = math.exp(-error if error > -700 else 700.0)
    row[ACCEPTANCE] = ratio if ratio < 1 else 1.0
    threshold = settings[THRESHOLD] + _THRESHOLD_DRIFT
    settings[THRESHOLD] = threshold - 2 if threshold >= 1 else threshold
    if abs(settings[THRESHOLD]) < ratio:
        settings[THRESHOLD] /= ratio
        row[ENERGY] = _copy_state(work, d, _STEP_START, CURRENT, 1.0)
    else:
        row[ENERGY] = _copy_state(work, d, CURRENT, CURRENT, -1.0)
    for k in range(d):
        row[STATISTIC_COUNT + k] = work[k]


@kernel
def run_transitions(
    density: _Density, work: ndarray, settings: ndarray, noise: ndarray, out: ndarray
) -> None:
    """Fill a row of the flat array `out` for each row of `noise`, which is standard normal.

    On entry, each row's STEP holds a random multiple of the step size, and the rest is zero.
    """
    d = density[2]
    count, width = len(noise) // d, STATISTIC_COUNT + d
    if len(out) != count * width or len(work) != SLOT_COUNT * (3 * d + 1):
        raise ValueError("`noise`, `out` and `work` do not match the density's dimension.")
    for index in range(count):
        row = get_slice(out, index * width, width)
        row[STEP] *= settings[STEP_SIZE]
        _advance(density, work, settings, get_slice(noise, index * d, d), row)
        if settings[TUNING_COUNT]:
            gain = 2 / math.sqrt(settings[TUNING_COUNT] + 7)
            size = settings[STEP_SIZE] * math.exp(
                gain * (row[ACCEPTANCE] - settings[TARGET_ACCEPT])
            )
            settings[STEP_SIZE] = size if size < MAX_STEP_SIZE else MAX_STEP_SIZE
            settings[TUNING_COUNT] += 1
