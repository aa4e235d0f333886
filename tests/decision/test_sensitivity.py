import numpy as np
import pytest
from scipy import linalg

import bayes_ctmc as bc
from bayes_ctmc import decision
from bayes_ctmc.core.errors import MissingCodeError
from bayes_ctmc.decision import sensitivity

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
OPTIONS = {"start": 0, "horizon": 5, "discount": 0.03, "random_seed": 1}


def test_aliased_modes_change_decision():
    step = np.roll(np.eye(4), 1, axis=1)
    table = np.round(100_000 * linalg.expm(3.4 * step + 0.3 * step.T - 3.7 * np.eye(4)))
    forward = [(k, (k + 1) % 4) for k in range(4)]
    backward = [(j, i) for i, j in forward]
    model = bc.Model(
        bc.read_counts(table, interval=1, unit="year"),
        forward + backward,
        shared_rates=[forward, backward],
    )
    ring = bc.sample(model, random_seed=1, progressbar=False)
    strategies = {
        name: decision.Strategy(ring, utilities={state: 1})
        for name, state in [("next", 1), ("last", 3)]
    }
    table = decision.ambiguity(decision.evaluate(strategies, **OPTIONS), 1).loc[1]
    modes = table[table.index.str.startswith("mode")]
    assert set(modes["preferred"]) == {"next", "last"}
    assert modes["draws"].sum() == table.loc["posterior", "draws"]
    assert (table["changes"] == (table["loss"] > 0)).all()


def test_prior_and_em_change_decision_for_unobserved_transition():
    counts = bc.read_counts([[10, 0], [0, 0]], interval=1, unit="year")
    posterior = bc.sample(bc.Model(counts, [(0, 1)]), random_seed=1, progressbar=False)
    wait = decision.Strategy(posterior, transition_costs={(0, 1): 1000})
    analysis = decision.evaluate(
        {"wait": wait, "prevent": decision.Strategy(posterior, start_cost=5)}, **OPTIONS
    )
    table = decision.ambiguity(analysis, 0).loc[0]
    assert table.loc[["posterior", "EM estimate"], "preferred"].tolist() == ["prevent", "wait"]
    assert (
        table.loc["weaker prior", "margin"]
        < table.loc["posterior", "margin"]
        < table.loc["stronger prior", "margin"]
    )


def test_margin_mcse_allows_for_autocorrelation(posterior):
    cost = np.repeat(np.random.default_rng(1).normal(size=1000), 4)
    strategies = {
        "A": decision.Strategy(posterior, start_cost=cost),
        "B": decision.Strategy(posterior),
    }
    table = decision.ambiguity(decision.evaluate(strategies, **OPTIONS), 0).loc[0]
    assert table.loc["posterior", "margin_mcse"] == pytest.approx(1 / np.sqrt(1000), rel=0.15)


def test_ambiguity_rejects_array_paired_with_posterior():
    counts = bc.read_counts([[80, 20], [0, 0]], interval=1, unit="year")
    posterior = bc.sample(bc.Model(counts, [(0, 1)]), draws=100, random_seed=1, progressbar=False)
    strategies = {
        name: decision.Strategy(rates, utilities={0: 1})
        for name, rates in {"fit": posterior, "array": bc.generator(posterior)}.items()
    }
    options = {"start": 0, "horizon": 5, "discount": 0, "random_seed": 1}
    with pytest.raises(ValueError, match="'array' are paired"):
        decision.ambiguity(decision.evaluate(strategies, paired=True, **options), 100)
    unpaired = decision.ambiguity(decision.evaluate(strategies, paired=False, **options), 100)
    assert "'array' are as given" in unpaired.loc[(100, "weaker prior"), "note"]


def test_ambiguity_reports_missing_code_in_its_row(posterior, monkeypatch):
    def raise_missing_code(*_, **__):
        raise MissingCodeError("The PyMC code is missing.")

    monkeypatch.setattr(sensitivity, "sample", raise_missing_code)
    strategies = {state: decision.Strategy(posterior, utilities={state: 1}) for state in (0, 1)}
    table = decision.ambiguity(decision.evaluate(strategies, **OPTIONS), 1).loc[1]
    assert table.loc["weaker prior", ["draws", "note"]].tolist() == [0, "The PyMC code is missing."]
    assert table["changes"].isna().tolist() == [False, True, True, False]
    assert table.loc["EM estimate", "margin_mcse"] == pytest.approx(0, abs=1e-12)
