import numpy as np
import pytest

import bayes_ctmc as bc
from bayes_ctmc.backends.log_density import ZERO_DENSITY_LOSS
from bayes_ctmc.inference.mode_search import optimization


def test_line_search_failure_with_nonzero_gradient_is_not_success():
    result = optimization.minimize_loss(lambda x: (x @ x, -2 * x), np.ones(2), 1e-5)
    assert result.status == 2
    assert not result.success


@pytest.mark.parametrize(
    ("fit", "message"), [(bc.fit_mle, "before converging"), (bc.fit_laplace, "optimiser stopped")]
)
def test_line_search_failure_is_reported(monkeypatch, fit, message):
    minimize = optimization.minimize

    def minimize_with_negated_gradient(loss, start, **options):
        return minimize(lambda x: (loss(x)[0], -loss(x)[1]), start, **options)

    monkeypatch.setattr(optimization, "minimize", minimize_with_negated_gradient)
    model = bc.Model(bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year"))
    with pytest.warns(bc.FitWarning) as caught:
        result = fit(model, random_seed=0)
    assert any(message in str(warning.message) for warning in caught)
    if fit is bc.fit_mle:
        assert not result.converged


def test_run_resumes_after_its_line_search_meets_zero_density():
    def compute_loss(x):
        if x.max() > 8:
            return ZERO_DENSITY_LOSS, np.zeros(2)
        return (np.exp(x) - x).sum(), np.exp(x) - 1

    result = optimization.minimize_loss(compute_loss, np.array([-15.0, 2.0]), 1e-6)
    assert result.success
    assert result.x == pytest.approx([0, 0], abs=1e-4)
