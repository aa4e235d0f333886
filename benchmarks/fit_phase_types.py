"""Fit the tables of bayes_ctmc/model/extensions/phase_tables.py, and print them with their errors.

Each log rate of a Coxian chain is a polynomial in the log shape. The coefficients minimise the
Hellinger distance to the target's probabilities on a geometric grid of times.
"""

import numpy as np
from scipy import stats
from scipy.linalg import block_diag, expm
from scipy.optimize import least_squares

SHORT, LONG = 5, 16
TARGETS = {
    ("weibull", SHORT): (stats.weibull_min, 0.4, 2.4),
    ("gamma", SHORT): (stats.gamma, 0.25, 5.0),
    ("weibull", LONG): (stats.weibull_min, 1.5, 5.0),
    ("gamma", LONG): (stats.gamma, 2.5, 16.0),
}
DOUBLING_COUNT = 11


def get_first_times(phase_count):
    count = 3 if phase_count == SHORT else 6
    return 2.0 ** (np.arange(count) / count - 6)


def compute_survival(table, log_shapes):
    """Return the survival function on the grid, and the rates, for chains with a mean of one."""
    count = (len(table) + 1) // 2
    powers = np.vander(log_shapes, table.shape[1], increasing=True)
    rates = np.exp((powers @ table.T).clip(-30, 12))
    phases = np.arange(count)
    matrices = np.zeros((len(rates), count, count))
    matrices[:, phases[:-1], phases[1:]] = rates[:, count:]
    matrices[:, phases, phases] = -rates[:, :count] - matrices.sum(2)
    means = np.linalg.inv(-matrices)[:, 0].sum(1)
    times = get_first_times(count)[:, None, None]
    probabilities = expm((matrices * means[:, None, None])[:, None] * times)
    survival = []
    for _ in range(DOUBLING_COUNT):
        survival.append(probabilities[:, :, 0].sum(-1))
        probabilities = probabilities @ probabilities
    return np.hstack(survival), rates * means[:, None]


def create_parameterization(phase_count):
    """Return a basis over the rates, the starting coefficients, and the mask of free ones."""
    if phase_count == SHORT:
        start = np.zeros((2 * SHORT - 1, 5))
        start[:SHORT, 1] = np.linspace(-3, 1, SHORT)
        start[SHORT:, 0] = np.linspace(1.8, 0.3, SHORT - 1)
        # The exit rates have no constant term, so that a shape of one is exactly exponential.
        is_free = np.ones(start.shape, bool)
        is_free[:SHORT, 0] = False
        return np.eye(len(start)), start, is_free
    # A long chain advances at one rate, and its exit rates are a smooth function of the phase.
    x = np.arange(1, LONG + 1) / LONG
    basis = block_diag(np.c_[np.ones(LONG), np.log(x), x**4, x == 1], np.zeros((LONG - 1, 0)))
    start = np.zeros((4, 3))
    start[:2, :2] = [[-1, 0], [0, 2]]
    return basis, start, np.ones(start.shape, bool)


def fit_table(phase_count, distribution, lower, upper):
    """Return the coefficients, and the largest error in the survival function by shape."""
    log_shapes = np.linspace(np.log(lower), np.log(upper), 15 if phase_count == SHORT else 7)
    shapes = np.exp(log_shapes)[:, None]
    times = np.outer(2.0 ** np.arange(DOUBLING_COUNT), get_first_times(phase_count)).ravel()
    target = distribution.sf(times * distribution.mean(shapes), shapes)
    basis, table, is_free = create_parameterization(phase_count)

    def compute_roots(survival):
        return np.sqrt(abs(np.diff(survival, prepend=1, append=0)) + 1e-7)

    def compute_residuals(coefficients):
        table[is_free] = coefficients
        survival, rates = compute_survival(basis @ table, log_shapes)
        errors = compute_roots(survival) - compute_roots(target)
        # Fast phases lengthen the uniformization series, so they are penalised.
        return np.r_[errors.ravel(), 6e-4 * rates.ravel(), 1e-3 * coefficients]

    table[is_free] = least_squares(compute_residuals, table[is_free], max_nfev=60).x
    rounded = (basis @ table).round(4)
    survival, rates = compute_survival(rounded, log_shapes)
    return rounded, np.c_[shapes, abs(survival - target).max(1), rates.max(1)]


if __name__ == "__main__":
    for (name, phase_count), target in TARGETS.items():
        coefficients, errors = fit_table(phase_count, *target)
        print(name, phase_count)
        print(coefficients.tolist(), "shape, error, fastest rate:", errors.round(4), sep="\n")
