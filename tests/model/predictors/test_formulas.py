"""Formulas: what may run, the arithmetic, and the fitted transforms."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_ctmc as bc
from tests.cases import ILLNESS, cohort, read_cohort
from tests.results.test_migrations import FIXTURES


def read_table(**covariates):
    """Return two-state counts with one cell pair for each value of the covariates."""
    frame = pd.DataFrame(covariates).merge(pd.DataFrame({"to": ["well", "ill"]}), how="cross")
    return bc.read_counts(frame.assign(**{"from": "well", "count": 10}), interval=1, unit="year")


def create_payloads(path):
    code = f"open({str(path)!r}, 'w').write('1')"
    return [
        f"center({code}) ~ sex",
        f"~ center({code}) ~ sex",
        f"sex + [center({code}) ~ dose]",
        f"sex | center({code}) ~ dose",
        f"scale(dose, center={code})",
        f"{{{code}}}",
        f"center(dose + (centre == '\"] + {code.replace(chr(39), chr(92) + chr(39))} + [\"'))",
        f"I([{code} for _ in dose])",
    ]


@pytest.mark.parametrize("index", range(8))
def test_formula_code_never_runs(index, tmp_path):
    formula = create_payloads(tmp_path / "marker")[index]
    with pytest.raises(ValueError, match="formula|covariates alone"):
        bc.Model(read_cohort(cohort()), ILLNESS, covariates=formula)
    with xr.open_datatree(FIXTURES / "pooling.nc") as tree:
        description = json.loads(tree.attrs["model"])
        description["options"]["covariates"] = formula
        tree.attrs["model"] = json.dumps(description)
        tree.to_netcdf(tmp_path / "format_1.nc")
    posterior = bc.load_posterior(FIXTURES / "pooling.nc")
    posterior.attrs["model"] = posterior.attrs["model"].replace(
        '"text": "sex"', f'"text": {json.dumps(formula)}'
    )
    posterior.to_netcdf(tmp_path / "format_2.nc")
    for name in ("format_1.nc", "format_2.nc"):
        with pytest.raises(ValueError, match="formula|covariates alone"):
            bc.load_posterior(tmp_path / name)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "formula",
    ["I(x + 9**9**9**9)", "I(x + 10**10000000000)", "poly(x, 10000000)", "I([1] * 99999999999)"],
)
def test_unbounded_computation_is_refused(formula):
    with pytest.raises(ValueError, match="may not contain"):
        bc.Model(read_table(x=[1, 2, 3]), covariates=formula)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "Int8", "float16", "int64"])
@pytest.mark.parametrize("formula", ["x + I(x**2)", "x * z", "I(x - 70) + I(x**11)", "I(z**-1)"])
def test_narrow_dtypes_give_the_design_of_floats(dtype, formula):
    values = {"x": [45, 60, 75, 90, 66], "z": [100, 3, 120, 50, 7]}
    designs = []
    for kind in (dtype, float):
        data = read_table(**{name: pd.array(column, kind) for name, column in values.items()})
        designs.append(bc.Model(data, covariates=formula).likelihood.segments.design)
    np.testing.assert_allclose(*designs, rtol=1e-12)


def test_booleans_add_as_numbers_and_factors_keep_their_labels():
    data = read_table(a=[True, True, False], b=[True, False, False], k=[1, 2, 3])
    design = bc.Model(data, covariates="I(a + b)").likelihood.segments.design
    assert len(np.unique(design[:, 1])) == 3
    labels = bc.Model(data, [("well", "ill")], covariates="C(k) + C(a)").layout.coords["effect"]
    assert [label.split(":")[0] for label in labels] == ["C(k)[T.2]", "C(k)[T.3]", "C(a)[T.True]"]


@pytest.mark.parametrize("formula", ["I(x^2)", "x + x^2", "x + x**2", "I((x > 1) + (x > 2))"])
def test_ambiguous_operators_are_refused(formula):
    with pytest.raises(ValueError, match=r"\*\*|logical OR"):
        bc.Model(read_table(x=[1, 2, 3]), covariates=formula)


def test_power_of_a_sum_still_expands_interactions():
    model = bc.Model(
        read_table(x=[1, 2, 3, 5], z=[0, 1, 1, 4]), [("well", "ill")], covariates="(x + z)**2"
    )
    assert len(model.layout.coords["effect"]) == 3


def test_transforms_are_fitted_to_rows():
    frame = cohort(200).assign(
        x=lambda rows: np.array([0, 0, 0, 0, 0, 0, 1, 1, 2, 12])[rows["id"] % 10]
    )
    data = read_cohort(frame)
    plain, scaled = (
        bc.fit_mle(bc.Model(data, ILLNESS, covariates={ILLNESS[0]: text}))
        for text in ("x", "scale(x)")
    )
    ratio = np.log(scaled.summary()["estimate"].iloc[-1]) / np.log(
        plain.summary()["estimate"].iloc[-1]
    )
    assert ratio == pytest.approx(data.covariates["x"].std(), rel=1e-3)


def test_transforms_weight_the_cells_of_a_count_table():
    frame = pd.DataFrame(
        {"from": "well", "to": ["well", "ill", "ill"], "count": [90, 9, 1], "x": [0, 1, 10]}
    )
    model = bc.Model(bc.read_counts(frame, interval=1, unit="year"), covariates="center(x)")
    assert model.components.design.means[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("name", ["cr", "cs", "cc", "bs"])
def test_spline_bases_have_full_rank(name):
    model = bc.Model(read_cohort(cohort()), ILLNESS, covariates=f"{name}(dose, df=3)")
    assert np.linalg.matrix_rank(model.likelihood.segments.design, 1e-6) == 4


def test_b_spline_of_age_is_constant_beyond_the_data():
    model = bc.Model(read_cohort(cohort()), ILLNESS, covariates="bs(age, df=3)", age="age")
    generators = bc.generator(bc.sample_prior(model, draws=3, random_seed=0), at={"age": 60})
    np.testing.assert_array_equal(generators.sel(period=25), generators.sel(period=50))
    assert not np.allclose(generators.sel(period=0), generators.sel(period=5))


def test_unknown_level_of_a_derived_factor_is_refused():
    model = bc.Model(read_table(x=[1, 12, 25]), covariates="C(x // 10)")
    with pytest.raises(ValueError, match="not one of the levels"):
        bc.generator(bc.sample_prior(model, draws=3), at={"x": 70})
