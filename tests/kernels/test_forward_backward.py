import itertools

import numpy as np
from numpy.testing import assert_allclose
from scipy.linalg import expm

from .terms import (
    RATES,
    assert_matches_reference,
    build_generator,
    build_pack,
    differentiate,
    run_kernel,
)

EMISSIONS = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1], [0.7, 0.3, 0]])
HIDDEN = {"misclassification": [(0, 1), (1, 0)]}
TIMES = [0, 0.5, 1.7, 2, 3.5]
OBSERVED = [0, 1, 0, 1, 2]


def enumerate_paths(rates, emissions):
    """Return the log of the joint probability of OBSERVED, summed over every hidden path."""
    matrices = [expm(duration * build_generator(rates)) for duration in np.diff(TIMES)]
    probability = 0.0
    for path in itertools.product(range(3), repeat=len(TIMES)):
        steps = [
            matrix[pair] for matrix, pair in zip(matrices, itertools.pairwise(path), strict=True)
        ]
        probability += emissions[3, path[0]] * np.prod(steps) * emissions[path, OBSERVED].prod()
    return np.log(probability)


def test_misclassified_visits_match_enumerated_paths():
    pack = build_pack([(0, *visit) for visit in zip(TIMES, OBSERVED, strict=True)], HIDDEN)
    log_likelihood, gradient, emissions_gradient, _ = run_kernel(pack, RATES, EMISSIONS)
    assert_allclose(log_likelihood, enumerate_paths(RATES, EMISSIONS), rtol=1e-10)
    expected = differentiate(lambda rates: enumerate_paths(rates, EMISSIONS), RATES)
    assert_allclose(gradient[0], expected, rtol=1e-7)

    is_positive = EMISSIONS > 0

    def vary_emissions(values):
        emissions = EMISSIONS.copy()
        emissions[is_positive] = values
        return enumerate_paths(RATES, emissions)

    expected = differentiate(vary_emissions, EMISSIONS[is_positive])
    assert_allclose(emissions_gradient[is_positive], expected, rtol=1e-7)


def test_censored_visit_sums_over_its_states():
    pack = build_pack([(0, 0, 0), (0, 1, 9), (0, 3, 2)], censored={9: [0, 1]})

    def compute_expected(rates):
        generator = build_generator(rates)
        return np.log(expm(generator)[0, :2] @ expm(2 * generator)[:2, 2])

    assert_matches_reference(pack, compute_expected)


def test_long_sequence_does_not_underflow():
    observed = np.random.default_rng(0).integers(2, size=2000)
    pack = build_pack([(0, time, state) for time, state in enumerate(observed)], HIDDEN)
    matrix = expm(build_generator(RATES))
    predicted = EMISSIONS[3]
    expected = 0.0
    for state in observed:
        joint = predicted * EMISSIONS[:3, state]
        expected += np.log(joint.sum())
        predicted = joint / joint.sum() @ matrix
    assert expected < np.log(1e-308)
    assert_allclose(run_kernel(pack, RATES, EMISSIONS)[0], expected, rtol=1e-10)
