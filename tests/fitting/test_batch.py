import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pymc as pm
import pytest
import xarray as xr

import bayes_ctmc as bc

pytestmark = pytest.mark.filterwarnings("ignore::bayes_ctmc.FitWarning")


@pytest.mark.parametrize("kind", ["threads", "processes", "dask"])
def test_results_and_warnings_are_independent_of_the_executor(kind):
    models = {
        k: bc.Model(
            bc.read_counts([[60, k], [20, 80]], interval=1, unit="year"),
            rate_prior=pm.Gamma.dist(2, 2),
        )
        for k in (10, 40)
    }
    jobs, options = (
        {10: models[10], "broken": "no model", 40: models[40]},
        {"draws": 30, "random_seed": 3},
    )
    if kind == "dask":
        from dask.distributed import Client

        pool = Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    else:
        pool = (
            ThreadPoolExecutor(2)
            if kind == "threads"
            else ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        )
    executor = pool.get_executor() if kind == "dask" else pool
    unbounded = bc.Model(bc.read_counts([[4, 6], [6, 4]], interval=1, unit="year"))
    with pool:
        with pytest.warns(bc.FitWarning, match="1 of 3 fits failed"):
            fits = bc.fit_many(jobs, executor=executor, **options)
        with pytest.warns(bc.FitWarning, match="Fit 1: .*no finite maximum") as caught:
            bc.fit_many([models[40], unbounded], bc.fit_mle, executor=executor)
    assert sum(warning.category is bc.FitWarning for warning in caught) == 1
    alone = bc.fit_many(models, **options)
    assert (list(fits.results), list(fits.failures)) == ([10, 40], ["broken"])
    for key, posterior in fits.results.items():
        xr.testing.assert_identical(bc.generator(posterior), bc.generator(alone.results[key]))
