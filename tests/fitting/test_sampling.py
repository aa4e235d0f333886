import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numba.core import event
from scipy.linalg import expm
from scipy.special import softmax

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort
from tests.inference.sampling_cases import TABLE, create_two_rate_generator, fit, get_log_rates

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def test_draws_depend_on_seed_and_not_core_count():
    model = bc.Model(read_cohort(cohort(30)), ILLNESS)
    first, other = fit(model, 5, cores=1), fit(model, 6)
    assert first.identical(fit(model, 5, cores=2))
    assert not np.allclose(get_log_rates(first), get_log_rates(other))
    unseeded = fit(model, None)
    assert unseeded.identical(fit(model, unseeded.attrs["random_seed"]))
    assert list(az.summary(first).index) == [f"rate[{a} -> {b}]" for a, b in ILLNESS]


def test_default_posterior_is_invariant_to_unit():
    years, days = (
        bc.Model(bc.read_counts(TABLE, interval=t, unit=u))
        for t, u in ((1, "year"), (365.25, "day"))
    )
    assert days.priors["median"].values * 365.25 == pytest.approx(years.priors["median"].values)
    shifted = get_log_rates(fit(days)) + np.log(365.25)
    assert np.quantile(shifted, [0.1, 0.5, 0.9], axis=0) == pytest.approx(
        np.quantile(get_log_rates(fit(years)), [0.1, 0.5, 0.9], axis=0), abs=0.03
    )


def test_new_data_need_no_compilation():
    fit(bc.Model(bc.read_counts(TABLE, interval=1, unit="year")), draws=50)
    with event.install_recorder("numba:compile") as compiled:
        fit(bc.Model(read_cohort(cohort(20)), ILLNESS, covariates="dose"), draws=50)
    assert compiled.buffer == []


def test_bounded_and_stay_priors_match_quadrature():
    counts = np.array([[6, 4], [2, 8]])
    data = bc.read_counts(counts, interval=1, unit="year")
    model = bc.Model(
        data,
        rate_prior={(0, 1): pm.Uniform.dist(0.2, 0.7)},
        stay_prior={1: bc.interval_prior(1, 4)},
    )
    a, b = np.meshgrid(np.linspace(0.2, 0.7, 101), np.geomspace(0.05, 5, 201), indexing="ij")
    log_likelihood = (
        counts * np.log(expm(create_two_rate_generator(2, [[(0, 1)], [(1, 0)]], (a, b))))
    ).sum((-1, -2))
    weights = softmax(log_likelihood - 0.5 * (np.log(2 * b) / (np.log(2) / 1.959964)) ** 2)
    rates = fit(model).posterior["rate"].values
    assert 0.2 < rates[..., 0].min() < rates[..., 0].max() < 0.7
    assert rates.mean((0, 1)) == pytest.approx(
        [(weights * a).sum(), (weights * b).sum()], abs=0.012
    )


def test_stay_prior_applies_with_several_exits():
    data = bc.read_counts([[0, 0, 0], [0, 5, 1], [0, 0, 0]], interval=1, unit="year")
    model = bc.Model(
        data, [(0, 1), (0, 2), (1, 2)], stay_prior={0: bc.interval_prior(2, 8, probability=0.8)}
    )
    for draws in (fit(model), bc.sample_prior(model, random_seed=1)):
        generator = bc.generator(draws)
        assert bc.mean_stay(generator)[..., 0].quantile([0.1, 0.9]).values == pytest.approx(
            [2, 8], rel=0.07
        )
        assert (generator[..., 0, 1] / generator[..., 0, 0]).std() == pytest.approx(
            12**-0.5, abs=0.015
        )


def test_pooling_recovers_group_sd():
    rng, tables = np.random.default_rng(0), {}
    effects = rng.normal(0, 0.5, 30)
    for centre, effect in enumerate(effects):
        generator = bc.as_generator([[0, 0.4 * np.exp(effect)], [0.3, 0]], fill_diagonal=True)
        tables[centre] = bc.read_counts(
            bc.simulate_counts(generator, 150, 1, random_seed=rng), interval=1, unit="year"
        )
    model = bc.Model(bc.combine(tables, by="centre"), pooling="centre")
    posterior = fit(model)
    assert json.loads(posterior.attrs["problems"]) == []
    for spreads in (
        posterior.posterior["group_sd"].median(("chain", "draw")),
        bc.fit_mle(model).summary()["estimate"][-2:],
    ):
        assert np.asarray(spreads) == pytest.approx([effects.std(), 0], abs=0.12)
    new = np.log(bc.generator(posterior, new_group=True)[..., 0, 1])
    known = np.log(bc.generator(posterior, at=pd.DataFrame({"centre": range(30)}))[..., 0, 1])
    assert new.std() == pytest.approx(effects.std(), rel=0.25)
    assert np.corrcoef(known.mean(("chain", "draw")), effects)[0, 1] > 0.9


@pytest.mark.parametrize("function", [bc.sample, bc.fit_laplace, bc.sample_prior])
def test_excessive_draws_are_rejected_before_sampling(function):
    model = bc.Model(bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year"))
    with pytest.raises(ValueError, match="exceed the limit of 22,727,272"):
        function(model, draws=2_000_000_000)


def test_pooling_by_subject_equals_pooling_by_a_copy_of_the_labels():
    frame = bc.simulate_visits([[-0.4, 0.4], [0.3, -0.3]], range(6), subjects=8, random_seed=0)
    frame = frame.assign(id="s" + frame.pop("subject").astype(str)).assign(label=lambda x: x["id"])
    visits = bc.read_visits(frame, subject="id", time="time", state="state", unit="year")
    by_subject, by_copy = (
        bc.fit_mle(bc.Model(visits, pooling=name)) for name in ("subject", "label")
    )
    assert by_subject.log_likelihood == pytest.approx(by_copy.log_likelihood)
    generator = bc.generator(by_subject, at={"subject": "s3"})
    assert generator.values == pytest.approx(bc.generator(by_copy, at={"label": "s3"}).values)
