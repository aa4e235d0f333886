import itertools

import numpy as np
import pymc as pm
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity
from bayes_ctmc.inference.mcmc import pilots
from bayes_ctmc.inference.mode_search import search
from bayes_ctmc.inference.mode_search.search import estimate_unseen_share, find_optima
from bayes_ctmc.inference.mode_search.starts import StartProposer
from bayes_ctmc.inference.mode_search.symmetries import Symmetries
from benchmarks.mode_cases import (
    compute_ring_masses,
    create_hidden_model,
    create_mixture_prior_model,
    create_ring_model,
    create_stage_model,
)
from tests.inference.sampling_cases import TABLE, fit

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture
def without_random_starts(monkeypatch):
    """Disable the random search, so that only the symmetries can find other modes."""
    monkeypatch.setattr(search, "STRICT_MAX_UNSEEN_SHARE", 1.0)


def find_values(model):
    result = find_optima(NumbaDensity(model), np.random.default_rng(0))
    return np.array([optimum.values for optimum in result.optima])


@pytest.mark.parametrize(
    ("create_model", "count"), [(create_hidden_model, 1), (create_stage_model, 3)]
)
def test_relabelling_preserves_the_likelihood(create_model, count):
    density = NumbaDensity(create_model())
    values = np.random.default_rng(0).normal(-1, 1, density.dimension)
    images = np.array(list(Symmetries(density.model).relabel_states(values)))
    assert len(images) == count
    assert (abs(images - values).max(1) > 0.1).all()
    assert density.compute_log_likelihood(images) == pytest.approx(
        float(density.compute_log_likelihood(values)), abs=1e-5
    )


def test_hidden_states_give_two_relabellings_of_equal_mass(without_random_starts):
    summary = bc.mode_summary(fit(create_hidden_model(), draws=200, chains=2))
    assert summary["mass"].groupby("mode").first().values == pytest.approx([0.5, 0.5], abs=0.03)
    assert set(summary["kind"]) == {"relabelling"}


def test_every_order_of_unobserved_stages_is_found(monkeypatch):
    # The default start is a saddle point, so the minimum number of random starts is kept.
    monkeypatch.setattr(search, "STRICT_MAX_UNSEEN_SHARE", 0.99)
    orders = {tuple(np.argsort(values)) for values in find_values(create_stage_model())}
    assert orders == set(itertools.permutations(range(3)))


def test_mixture_prior_has_quadrature_masses(without_random_starts):
    posterior = fit(create_mixture_prior_model())
    rates = np.exp(np.log([0.15, 1]) + 0.1 * np.polynomial.hermite_e.hermegauss(30)[0][:, None])
    likelihoods = np.exp(-6 * rates) * (1 - np.exp(-rates)) ** 3
    masses = np.polynomial.hermite_e.hermegauss(30)[1] @ likelihoods
    upper_share = float((posterior.posterior["rate"] > 0.4).mean())
    assert upper_share == pytest.approx(masses[1] / masses.sum(), abs=0.02)
    assert set(bc.mode_summary(posterior)["kind"]) == {"different explanation"}


def test_mode_survives_when_its_pilot_chain_leaves(monkeypatch):
    run_chains = pilots.run_chains

    def start_free_chains_in_first_mode(configs, *arguments):
        first = configs[0].preconditioner
        if len(first.centers) > 1:
            return run_chains(configs, *arguments)
        chains = run_chains([configs[0]] * len(configs), *arguments)
        return [
            chain._replace(z=config.preconditioner.whiten(first.unwhiten(chain.z, 0), 0))
            for config, chain in zip(configs, chains, strict=True)
        ]

    monkeypatch.setattr(pilots, "run_chains", start_free_chains_in_first_mode)
    masses = fit(create_mixture_prior_model())["modes/mass"].values
    assert masses == pytest.approx([0.628, 0.372], abs=0.02)


def test_search_evidence_is_recorded():
    posterior = bc.fit_laplace(create_mixture_prior_model(), random_seed=0)
    assert posterior.attrs["search_optima"] == 2
    assert posterior.attrs["search_random_starts"] == 18
    assert 0 < posterior.attrs["search_unseen_share"] <= 0.02


def test_each_pooled_group_has_both_aliases(without_random_starts):
    values = find_values(create_ring_model(group_count=2))
    log_rates = values[:, None, :2] + values[:, 2:6].reshape(-1, 2, 2)
    directions = {tuple(row) for row in log_rates.argmax(-1).tolist()}
    assert directions == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_modes_of_a_pooled_ring_have_their_masses_by_quadrature():
    masses = fit(create_ring_model(group_count=2))["modes/mass"].values
    assert np.sort(masses) == pytest.approx(np.sort(compute_ring_masses()), abs=0.03)


@pytest.mark.parametrize("prior", [None, pm.Uniform.dist(0.01, 5), pm.Gamma.dist(2, 3)])
def test_observed_states_and_unimodal_priors_have_no_symmetry(prior):
    model = bc.Model(bc.read_counts(TABLE, interval=1, unit="year"), rate_prior=prior)
    assert not StartProposer(model, np.random.default_rng(0)).expects_modes


def test_unseen_share_matches_simulation_from_its_prior():
    rng = np.random.default_rng(0)
    unseen_shares = []
    for optimum_count in np.repeat(np.arange(2, 25), 1000):
        basins = rng.dirichlet(np.ones(optimum_count))
        is_unseen = rng.multinomial(10, basins) == 0
        if (~is_unseen).sum() == 2:
            unseen_shares.append(basins[is_unseen].sum())
    assert estimate_unseen_share(2, 10) == pytest.approx(np.mean(unseen_shares), abs=0.01)
