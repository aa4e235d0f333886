"""Posterior predictive replicates of the outcomes of hidden states."""

import numpy as np
import pytest

import bayes_ctmc as bc


def test_replicates_have_the_distribution_and_persistence_of_the_outcome():
    rng = np.random.default_rng(1)
    generator = bc.as_generator([[-0.1, 0.1], [0.1, -0.1]], ["well", "ill"], "year")
    frame = bc.simulate_visits(generator, range(5), subjects=200, start=[0.5, 0.5], random_seed=rng)
    frame["score"] = rng.normal(np.where(frame.pop("state") == "ill", 20, 10), 2)
    frame.loc[::7, "score"] = np.nan
    data = bc.read_visits(
        frame, subject="subject", time="time", unit="year", states=["well", "ill"]
    )
    model = bc.Model(data, outcomes={"score": bc.Outcome("normal")})
    result = bc.sample_posterior_predictive(
        bc.fit_laplace(model, draws=100, random_seed=1), random_seed=1
    )
    observed, replicated = result.observed_data["score"], result.posterior_predictive["score"]
    assert observed.values.tolist() == frame["score"].dropna().tolist()
    assert replicated.shape == (1, 100, observed.size)
    levels = [0.05, 0.3, 0.7, 0.95]
    assert replicated.quantile(levels).values == pytest.approx(observed.quantile(levels), abs=0.6)
    # A forecast knows the earlier visits, but not the value that it replicates.
    assert 0.5 < np.corrcoef(replicated.mean(("chain", "draw")), observed)[0, 1] < 0.8
