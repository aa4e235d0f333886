"""ModelSpec: immutability and round trips."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort
from tests.families import FAMILIES, read_table


@pytest.mark.parametrize("name", FAMILIES)
def test_spec_round_trip(name):
    model = FAMILIES[name][0]()
    spec = model.spec
    copies = bc.ModelSpec.from_json(spec.to_json()), bc.ModelSpec.from_toml(spec.to_toml())
    for copy in (*copies, pickle.loads(pickle.dumps(spec))):
        assert copy == spec
        pd.testing.assert_frame_equal(bc.Model.from_spec(model.data, copy).priors, model.priors)


def test_options_are_copied_and_frozen(tmp_path):
    fixed, transitions, shared = (
        {("ill", "well"): 0.05},
        [list(pair) for pair in ILLNESS],
        [[ILLNESS[1], ILLNESS[3]]],
    )
    model = bc.Model(read_table(), transitions, fixed_rates=fixed, shared_rates=shared)
    fixed["ill", "well"] = 0.5
    transitions[0][1] = "dead"
    shared[0].pop()
    with pytest.raises(TypeError):
        model.fixed_rates["ill", "well"] = 0.5
    assert replace(model).priors.equals(model.priors)
    bc.save_posterior(bc.sample_prior(model, draws=2), tmp_path / "fit.nc")
    generators = bc.generator(bc.load_posterior(tmp_path / "fit.nc"))
    np.testing.assert_allclose(generators.sel(from_state="ill", to_state="well"), 0.05)


def test_interval_labels_survive_saving(tmp_path):
    frame = cohort().assign(
        state=lambda rows: pd.cut(rows["state"].str.len() + rows.index % 2, [0, 4, 9])
    )
    data = bc.read_visits(frame, subject="id", time="t", state="state", unit="year")
    model = bc.Model(data, fixed_rates={data.states: 0.3})
    bc.save_posterior(bc.sample_prior(model, draws=2), tmp_path / "fit.nc")
    loaded = bc.model_of(bc.load_posterior(tmp_path / "fit.nc"))
    assert loaded.state_space.states == data.states
    assert replace(loaded).priors.equals(model.priors)


@pytest.mark.parametrize(
    "prior",
    [
        pm.LogNormal.dist(0, 0.26),
        pm.Gamma.dist(20, 20),
        pm.Uniform.dist(0.5, 2),
        pm.TruncatedNormal.dist(1, 0.3, lower=0),
    ],
)
def test_positive_effect_prior_is_refused(prior):
    for option in (prior, {"sex": prior}):
        with pytest.raises(ValueError, match="log hazard ratio.*interval_prior.*pm.Normal"):
            bc.ModelSpec(covariates="sex", effect_prior=option)


@pytest.mark.parametrize(
    "create_option",
    [
        lambda prior: {("dose", ("well", "ill")): prior},
        lambda prior: {"dose: well -> ill": prior},
        lambda prior: {"dose": {("well", "ill"): prior}},
    ],
)
@pytest.mark.parametrize(
    "prior", [bc.interval_prior(1, np.e), pm.TruncatedNormal.dist(0, 0.446, lower=0)]
)
def test_effect_prior_names_one_transition(create_option, prior):
    option = create_option(prior) | {("dose", ILLNESS[3]): pm.Normal.dist(-3, 0.01)}
    model = bc.Model(read_cohort(cohort()), ILLNESS, covariates="dose", effect_prior=option)
    effects = bc.sample_prior(model, draws=20_000, random_seed=0).prior["log_hazard_ratio"][0]
    assert float(effects[:, 0].quantile(0.975)) == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(effects[:, 1:].mean("draw"), [0, 0, -3], atol=0.02)
