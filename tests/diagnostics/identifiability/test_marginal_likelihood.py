"""Verdicts on hierarchies, against marginal likelihoods by quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, optimize, special, stats

import bayes_ctmc as bc
from bayes_ctmc.diagnostics.identifiability.marginal_likelihood import MarginalLikelihood

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
GROUP_SIZE = 200
HOMOGENEOUS = [38, 41, 44, 36, 40, 43]
HETEROGENEOUS = [0, 15, 30, 45, 80, 120]


def create_pooled_model(deaths, **options):
    tables = {
        f"g{index}": bc.read_counts([[GROUP_SIZE - x, x], [0, 0]], interval=1, unit="year")
        for index, x in enumerate(deaths)
    }
    return bc.Model(bc.combine(tables, by="group"), [(0, 1)], pooling="group", **options)


def compute_verdicts(model):
    return bc.verdicts(bc.sample(model, draws=100, random_seed=1, progressbar=False, cores=1))


def compute_quadrature_profile(deaths, sd):
    scores = np.linspace(-7, 7, 2001)

    def compute_loss(log_rate):
        risks = -np.expm1(-np.exp(log_rate + sd * scores))
        terms = stats.binom.logpmf(np.c_[deaths], GROUP_SIZE, risks) - scores**2 / 2
        return -special.logsumexp(terms, axis=1).sum()

    return -optimize.minimize_scalar(compute_loss, bounds=(-6, 1)).fun


@pytest.mark.parametrize("deaths", [HOMOGENEOUS, HETEROGENEOUS, [30, 35, 40, 45, 50, 62]])
def test_rejected_sds_agree_with_quadrature(deaths):
    model = create_pooled_model(deaths)
    marginal = MarginalLikelihood(model, np.r_[-1.5, np.zeros(len(deaths) + 1)][None])
    sds = np.geomspace(0.01, 5, 14)
    profile = np.array([compute_quadrature_profile(deaths, sd) for sd in sds])
    drops = profile.max() - profile
    is_clear = abs(drops - 2) > 0.3
    is_rejected = np.array([marginal.rejects_value(len(deaths) + 1, np.log(sd)) for sd in sds])
    np.testing.assert_array_equal(is_rejected[is_clear], drops[is_clear] > 2)


def test_group_sd_without_heterogeneity_is_bounded_above_only():
    table = compute_verdicts(create_pooled_model(HOMOGENEOUS))
    assert table["kind"].tolist() == ["rate", *["group effect"] * 6, "group sd"]
    assert table["verdict"].tolist() == [*["determined"] * 7, "bounded above only"]
    assert set(table["basis"]) == {"marginal likelihood"}


def test_only_the_group_without_events_has_an_open_effect():
    verdicts = compute_verdicts(create_pooled_model(HETEROGENEOUS))["verdict"]
    assert verdicts[verdicts != "determined"].to_dict() == {"g0: 0 -> 1": "bounded above only"}


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({"group_sd_prior": pm.HalfNormal.dist(0.01)}, "sd: 0 -> 1"),
        ({"rate_prior": pm.Uniform.dist(3, 4)}, "0 -> 1"),
    ],
)
def test_conflict_in_a_pooled_model(options, label):
    verdicts = compute_verdicts(create_pooled_model(HETEROGENEOUS[1:], **options))["verdict"]
    assert verdicts[label] == "prior conflicts with the data"


def test_ordered_prior_decay_is_open_where_only_adjacent_moves_occur():
    origins, destinations = np.indices((5, 5))
    steps = destinations - origins
    rates = np.where(steps > 0, 0.2 * 0.4 ** (steps - 1.0), 0.1 * (steps == -1))
    probabilities = bc.transition_matrix(bc.as_generator(rates, unit="year", fill_diagonal=True), 1)
    data = bc.read_counts((300 * probabilities.values).astype(int), interval=1, unit="year")
    model = bc.Model(data, rate_prior=bc.OrderedPrior())
    verdicts = bc.verdicts(bc.fit_laplace(model, draws=200, random_seed=1))["verdict"]
    assert verdicts["level, later states"] == verdicts["decay, later states"] == "determined"
    assert verdicts["decay, earlier states"] == "bounded below only"
    # The rates lie on their trends, but the prior's 95% interval starts at a spread of 0.38.
    assert verdicts["log spread"] == "prior conflicts with the data"


@pytest.mark.parametrize("row_size", [500, 8000])
def test_spread_of_an_ordered_prior_is_estimated_from_a_sparse_table(row_size):
    rng = np.random.default_rng(0)
    steps = abs(np.subtract.outer(range(14), range(14)))
    rates = (steps > 0) * rng.lognormal(-3 - 0.9 * (steps - 1), 2)
    counts = rng.multinomial(row_size, linalg.expm(rates - np.diag(rates.sum(1))))
    data = bc.read_counts(counts, interval=1, unit="year")
    model = bc.Model(data, rate_prior=bc.OrderedPrior())
    start = np.array([prior.mean for prior in model.layout.priors])
    estimate = MarginalLikelihood(model, start[None]).maximum.position
    assert np.exp(estimate[model.layout.names.index("log spread")]) == pytest.approx(2, rel=0.3)
