import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest
from distributed import Client, LocalCluster

import bayes_ctmc as bc
from bayes_ctmc.inference.mcmc import remote
from tests.inference.sampling_cases import fit

MODEL = bc.Model(bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year"))


def assert_same_draws(posterior, **options):
    assert posterior["posterior"].equals(fit(MODEL, **options)["posterior"])


def count_transfers(monkeypatch):
    transfers = []
    submit = remote.RemoteRunner._submit

    def record_transfer(runner, task, payload):
        transfers.append(payload is not None)
        return submit(runner, task, payload)

    monkeypatch.setattr(remote.RemoteRunner, "_submit", record_transfer)
    return transfers


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_one_worker_receives_density_once(monkeypatch, method):
    transfers = count_transfers(monkeypatch)
    with ThreadPoolExecutor(1) as executor:
        assert_same_draws(fit(MODEL, executor=executor, method=method), method=method)
    assert sum(transfers) == 1


@pytest.mark.filterwarnings("error::bayes_ctmc.FitWarning")
def test_dask_cluster_gives_same_draws_after_losing_worker(monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    run_chains = remote.RemoteRunner.run_chains
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:

        def kill_worker_during_chains(runner, configs):
            for count, result in enumerate(run_chains(runner, configs)):
                if len(configs) > 1 and not count:
                    os.kill(next(iter(client.run(os.getpid).values())), 9)
                yield result

        monkeypatch.setattr(remote.RemoteRunner, "run_chains", kill_worker_during_chains)
        assert_same_draws(fit(MODEL, executor=client.get_executor()))


def test_broken_process_pool_falls_back_to_local_chains():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        executor.submit(os._exit, 1)
        with pytest.warns(bc.FitWarning, match="remaining chains ran in this process"):
            assert_same_draws(fit(MODEL, executor=executor))
