"""The choice of sampler for one chain."""

from dataclasses import replace

from ...core.progress import ProgressCallback
from .chain import Chain, ChainConfig
from .nuts import run_nuts_chain
from .split_hmc import run_split_hmc_chain


def run_chain(config: ChainConfig, report_progress: ProgressCallback) -> Chain:
    """Run one chain with the sampler that `config` selects."""
    sampler = run_nuts_chain if config.max_steps is None else run_split_hmc_chain
    splines = config.preconditioner.get_splines(config.mode)
    start = splines.approximate_inverse(config.start)
    chain = sampler(replace(config, start=start), report_progress)
    return chain._replace(z=splines.apply(chain.z))
