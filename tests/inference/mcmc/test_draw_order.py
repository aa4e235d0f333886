import json

import arviz as az
import numpy as np
import pytest

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.inference.mcmc import adaptive_sampling
from benchmarks.mode_cases import create_ring_model
from tests.inference.sampling_cases import TABLE, fit

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.fixture(scope="module")
def posterior():
    return fit(create_ring_model())


def get_first_rate(posterior):
    return posterior.posterior["rate"].values[..., 0].ravel()


@pytest.mark.parametrize("draws", [slice(400), slice(-400, None), slice(None, None, 2)])
def test_slices_hold_the_modes_in_proportion(posterior, draws):
    labels = posterior.sample_stats["mode"].isel(draw=draws)
    assert float(labels.mean()) == pytest.approx(float(posterior["modes/mass"][1]), abs=0.04)


def test_whole_chains_pass_arviz_diagnostics(posterior):
    summary = az.summary(posterior, round_to="none")
    assert summary["r_hat"].max() < 1.01
    assert summary["ess_bulk"].min() > 2000
    assert set(bc.mode_summary(posterior)["kind"]) == {"alias"}


def test_independent_fits_pair_independently(posterior):
    first = get_first_rate(posterior)
    second = get_first_rate(fit(create_ring_model(), seed=2))
    assert (first - second).std() == pytest.approx(2**0.5 * first.std(), rel=0.05)


def test_fits_to_different_data_with_one_seed_are_independent():
    models = [bc.Model(bc.read_counts(np.add(TABLE, k), interval=1, unit="year")) for k in (0, 1)]
    assert abs(np.corrcoef([get_first_rate(fit(model)) for model in models])[0, 1]) < 0.08


def test_stuck_chain_in_one_mode_warns(monkeypatch):
    run_chains = adaptive_sampling.run_chains

    def run_with_stuck_chain(configs, *arguments):
        chains = run_chains(configs, *arguments)
        chains[-1] = chains[-1]._replace(z=0.01 * chains[-1].z + 1)
        return chains

    monkeypatch.setattr(adaptive_sampling, "run_chains", run_with_stuck_chain)
    monkeypatch.setattr(adaptive_sampling, "MAX_ATTEMPTS", 1)
    with pytest.warns(bc.FitWarning, match="have not mixed"):
        posterior = fit(create_ring_model())
    assert bc.mode_summary(posterior)["r_hat"].max() > 1.1


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_run_with_a_divergence_is_kept_and_reported(monkeypatch, method):
    model = bc.Model(bc.read_counts(TABLE, interval=1, unit="year"))
    expected = fit(model, method=method)
    run_chains = adaptive_sampling.run_chains

    def run_with_one_divergence(configs, *arguments):
        chains = run_chains(configs, *arguments)
        chains[0].statistics["diverging"][0] = configs[0].draws == 1000
        return chains

    monkeypatch.setattr(adaptive_sampling, "run_chains", run_with_one_divergence)
    with pytest.warns(bc.FitWarning, match="1 of 4000 draws diverged"):
        posterior = fit(model, method=method)
    assert posterior.posterior["rate"].equals(expected.posterior["rate"])
    assert json.loads(posterior.attrs["divergences_by_attempt"]) == [1]


def test_interval_ranking_does_not_depend_on_draw_order(posterior):
    order = np.argsort(posterior.sample_stats["mode"].values[0], kind="stable")
    by_mode = posterior.isel(chain=[0], draw=order)
    ratios = [
        bc.rank_intervals(draws, [0.3], sample_size=2000)["sd_ratio"].item()
        for draws in (posterior, by_mode)
    ]
    assert ratios[1] == pytest.approx(ratios[0], abs=0.03)
    assert ratios[1] < 0.2


def test_unpaired_array_parameter_is_independent_of_the_rates(posterior):
    cost = decision.Parameter("cost", get_first_rate(posterior))
    strategy = decision.Strategy(posterior, costs={0: cost}, utilities={1: 1})
    analysis = decision.evaluate(
        {"usual": strategy}, start=0, horizon=0.1, discount=0, paired=False, random_seed=0
    )
    assert abs(np.corrcoef(cost.distribution, analysis.effect["usual"])[0, 1]) < 0.06
