"""The default effect prior does not depend on how covariates are coded."""

import numpy as np
import pandas as pd
import pytest

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort

FRAME = cohort(120).assign(
    centre=lambda rows: np.array(list("AAAABBCD"))[rows["id"] % 8],
    arm=lambda rows: np.array(list("xxyz"))[rows["id"] // 8 % 4],
    sex=lambda rows: rows["id"] // 32 % 2,
    smoker=lambda rows: (rows["id"] % 3 == 0).astype(int),
)
RECODED = FRAME.assign(
    centre=FRAME["centre"].map(dict(zip("ABCD", "RSQP", strict=True))),
    arm=FRAME["arm"].map({"x": "c", "y": "a", "z": "b"}),
    sex=2 - FRAME["sex"],
    smoker=1 - FRAME["smoker"],
    dose=100 - 7 * FRAME["dose"],
)


def compute_prior_moments(frame, formula, **options):
    """Return the prior mean and covariance of one transition's log rate across the intervals."""
    model = bc.Model(read_cohort(frame), ILLNESS, covariates={ILLNESS[0]: formula}, **options)
    segments = model.likelihood.segments
    design = segments.design[segments.pattern, 1:]
    means, scales = np.transpose([(x.mean, x.scale) for x in model.components.effects.priors])
    return np.c_[design @ means, (design * scales**2) @ design.T]


@pytest.mark.parametrize(
    "formula",
    [
        "centre",
        "C(centre)",
        "centre * dose",
        "centre * arm",
        "sex * smoker",
        "sex * centre",
        "sex * dose",
        "arm * poly(dose, 2)",
    ],
)
def test_prior_does_not_depend_on_the_coding(formula):
    np.testing.assert_allclose(
        compute_prior_moments(FRAME, formula),
        compute_prior_moments(RECODED, formula),
        atol=1e-9,
    )


def test_prior_does_not_depend_on_contrasts_or_on_the_reference():
    expected = compute_prior_moments(FRAME, "centre")
    for formula in ("C(centre, contr.sum)", "C(centre, contr.poly)", "C(centre, Treatment('C'))"):
        np.testing.assert_allclose(compute_prior_moments(FRAME, formula), expected, atol=1e-9)
    relevelled = compute_prior_moments(FRAME, "centre", reference_levels={"centre": "D"})
    np.testing.assert_allclose(relevelled, expected, atol=1e-9)


def test_every_pair_of_levels_has_the_stated_prior():
    options = {"covariates": "centre + sex", "shared_effects": {"centre": "all", "sex": "all"}}
    model = bc.Model(
        read_cohort(FRAME), ILLNESS, reference_levels={"centre": "C", "sex": 1}, **options
    )
    effects = bc.sample_prior(model, draws=40_000, random_seed=0).prior["log_hazard_ratio"][0]
    assert effects["effect"].values.tolist() == [
        f"{name}: all" for name in ("centre[T.A]", "centre[T.B]", "centre[T.D]", "sex[T.0]")
    ]
    np.testing.assert_allclose(
        [*effects.std("draw"), (effects[:, 0] - effects[:, 2]).std()], 2.5, rtol=0.02
    )
    assert set(model.priors["scale"][4:]) == {"hazard ratio per 1"}
    with pytest.raises(ValueError, match="'A', 'B', 'C', 'D'"):
        bc.Model(model.data, ILLNESS, reference_levels={"centre": "E"}, **options)


@pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")
@pytest.mark.parametrize("rare_level", ["L00", "L99"])
def test_ratio_against_a_rare_level_covers_the_truth(rare_level):
    levels = [rare_level, *(f"L{k:02}" for k in range(1, 20))]
    deaths = np.array([5] + [20] * 19)
    frame = pd.DataFrame(
        {
            "level": levels * 2,
            "from": "a",
            "to": ["a"] * 20 + ["b"] * 20,
            "count": np.r_[500 - deaths, deaths],
        }
    )
    model = bc.Model(
        bc.read_counts(frame, interval=1, unit="year"), [("a", "b")], covariates="level"
    )
    posterior = bc.sample(model, random_seed=1, progressbar=False)
    rare, common = (bc.generator(posterior, at={"level": level})[..., 0, 1] for level in levels[:2])
    lower, median, upper = (common / rare).quantile([0.025, 0.5, 0.975])
    assert lower < 4.06 < upper
    assert float(median) == pytest.approx(4.06, rel=0.08)
