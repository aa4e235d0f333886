"""Simulated arguments of the propagation kernels, and their results from SciPy."""

import numpy as np
from scipy.linalg import expm

from bayes_ctmc.kernels.propagation import END, ENTRIES, TIME, TRANSITIONS

TOTAL_KINDS = [END, TIME, ENTRIES, TRANSITIONS]
DISCOUNT_RATE = 0.05
# Periods, durations, output mask and spans.
STEPS = tuple(map(np.array, ([0, 0, 1], [0.01, 1.3, 2.0], [True, False, True], [1.3, 1.3, 2.0])))


def build_chains(n, batch_size, row_count):
    """Return generators with two periods, a mask that stops the last state, and distributions."""
    rng = np.random.default_rng(n)
    generators = rng.uniform(size=(batch_size, 2, n, n))
    generators.flags.writeable = False
    return generators, np.arange(n) == n - 1, rng.dirichlet(np.ones(n), (batch_size, row_count))


def compute_expected_totals(chains, total_kind, discount_rate):
    """Integrate each step with the exponential of a block matrix (Van Loan)."""
    generators, is_stopped, distributions = chains
    identity = np.eye(n := len(is_stopped))
    totals = 0.0
    results = []
    for period, duration, is_output, _ in zip(*STEPS, strict=True):
        rates = generators[:, period] * (1 - identity) * ~is_stopped[:, None]
        block = np.tile(np.eye(2 * n, k=n), (len(rates), 1, 1))
        block[:, :n, :n] = rates - identity * (rates.sum(-1, keepdims=True) + discount_rate)
        distributions, times = np.split(distributions @ expm(duration * block)[:, :n], 2, axis=-1)
        counts = times[..., None] * rates[:, None]
        totals = totals + {ENTRIES: counts.sum(-2), TRANSITIONS: counts}.get(total_kind, times)
        if is_output:
            results.append(distributions if total_kind == END else totals)
    return np.stack(results, 1)
