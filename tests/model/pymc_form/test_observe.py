import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.linalg import expm

import bayes_ctmc as bc
from tests.cases import ILLNESS, ILLNESS_Q
from tests.model.cases import TABLE, create_mixed_cohort


def test_observe_takes_every_scheme_and_any_graph():
    data = create_mixed_cohort(15)[1]
    errors = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
    initial = np.array([0.7, 0.3, 0])
    fixed = {"misclassification": {ILLNESS[0]: 0.1, ILLNESS[2]: 0.2}, "initial": initial}
    model = bc.Model(data, ILLNESS, covariates="sex", **fixed)
    coefficient = pt.dscalar("coefficient")
    matrix = pt.dmatrix("errors")
    generators = ILLNESS_Q * pt.exp(coefficient * data.covariates["sex"].to_numpy())[:, None, None]
    with pm.Model() as pymc_model:
        bc.observe("visits", generators, data, misclassification=matrix, initial=initial)
    logp = pymc_model.logp()
    function = pytensor.function(
        [coefficient, matrix], [logp, *pt.grad(logp, [coefficient, matrix])], mode="FAST_COMPILE"
    )

    def compute_expected(effect, errors=errors):
        return bc.log_likelihood(
            model, ILLNESS_Q, effects={"sex": effect}, misclassification=errors
        )

    value, slope, errors_slope = function(0.3, errors)
    perturbation = 1e-6 * np.outer([0, 1, 0], [1, -1, 0])
    assert value == pytest.approx(compute_expected(0.3), rel=1e-11)
    assert slope == pytest.approx(
        (compute_expected(0.3 + 1e-6) - compute_expected(0.3 - 1e-6)) / 2e-6, rel=1e-6
    )
    change = compute_expected(0.3, errors + perturbation) - compute_expected(
        0.3, errors - perturbation
    )
    assert 2 * (errors_slope * perturbation).sum() == pytest.approx(change, rel=1e-6)


def test_pointwise_values_are_single_observations():
    generator = np.array([[-0.6, 0.6], [0.3, -0.3]])
    with pm.Model() as pymc_model:
        bc.observe("moves", generator, TABLE)
    actual = pymc_model.logp(sum=False)[0].eval(mode="FAST_COMPILE")
    assert actual == pytest.approx(np.repeat(np.log(expm(generator)).ravel(), [60, 40, 20, 80]))


def test_observe_refuses_invalid_generators():
    with pm.Model() as pymc_model:
        with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
            bc.observe("a", np.zeros((3, 3)), TABLE)
        with pytest.raises(ValueError, match="No allowed path"):
            bc.observe("b", np.zeros((2, 2)), TABLE, transitions=[(0, 1)])
        one_way = bc.read_counts([[8, 2], [0, 5]], interval=1, unit="year")
        bc.observe("c", [[-1, 1], [1, -1]], one_way, transitions=[(0, 1)])
    with pytest.raises(ValueError, match="outside `transitions`"):
        pymc_model.logp().eval(mode="FAST_COMPILE")
