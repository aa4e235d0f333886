"""Run many chains at once."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from ...core.progress import ProgressCallback
from ...kernels.callbacks import compile_recorder
from .chain import Chain, ChainConfig
from .remote import RemoteRunner
from .samplers import run_chain


def run_chains(
    configs: Sequence[ChainConfig],
    report_progress: ProgressCallback,
    remote: RemoteRunner | None = None,
) -> list[Chain]:
    """Run chains, here unless `remote` completes them, and report the fraction that is complete."""
    finished: dict[int, Chain] = {}
    for index, chain in remote.run_chains(configs) if remote else ():
        finished[index] = chain
        report_progress(len(finished) / len(configs))
    if remaining := [index for index in range(len(configs)) if index not in finished]:
        chains = _run_on_threads([configs[index] for index in remaining], report_progress)
        finished |= zip(remaining, chains, strict=True)
    return [finished[index] for index in range(len(configs))]


def _run_on_threads(
    configs: Sequence[ChainConfig], report_progress: ProgressCallback
) -> list[Chain]:
    # Imported and compiled here, so that the threads do not race to do so.
    if configs[0].max_steps is None:
        import nutpie  # noqa: F401

        compile_recorder()
    configs[0].preconditioner.create_callback(0)
    cancelled = threading.Event()
    fractions = np.zeros(len(configs))

    def run_indexed_chain(index: int) -> Chain:
        def update_progress(fraction: float) -> None:
            if cancelled.is_set():
                raise CancelledError
            fractions[index] = fraction
            report_progress(fractions.mean())

        chain = run_chain(configs[index], update_progress)
        update_progress(1.0)
        return chain

    with ThreadPoolExecutor(configs[0].preconditioner.density.cores) as pool:
        try:
            return list(pool.map(run_indexed_chain, range(len(configs))))
        finally:
            cancelled.set()
