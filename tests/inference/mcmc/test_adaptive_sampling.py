import json
import warnings

import numpy as np
import pymc as pm
import pytest
from scipy.linalg import expm
from scipy.special import logsumexp

import bayes_ctmc as bc
from tests.cases import count_model, load_case, msm_model
from tests.inference.sampling_cases import (
    compute_quadrature,
    create_ring,
    create_two_rate_generator,
    fit,
    get_log_rates,
)

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize(
    ("name", "seeds"),
    [(name, 3) for name in ("two_state", "two_state_flat", "asthma_seretide", "asthma_fluticasone")]
    + [
        (f"ring{name}", 10)
        for name in ("3_plateau", "3_second_interval", "4_aliased", "6_uneven", "6_free", "5_decoy")
    ],
)
def test_posteriors_match_references(reference, name, seeds):
    case = load_case(reference, "posteriors.json", name)
    model = count_model(case)
    for seed in range(seeds):
        posterior = fit(model, seed)
        logs, spread = get_log_rates(posterior), np.array(case["log_rate_sd"])
        assert json.loads(posterior.attrs["problems"]) == []
        assert not posterior.sample_stats["diverging"].any()
        assert abs((logs.mean(0) - case["log_rate_mean"]) / spread).max() < 0.2
        assert logs.std(0) == pytest.approx(spread, rel=0.2)
        if "p_forward" in case:
            forward, backward = np.split(posterior.posterior["rate"].values, 2, axis=-1)
            assert (forward.sum(-1) > backward.sum(-1)).mean() == pytest.approx(
                case["p_forward"], abs=0.03
            )


def test_ring_with_exits_has_quadrature_masses():
    forward, backward = create_ring(5)
    fixed = {(0, 5): 0.02, (3, 5): 0.03, (1, 3): 0.01}

    def build(rates):
        known = [np.full(np.shape(rates[0]), rate) for rate in fixed.values()]
        return create_two_rate_generator(
            6, [forward, backward, *([move] for move in fixed)], [*rates, *known]
        )

    counts = np.round(2000 * expm(1.1 * build([3.25, 0.25])))
    data = bc.read_counts(counts, interval=1.1, unit="year")
    model = bc.Model(
        data,
        [*forward, *backward, *fixed],
        shared_rates=[forward, backward],
        fixed_rates=fixed,
        rate_prior=pm.LogNormal.dist(0, 1.5),
    )
    rates, weights = compute_quadrature(counts, 1.1, build)
    expected, posterior = weights[rates[0] > rates[1]].sum(), fit(model)
    assert 0.05 < expected < 0.97
    assert (np.diff(get_log_rates(posterior)) < 0).mean() == pytest.approx(expected, abs=0.02)
    assert sorted(posterior["modes/mass"].values) == pytest.approx(
        sorted([expected, 1 - expected]), abs=0.02
    )


def test_each_trial_arm_has_separate_aliases():
    groups = create_ring(6)
    model_of = lambda rates: create_two_rate_generator(6, groups, rates)
    tables = {
        arm: np.round(6000 * expm(model_of(rates)))
        for arm, rates in {0: (3.9, 0.5), 1: (4.1, 0.6)}.items()
    }
    data = bc.combine(
        {arm: bc.read_counts(t, interval=1, unit="year") for arm, t in tables.items()}, by="arm"
    )
    model = bc.Model(
        data,
        [*groups[0], *groups[1]],
        shared_rates=groups,
        covariates="arm",
        shared_effects={"arm": groups},
        rate_prior=pm.LogNormal.dist(0, 1.5),
        effect_prior=pm.Normal.dist(0, 3),
    )
    # With rates at the arms' midpoint, this prior makes the arms independent, each of variance 4.5.
    posterior, forward = fit(model), []
    for arm, table in tables.items():
        rates, weights = compute_quadrature(table, 1, model_of, (0, 4.5**0.5))
        generator = bc.generator(posterior, at={"arm": arm}).values
        forward.append(generator[..., 0, 1] > generator[..., 1, 0])
        assert forward[-1].mean() == pytest.approx(weights[rates[0] > rates[1]].sum(), abs=0.03)
    assert posterior["modes"].sizes["mode"] == 4
    assert (forward[0] & forward[1]).mean() == pytest.approx(
        forward[0].mean() * forward[1].mean(), abs=0.03
    )


def test_scheduled_visits_have_the_aliases_of_their_counts():
    groups = create_ring(6)
    generator = bc.as_generator(create_two_rate_generator(6, groups, (3.9, 0.5)), unit="year")
    frame = bc.simulate_visits(
        generator, range(6), subjects=3000, start=np.full(6, 1 / 6), random_seed=0
    )
    visits = bc.read_visits(frame, subject="subject", time="time", state="state", unit="year")
    model = bc.Model(
        visits, [*groups[0], *groups[1]], shared_rates=groups, rate_prior=pm.LogNormal.dist(0, 1.5)
    )
    rates, weights = compute_quadrature(
        np.asarray(visits.counts()), 1, lambda r: create_two_rate_generator(6, groups, r)
    )
    expected = weights[rates[0] > rates[1]].sum()
    assert 0.1 < expected < 0.9
    assert (np.diff(get_log_rates(fit(model))) < 0).mean() == pytest.approx(expected, abs=0.02)


def test_cav_matches_importance_sampling(reference):
    case, model = msm_model(reference, "cav_panel", rate_prior=pm.LogNormal.dist(-2, 2))
    logs, rng = get_log_rates(fit(model)), np.random.default_rng(0)
    centre, factor = np.log(case["mle"]["rate"]), np.linalg.cholesky(np.cov(logs.T))
    z = rng.standard_t(8, (4000, 7))
    proposals = centre + z @ factor.T
    weights = [
        bc.log_likelihood(model, q) for q in model.state_space.create_generators(np.exp(proposals))
    ]
    weights += (4.5 * np.log1p(z**2 / 8) - (proposals + 2) ** 2 / 8).sum(1)
    expected = np.exp(weights - logsumexp(weights)) @ proposals
    assert abs((logs.mean(0) - expected) / logs.std(0)).max() < 0.12


def test_persistent_divergences_are_reported(monkeypatch):
    monkeypatch.setattr("bayes_ctmc.inference.mcmc.adaptive_sampling.MAX_ADAPTATION_RUNS", 1)
    model = bc.Model(bc.load_asthma("Seretide"), absorbing=["TF"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(model, draws=300, target_accept=0.05, method="nuts")
    assert any("diverged" in str(warning.message) for warning in caught)
