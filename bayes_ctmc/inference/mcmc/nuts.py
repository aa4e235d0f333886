"""nutpie's NUTS, run on one mode of a preconditioned density."""

from typing import Any

import numpy as np
import pyarrow

from ...core.progress import ProgressCallback
from ...kernels.callbacks import compile_recorder
from .chain import Chain, ChainConfig

# nutpie's name for each statistic, and ArviZ's.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
    "maxdepth_reached": "reached_max_treedepth",
}


def run_nuts_chain(config: ChainConfig, report_progress: ProgressCallback) -> Chain:
    """Run one chain."""
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel

    callback, d = config.preconditioner.create_callback(config.mode), len(config.start)
    compiled = CompiledPyMCModel(
        dims={}, compiled_logp_func=callback.function, compiled_expand_func=compile_recorder(),
        initial_point_func=lambda seed: np.array(config.start), shared_data={"callback": callback},
        shared_var_keys={}, user_data=callback.user_data, n_expanded=d,
        shape_info=(["z"], [slice(0, d)], [(d,)]), logp_func=None, expand_func=None, _n_dim=d,
        _shapes={"z": (d,)}, _coords={},
    )  # fmt: skip
    fractions = [0.0]

    def record_progress(chains: Any) -> None:
        fractions[0] = chains[0].finished_draws / chains[0].total_draws

    sampler = nutpie.sample(
        compiled, draws=config.transition_count, tune=config.tune, chains=1, cores=1,
        seed=config.seed, target_accept=config.target_accept, progress_bar=False,
        progress_callback=record_progress, return_raw_trace=True, blocking=False,
    )  # fmt: skip
    trace = _wait_for_trace(sampler, lambda: report_progress(fractions[0]))
    draws, table = (pyarrow.record_batch(batches[0]) for batches in trace)
    statistics = {
        name: table.column(column).to_numpy(zero_copy_only=False)[config.tune :]
        for column, name in _STATISTICS.items()
    }
    z = draws.column("z").flatten().to_numpy().reshape(-1, d)[config.tune :]
    return Chain(z, statistics).thin(config.thin)


def _wait_for_trace(sampler: Any, poll: Any) -> Any:
    while True:
        try:
            return sampler.wait(timeout=0.1).get_arrow_trace()
        except TimeoutError:
            try:
                poll()
            except BaseException:
                sampler.cancel()
                raise
