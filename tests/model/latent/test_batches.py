"""The vectorised latent likelihood, against a forward recursion with SciPy's `expm`."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm
from scipy.special import logsumexp

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import create_likelihood_density
from bayes_ctmc.kernels import latent_fields as lf
from benchmarks.latent_cohorts import simulate_states

from .cases import assert_gradient_matches, get_parameters, read_frame

TRANSITIONS = [(0, 1), (0, 2), (1, 0), (1, 2)]


def simulate_visits(subject_count, visit_count, death_rate):
    """Return ragged histories at irregular times, of which some end in an exact death."""
    rng = np.random.default_rng(1)
    rates = np.array([[0, 0.4, death_rate], [0.3, 0, death_rate], [0, 0, 0]])
    times = rng.lognormal(0, 0.8, (subject_count, visit_count)).cumsum(1)
    frame = simulate_states(np.tile(rates, (subject_count, 1, 1)), times - times[:, :1], rng)
    is_dead = frame["state"] == 2
    frame["y"] = rng.normal(4 * frame["state"], 1)
    frame["state"] = np.where(is_dead, 2, 9)
    lengths = rng.integers(visit_count // 3, visit_count + 1, subject_count)[frame["subject"]]
    is_kept = is_dead.groupby(frame["subject"]).cumsum() < 2
    return frame[is_kept & (frame.groupby("subject").cumcount() < lengths)].reset_index(drop=True)


def create_model(frame):
    options = {"states": [0, 1, 2], "censored": {9: [0, 1]}, "exact_entry": [2]}
    data = read_frame(frame, state="state", **options)
    return bc.Model(data, TRANSITIONS, outcomes={"y": bc.Outcome("normal")}, initial=[0.7, 0.3, 0])


def compute_log_likelihood(frame, parameters):
    generator = np.zeros((3, 3))
    generator[*np.transpose(TRANSITIONS)] = parameters[:4]
    generator -= np.diag(generator.sum(1))
    log_densities = stats.norm.logpdf(frame[["y"]].to_numpy(), parameters[4:6], parameters[6:])
    total = 0.0
    for _, visits in frame.groupby("subject"):
        forward = np.log([0.7, 0.3]) + log_densities[visits.index[0]]
        for row, duration in zip(visits.index[1:], np.diff(visits["time"]), strict=True):
            matrix = expm(generator * duration)[:2, :2]
            forward = logsumexp(forward[:, None] + np.log(matrix), axis=0)
            forward += np.log(generator[:2, 2]) if frame["state"][row] == 2 else log_densities[row]
        total += logsumexp(forward)
    return total


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([-1, -2, -1, -2, -1, 1, 0, 0], id="typical"),
        pytest.param([3, -2, 2, -2, -1, 1, 0, 0], id="hundreds of events"),
        pytest.param([6, -2, 5, -2, -1, 1, 0, 0], id="long intervals need matrices"),
        pytest.param([-25, -2, -1, -20, -1, 1, 0, 0], id="rates near zero"),
        pytest.param([-1, -2, -1, -2, -1, 1, -3, -3], id="emissions underflow"),
        pytest.param([-150, -2, -150, -2, -1, 1, -3, -3], id="totals underflow"),
    ],
)
def test_batches_match_forward_recursion(values):
    frame = simulate_visits(29, 9, 0.05)
    model, values = create_model(frame), np.array(values, float)
    pack = model.latent_likelihood.term.pack
    assert len(pack.get_field(pack.ints, lf.EDGE_LINKS))
    assert len(pack.get_field(pack.ints, lf.CURVE_START))
    density = create_likelihood_density(model)
    expected = compute_log_likelihood(frame, get_parameters(model, values).to_numpy())
    assert density.evaluate(values).log_density == pytest.approx(expected, rel=1e-10)
    assert density.compute_log_density(values) == pytest.approx(expected, rel=1e-10)
    assert model.latent_likelihood.evaluate(values)[0] == pytest.approx(expected, rel=1e-10)
    assert_gradient_matches(density, values)


def test_long_histories_do_not_underflow():
    frame = simulate_visits(2, 2500, 0.0)
    model, values = create_model(frame), np.array([-1.0, -9, -1, -9, -1, 1, 0, 0])
    expected = compute_log_likelihood(frame, get_parameters(model, values).to_numpy())
    assert expected < -1000
    actual = create_likelihood_density(model).compute_log_density(values)
    assert actual == pytest.approx(expected, rel=1e-10)
