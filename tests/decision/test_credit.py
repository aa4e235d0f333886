import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_ctmc as bc

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


def compute_issuer_loo(posterior, table):
    """PSIS-LOO for one issuer in each occupied cell, times the cell's count."""
    counts = table.to_numpy()
    probabilities = bc.transition_matrix(bc.generator(posterior), 1).values[..., counts > 0]
    cells = xr.Dataset({"move": (("chain", "draw", "cell"), np.log(probabilities))})
    tree = xr.DataTree.from_dict(
        {"posterior": posterior["posterior"].to_dataset(), "log_likelihood": cells}
    )
    return float(az.loo(tree, pointwise=True).elpd_i.values @ counts[counts > 0])


def test_ordered_prior_outperforms_default_on_sp2000(reference):
    counts = bc.read_counts(reference / "sp2000.csv", interval=1, unit="year")
    scores = {}
    risks = {}
    for name, prior in {"default": None, "ordered": bc.OrderedPrior()}.items():
        posterior = bc.sample(
            bc.Model(counts, absorbing=["D"], rate_prior=prior), random_seed=1, progressbar=False
        )
        risk = bc.transition_matrix(bc.generator(posterior), 1).sel(from_state="AAA", to_state="D")
        risks[name] = risk
        scores[name] = compute_issuer_loo(
            posterior, pd.read_csv(reference / "sp2000.csv", index_col=0)
        )
    assert risks["ordered"].median() < 1e-4
    assert 5 * risks["ordered"].mean() < risks["default"].mean() < 1e-3
    assert scores["ordered"] > scores["default"]


def test_ordered_prior_has_separate_trend_for_defaults():
    origin, destination = np.indices((13, 13))
    rates = np.where(destination > origin, 0.11, 0.07) * 0.3 ** (abs(destination - origin) - 1.0)
    rates[:, -1] = np.geomspace(1e-4, 0.5, 13)
    rates[-1] = 0
    truth = bc.as_generator(rates, unit="year", fill_diagonal=True)
    table = bc.simulate_counts(truth, [700] * 12 + [0], random_seed=1)
    data = bc.read_counts(table, interval=1, unit="year")
    model = bc.Model(data, absorbing=[12], rate_prior=bc.OrderedPrior())
    posterior = bc.sample(model, draws=300, random_seed=1, progressbar=False)

    def compute_risk(generator):
        return bc.transition_matrix(generator, 1).isel(from_state=slice(-1), to_state=-1)

    risk_verdicts = bc.verdicts(posterior, compute_risk)
    assert (
        compute_risk(truth)
        .to_series()
        .between(risk_verdicts["lower"], risk_verdicts["upper"])
        .sum()
        >= 10
    )
    # Over a hundred defaults from the last grade, and none from the first.
    assert risk_verdicts["verdict"].iloc[-1] == "determined" != risk_verdicts["verdict"].iloc[0]
    rate_verdicts = bc.verdicts(posterior)["verdict"]
    assert (rate_verdicts[[f"{k} -> {k + 1}" for k in range(12)]] == "determined").all()
    assert rate_verdicts["0 -> 9"] != "determined"


def test_ratings_are_ranked_by_scale_in_any_order():
    scale = ["AAA", "AA", "A", "BBB", "D"]
    table = pd.DataFrame(1 + 50 * np.eye(5, dtype=int)[:4], scale[:4], scale)
    priors = [
        bc.Model(
            bc.read_counts(table, interval=1, unit="year", states=states),
            absorbing=["D"],
            rate_prior=bc.OrderedPrior(),
        ).priors["median"]
        for states in (scale, sorted(scale))
    ]
    assert np.log(priors[0] / priors[1]).filter(like="->").abs().max() < 0.4
    assert priors[1]["AAA -> BBB"] < priors[1]["AAA -> AA"] / 3
