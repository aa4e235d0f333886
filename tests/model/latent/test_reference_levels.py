"""The covariates of outcomes, misclassification and first states, under each reference level."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.numba_density import NumbaDensity

from .cases import create_estimate, get_parameters, read_frame, simulate_hidden

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")

FRAME = simulate_hidden("normal", 72, 4).assign(
    site=lambda rows: np.array(list("AABC"))[rows["subject"] % 4],
    arm=lambda rows: np.array(list("xyz"))[rows["subject"] // 4 % 3],
    sex=lambda rows: rows["subject"] // 12 % 2,
    state=lambda rows: abs(rows["truth"] - np.random.default_rng(0).binomial(1, 0.15, len(rows))),
)


def create_model(formula, frame=FRAME, **options):
    return bc.Model(
        read_frame(frame, state="state"),
        misclassification=[(0, 1), (1, 0)],
        outcomes={"y": bc.Outcome("normal", covariates=formula)},
        misclassification_covariates=formula,
        initial_covariates=formula,
        **options,
    )


def compute_linear_predictors(model):
    """Return the matrix from parameter values to each effect's total at each visit."""
    extensions, slices = model.extensions, model.layout.slices
    identity = np.eye(len(model.layout.names))
    visits = model.latent_likelihood.visits
    terms = [("outcome", term.design, term.effects[..., 0].T) for term in extensions.outcomes]
    for effects in (extensions.error_effects, extensions.initial_effects):
        terms.append(("odds_ratio", effects.design, effects.indices[effects.indices[..., 0] >= 0]))
    blocks = []
    for role, design, indices in terms:
        coefficients = extensions.tables[role].mixing @ identity[slices[role]]
        blocks.extend(design.evaluate(visits, np.ones(len(FRAME), bool)) @ coefficients[indices])
    return np.vstack(blocks)


def convert_values(values, source, target):
    """Return the values of `target` whose linear predictors equal those of `source`."""
    old, new = map(compute_linear_predictors, (source, target))
    return np.where(new.any(0), np.linalg.lstsq(new, old @ values)[0], values)


@pytest.mark.parametrize("formula", ["site", "site * x", "site * arm", "site * sex", "sex * x"])
def test_posterior_density_and_states_do_not_depend_on_the_coding(formula):
    first = create_model(formula)
    values = np.random.default_rng(1).normal(-0.3, 0.5, len(first.layout.names))
    log_density = NumbaDensity(first).compute_log_density(values)
    states = bc.predict_states(create_estimate(first, values), FRAME[:12], times=[1])
    recoded = FRAME.assign(
        site=FRAME["site"].map({"A": "R", "B": "Q", "C": "P"}),
        sex=2 - FRAME["sex"],
        x=100 - 7 * FRAME["x"],
    )
    cases = [(create_model(formula, recoded), recoded)]
    for levels in ({"site": "B", "arm": "z", "sex": 1}, {"site": "C", "arm": "y", "sex": 0}):
        references = {name: level for name, level in levels.items() if name in formula}
        cases.append((create_model(formula, reference_levels=references), FRAME))
    for model, frame in cases:
        converted = convert_values(values, first, model)
        assert NumbaDensity(model).compute_log_density(converted) == pytest.approx(log_density)
        predicted = bc.predict_states(create_estimate(model, converted), frame[:12], times=[1])
        pd.testing.assert_frame_equal(predicted, states, atol=1e-9)


def test_reported_effects_are_against_the_reference_and_survive_saving(tmp_path):
    first, second = (
        create_model("site", covariates="site", reference_levels={"site": level}) for level in "AC"
    )
    posterior = bc.fit_laplace(second, draws=100, random_seed=0)
    bc.save_posterior(posterior, tmp_path / "fit.nc")
    loaded = bc.load_posterior(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(*(bc.predict_states(x, FRAME[:12]) for x in (posterior, loaded)))
    values = np.random.default_rng(1).normal(-0.3, 0.5, len(first.layout.names))
    old = get_parameters(first, values)
    new = get_parameters(second, convert_values(values, first, second))
    for label in ("odds_ratio[site[T.{}]: 0 read as 1]", "outcome[y difference for site[T.{}]: 1]"):
        effects = [old[label.format(x)] for x in "BC"] + [new[label.format(x)] for x in "AB"]
        b_to_a, c_to_a, a_to_c, b_to_c = effects if "difference" in label else np.log(effects)
        np.testing.assert_allclose([a_to_c, b_to_c], [-c_to_a, b_to_a - c_to_a])
    assert "hazard_ratio[site[T.A]: 0 -> 1]" in new


def test_prior_summary_states_each_marginal_prior():
    priors = create_model("site * x", reference_levels={"site": "B"}).priors
    effects = priors[priors.index.str.contains(r"site\[")]
    is_ratio = effects["prior"].str.startswith("LogNormal")
    upper = effects["97.5%"].where(~is_ratio, np.log(effects["97.5%"]))
    stated = effects["prior"].str.extract(r", (.*)\)")[0].astype(float)
    np.testing.assert_allclose(upper / 1.96, stated, rtol=0.06)
    priors = create_model("site", reference_levels={"site": "B"}).priors
    assert priors["prior"][priors.index.str.startswith("site[")].tolist() == [
        "LogNormal(0, 2.5)" for _ in range(6)
    ]


def test_verdicts_are_of_the_reported_effects():
    """Site B has no event, which leaves the ratio of site C to site A determined."""
    counts = np.random.default_rng(0).poisson(np.where(FRAME["truth"], 12, 2))
    frame = FRAME.assign(y=counts * (FRAME["site"] != "B"))
    outcome = bc.Outcome("poisson", covariates="site", shared_effects=True)
    model = bc.Model(read_frame(frame, state="truth"), outcomes={"y": outcome})
    verdicts = bc.verdicts(bc.fit_laplace(model, draws=200, random_seed=0))["verdict"]
    assert verdicts["y ratio for site[T.B]: all"] == "bounded above only"
    assert verdicts["y ratio for site[T.C]: all"] == "determined"


@pytest.mark.parametrize(
    ("references", "message"),
    [({"site": "D"}, "'A', 'B', 'C'"), ({"y": 1}, r"the formulas use \['site'\]")],
)
def test_invalid_reference_is_rejected(references, message):
    with pytest.raises(ValueError, match=message):
        create_model("site", reference_levels=references)
