import numpy as np
from scipy import stats

from bayes_ctmc.kernels.simulation import simulate_jump_paths


def test_jump_times_and_destinations_match_competing_exponentials():
    subject_count = 5000
    generators = np.array([[[[-4.0, 1, 3], [0, 0, 0], [0, 0, 0]]]])
    times = np.tile([0.0, 100.0], subject_count)
    generators.flags.writeable = times.flags.writeable = False
    zeros = np.zeros(subject_count, dtype=np.int64)
    subjects = zeros, zeros, 2 * np.arange(subject_count + 1)
    states = np.empty(len(times), dtype=np.int64)
    rng = np.random.default_rng(0)
    buffer, length = simulate_jump_paths(
        generators, np.array([np.inf]), subjects, times, np.ones(3, dtype=bool), rng, states
    )
    visits, jump_times, destinations = buffer[:length].reshape(-1, 3).T
    assert visits.tolist() == list(range(1, len(times), 2))
    assert destinations.tolist() == states[1::2].tolist()
    assert stats.kstest(jump_times, stats.expon(scale=1 / 4).cdf).pvalue > 1e-3
    assert stats.binomtest((destinations == 1).sum(), subject_count, 1 / 4).pvalue > 1e-3
