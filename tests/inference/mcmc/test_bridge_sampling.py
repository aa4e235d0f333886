from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bayes_ctmc.inference.mcmc.bridge_sampling import (
    estimate_log_normalizer,
    estimate_mode_probabilities,
)
from bayes_ctmc.inference.preconditioning import MixturePreconditioner


@pytest.mark.parametrize("expected", [-700.0, 3.0])
def test_log_normalizer_is_unbiased_with_calibrated_variance(expected):
    def compute_log_ratio(x):
        return expected + stats.t.logpdf(x, 5, 0.5) - stats.norm.logpdf(x)

    scores = []
    for rng in map(np.random.default_rng, range(100)):
        estimate, variance = estimate_log_normalizer(
            compute_log_ratio(0.5 + rng.standard_t(5, (4, 250))),
            compute_log_ratio(rng.normal(size=2000)),
        )
        scores.append((estimate - expected) / variance**0.5)
    assert abs(np.mean(scores)) < 0.35
    assert np.std(scores) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("seed", range(20))
def test_mode_probabilities_match_mixture_weights(seed):
    rng = np.random.default_rng(seed)
    centers = np.array([[-20.0, 0], [20, 0]])
    scales = [0.7, 1.5]
    modes = [stats.multivariate_normal(x, s**2) for x, s in zip(centers, scales, strict=True)]
    density = SimpleNamespace(
        compute_log_density=lambda x: np.logaddexp(
            np.log(2) + modes[0].logpdf(x), np.log(8) + modes[1].logpdf(x)
        ),
        compute_positions=lambda theta: theta,
    )
    preconditioner = MixturePreconditioner(
        density, centers, np.tile(np.eye(2), (2, 1, 1)), np.log([0.5, 0.5])
    )
    chains = [rng.normal(0, scale, (4, 500, 2)) for scale in scales]
    draws = [mode.rvs(300, rng) for mode in modes]
    result = estimate_mode_probabilities(preconditioner, chains, draws, rng, max_proposals=50_000)
    assert result.errors.max() <= 0.005
    assert result.probabilities == pytest.approx([0.2, 0.8], abs=4 * result.errors.max())
