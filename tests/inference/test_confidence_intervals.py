import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.stats import chi2

import bayes_ctmc as bc

GENERATOR = np.array([[-0.4, 0.3, 0.1], [0.2, -0.5, 0.3], [0, 0, 0]])


def create_model(counts, **options):
    return bc.Model(bc.read_counts(counts, interval=1, unit="year"), **options)


@pytest.mark.parametrize("fit", [bc.fit_mle, bc.fit_em])
def test_mean_stay_matches_binomial_delta_method(fit):
    estimate = fit(create_model([[700, 300], [0, 0]], absorbing=[1]))
    interval = bc.compute_confidence_interval(estimate, bc.mean_stay, draws=40_000)
    rate = -np.log(0.7)
    log_error = np.sqrt(0.3 / 700) / rate
    expected = np.exp(np.array([0, -1.96, 1.96]) * log_error) / rate
    assert interval.to_dataarray().values[:, 0] == pytest.approx(expected, rel=0.004)


def test_survival_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    truth = 1 - expm(5 * GENERATOR)[0, 2]
    covered = []
    for _ in range(60):
        counts = rng.multinomial([300, 300, 0], expm(GENERATOR))
        interval = bc.compute_confidence_interval(
            bc.fit_mle(create_model(counts, absorbing=[2])),
            lambda generator: bc.survival(generator, 5, start=0),
            probability=0.8,
            draws=500,
        )
        covered.append(bool(interval["lower"] <= truth <= interval["upper"]))
    assert 0.7 <= np.mean(covered) <= 0.9


def test_rate_without_events_has_exact_poisson_upper_limit():
    estimate = bc.fit_mle(create_model([[500, 0], [0, 0]], absorbing=[1]))
    interval = bc.compute_confidence_interval(estimate, lambda q: q[..., 0, 1], draws=40_000)
    assert interval["lower"] < 1e-6
    assert interval["upper"] == pytest.approx(chi2.ppf(0.975, 2) / 2 / 500, rel=0.03)


def test_limits_are_nan_only_for_quantities_of_flat_parameters():
    model = create_model([[70, 0, 30], [0, 0, 0], [0, 0, 0]], transitions=[(0, 2), (1, 2)])
    interval = bc.compute_confidence_interval(bc.fit_mle(model), bc.mean_stay)
    assert np.isnan(interval["upper"].values[:2]).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
def test_interval_spans_aliased_optima():
    ring = 3.4 * (np.roll(np.eye(6), 1, axis=1) - np.eye(6))
    forward = [(state, (state + 1) % 6) for state in range(6)]
    backward = [(b, a) for a, b in forward]
    symmetric = (expm(ring) + expm(ring.T)) / 2
    counts = np.rint(500 * symmetric).astype(int)
    estimate = bc.fit_mle(
        create_model(counts, transitions=forward + backward, shared_rates=[forward, backward])
    )
    interval = bc.compute_confidence_interval(estimate, lambda q: q[..., 0, 1])
    rates = [float(estimate.generator[0, 1]), float(estimate.generator[1, 0])]
    assert np.ptp(rates) > 2
    assert interval["lower"] <= min(rates) + 1e-6 and interval["upper"] >= max(rates)


def test_contrast_between_profiles_matches_wald_interval():
    rows = [(0, 0, 800, 0), (0, 1, 200, 0), (0, 0, 600, 1), (0, 1, 400, 1)]
    frame = pd.DataFrame(rows, columns=["from", "to", "count", "x"])
    estimate = bc.fit_mle(create_model(frame, absorbing=[1], covariates="x"))
    interval = bc.compute_confidence_interval(
        estimate,
        lambda q: bc.contrast(q[..., 0, 1], 0, ratio=True),
        at=pd.DataFrame({"x": [0, 1]}),
        draws=40_000,
    )
    expected = estimate.summary().iloc[1][["estimate", "lower", "upper"]].tolist()
    assert interval.to_dataarray().values.ravel() == pytest.approx(expected, rel=0.005)
