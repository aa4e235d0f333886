"""A chain of split Hamiltonian Monte Carlo; see kernels/split_hmc.py."""

import math

import numpy as np

from ...core.progress import ProgressCallback
from ...kernels import split_hmc as k
from ...kernels.callbacks import Callback, evaluate_callback
from .chain import Chain, ChainConfig

_INITIAL_STEP_SIZE = 0.5
_STEP_JITTER = 0.2
# Transitions run in batches of about this cost for each step, between reports of progress.
_BATCH_COST = 3_000_000


def run_split_hmc_chain(config: ChainConfig, report_progress: ProgressCallback) -> Chain:
    """Run one chain. Only the step size is tuned, which takes a third of NUTS's warm-up."""
    callback = config.preconditioner.create_callback(config.mode)
    chain = SplitHamiltonianChain(callback, config.start, config.max_steps or 1, config.seed)
    chain.tune(math.ceil(config.tune / 3), config.target_accept)
    batch_size = math.ceil(_BATCH_COST / (config.preconditioner.density.cost + 1000))
    z = np.empty((config.draws, len(config.start)))
    table = np.empty((config.transition_count, k.STATISTIC_COUNT))
    for first in range(0, len(table), batch_size):
        report_progress(first / len(table))
        indices = np.arange(first, min(first + batch_size, len(table)))
        rows = chain.advance(len(indices))
        table[indices] = rows[:, : k.STATISTIC_COUNT]
        # A draw is the last of the transitions that map to it.
        z[(indices // config.thin).astype(int)] = rows[:, k.STATISTIC_COUNT :]
    statistics = {
        "diverging": table[:, k.DIVERGING].astype(bool),
        "energy": table[:, k.ENERGY],
        "step_size": table[:, k.STEP],
        "n_steps": table[:, k.GRADIENT_COUNT].astype(int),
        "acceptance_rate": table[:, k.ACCEPTANCE],
    }
    return Chain(np.empty((len(table), 0)), statistics).thin(config.thin)._replace(z=z)


class SplitHamiltonianChain:
    """The state of one chain on a density that is close to a standard normal."""

    def __init__(self, callback: Callback, start: np.ndarray, max_steps: int, seed: int) -> None:
        self.callback = callback
        self.dimension = len(start)
        self.rng = np.random.default_rng(seed)
        row = np.empty(self.dimension + 1)
        evaluate_callback(*callback.addresses, self.dimension, np.array(start, float), row)
        state = np.r_[start, self.rng.normal(size=self.dimension), row[1:], row[0]]
        self.work = np.tile(state, k.SLOT_COUNT)
        self.settings = np.zeros(k.SETTING_COUNT)
        self.settings[k.STEP_SIZE] = _INITIAL_STEP_SIZE
        self.settings[k.STEP_BUDGET] = max_steps
        self.settings[k.THRESHOLD] = self.rng.uniform(-1, 1)

    def tune(self, count: int, target_accept: float) -> None:
        """Adapt the step size by stochastic approximation, and keep its late average."""
        if not count:
            return
        self.settings[k.TARGET_ACCEPT] = target_accept
        self.settings[k.TUNING_COUNT] = 1
        steps = self.advance(count)[count // 2 :, k.STEP]
        self.settings[k.TUNING_COUNT] = 0
        self.settings[k.STEP_SIZE] = min(math.exp(np.log(steps).mean()), k.MAX_STEP_SIZE)

    def advance(self, count: int) -> np.ndarray:
        """Make `count` transitions, and return a row for each: its statistics and its position."""
        rows = np.zeros((count, k.STATISTIC_COUNT + self.dimension))
        rows[:, k.STEP] = self.rng.uniform(1 - _STEP_JITTER, 1 + _STEP_JITTER, count)
        noise = self.rng.standard_normal(count * self.dimension)
        density = *self.callback.addresses, self.dimension
        k.run_transitions(density, self.work, self.settings, noise, rows.reshape(-1))
        return rows
