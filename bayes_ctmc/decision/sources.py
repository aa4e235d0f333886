"""The sources of strategies' rates, and the pairing of draws from different sources."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from ..core.dimensions import DRAW_DIMENSIONS, SAMPLE, format_transition
from ..core.fit_warnings import emit_fit_warning
from ..ctmc.generator_batch import GeneratorBatch, LatentBatch
from ..ctmc.generators import as_square_matrix
from ..diagnostics.fit_checks.suite import check_fit_cached, format_failures
from ..results.estimate import Estimate
from ..results.fit_result import FitResult
from ..results.model_summary import ModelSummary
from ..results.prediction import generator
from .amounts import select_rows
from .sampled_strategy import Baseline
from .strategies import Strategy
from .transitions import Rates, TransitionMatrix

DEFAULT_DRAWS = 4000
MAX_DRAWS = 1_000_000


def is_fit(rates: Any) -> bool:
    return isinstance(rates, xr.DataTree | Estimate | FitResult)


def get_generators(rates: Any, at: Any, start_time: float | None) -> GeneratorBatch:
    """Return the generators of a fit or an array, with chains and draws as one axis."""
    if is_fit(rates):
        rates = generator(rates, at=at, start_time=start_time)
    elif at is not None or start_time:
        raise ValueError("at= and start_time= need a fit; a generator has no covariates.")
    elif isinstance(rates, Rates | TransitionMatrix):
        rates = rates.baseline
    elif _is_transition_matrix(rates):
        raise ValueError(
            "These rows sum to one, so they are transition probabilities and not rates. To use "
            "them in cycles, pass decision.TransitionMatrix(P, interval=1, unit='year')."
        )
    if isinstance(rates, xr.DataArray) and set(SAMPLE) <= set(rates.dims):
        rates = rates.transpose(*SAMPLE, ...)
    generators = GeneratorBatch.from_generator(rates)
    if extra := [name for name in generators.frame.dims if name not in DRAW_DIMENSIONS]:
        raise ValueError(f"The rates have a dimension {extra[0]!r}. Select one of its labels.")
    return generators


def _is_transition_matrix(rates: Any) -> bool:
    values = as_square_matrix(rates).values
    return bool(
        abs(values[(0,) * (values.ndim - 2)].sum(-1) - 1).min() < 0.02 and values.min() >= 0
    )


@dataclass(frozen=True, eq=False)
class RateSource:
    """One set of joint draws, and the names of the strategies that use it."""

    rates: Any
    generators: GeneratorBatch
    strategy_names: list[Hashable] = field(default_factory=list)

    @cached_property
    def result(self) -> FitResult | None:
        """The fit, or None if the rates were given as a generator."""
        return FitResult.from_fit(self.rates) if is_fit(self.rates) else None

    @property
    def has_posterior(self) -> bool:
        return self.result is not None and "mode" in self.result.sample_stats

    @property
    def size(self) -> int:
        return len(self.generators.values)

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.strategy_names))

    def create_baseline(self, generators: GeneratorBatch, draw_indices: np.ndarray) -> Baseline:
        """Return the baseline of a strategy that takes `generators` from this source."""
        if self.result is None:
            return Baseline(generators, draw_indices, generators.find_transitions())
        # A point estimate can be zero for a transition that its model allows.
        is_allowed = np.zeros((generators.n, generators.n), dtype=bool)
        is_allowed[*ModelSummary.from_source(self.result).transition_indices.T] = True
        return Baseline(generators, draw_indices, is_allowed)

    def has_same_draws(self, other: RateSource) -> bool:
        """Compare by value, so that a posterior equals its reloaded copy."""
        if self.rates is other.rates:
            return True
        left, right = (
            x.result.values.values if x.result else x.generators.values for x in (self, other)
        )
        # Comparing the first row avoids a full pass over arrays that differ.
        return np.array_equal(left[0], right[0]) and np.array_equal(left, right)

    def get_parameter_draws(self) -> dict[str, np.ndarray]:
        """Return the draws of each parameter that varies, by column name."""
        if isinstance(self.rates, xr.DataTree):
            group = self.rates["posterior" if "posterior" in self.rates else "prior"]
            columns = _flatten_variables(group.to_dataset())
        elif self.result is not None:
            columns = _flatten_variables(self.result.variables)
        else:
            columns = _flatten_generators(self.generators)
        return {name: draws for name, draws in columns if (draws != draws[0]).any()}


def _flatten_variables(variables: xr.Dataset) -> Iterator[tuple[str, np.ndarray]]:
    for name, variable in variables.drop_vars("log_hazard_ratio", errors="ignore").items():
        array = variable.transpose(*SAMPLE, ...)
        columns = array.values.reshape(array.shape[0] * array.shape[1], -1).T
        labels = product(*(array[dimension].values for dimension in array.dims[2:]))
        for label, draws in zip(labels, columns, strict=True):
            yield f"{name}[{', '.join(map(str, label))}]" if label else str(name), draws


def _flatten_generators(generators: GeneratorBatch) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(generators, LatentBatch):
        for index in np.argwhere(generators.values.max(0) > 0).tolist():
            yield f"latent_rate{index}", np.moveaxis(generators.values, 0, -1)[tuple(index)]
        return
    name = "probability" if "interval" in generators.frame.attrs else "rate"
    for period, origin, destination in np.argwhere(generators.values.max(0) > 0):
        label = format_transition(generators.states[origin], generators.states[destination])
        if len(generators.starts) > 1:
            label += f", from {generators.starts[period]:g}"
        yield f"{name}[{label}]", generators.values[:, period, origin, destination]


def list_source_parameters(
    sources: list[RateSource],
) -> Iterator[tuple[str, RateSource, np.ndarray]]:
    """Yield the column name, source and draws of each parameter of the rates that varies."""
    uncertain = [source for source in sources if source.size > 1]
    for source in uncertain:
        for name, draws in source.get_parameter_draws().items():
            yield f"{source.label}: {name}" if len(uncertain) > 1 else name, source, draws


def group_sources(strategies: Mapping[Any, Strategy], batches: Mapping) -> list[RateSource]:
    """Return a source for each distinct set of draws, given each strategy's generators."""
    sources: list[RateSource] = []
    for name, strategy in strategies.items():
        candidate = RateSource(strategy.rates, batches[name])
        source = next(filter(candidate.has_same_draws, sources), candidate)
        if source is candidate:
            sources.append(source)
        source.strategy_names.append(name)
    return sources


def list_failed_checks(source: RateSource) -> list[str]:
    """Describe each check of `check_fit` that the source's posterior fails."""
    if source.result is None or not source.has_posterior:
        return []
    return format_failures(check_fit_cached(source.result))


def warn_of_failed_checks(sources: list[RateSource]) -> None:
    """Emit a `FitWarning` for each posterior that fails `check_fit`."""
    for source in sources:
        if failures := list_failed_checks(source):
            emit_fit_warning(
                f"The model of {source.label!r} fails bc.check_fit, so its costs and effects may "
                f"be biased. {' '.join(failures)}"
            )


def count_draws(sources: list[RateSource], draws: int | None) -> int:
    """Return the number of draws in the analysis."""
    sizes = {source.label: source.size for source in sources if source.size > 1}
    if draws is None:
        return min(sizes.values(), default=DEFAULT_DRAWS)
    max_draws = min(sizes.values(), default=MAX_DRAWS)
    if not isinstance(draws, int | np.integer) or not 1 <= draws <= max_draws:
        raise ValueError(f"draws must be an integer from 1 to {max_draws:,}; got {draws!r}.")
    return int(draws)


def pair_draws(sources: list[RateSource], draws: int, paired: bool | None, seed: int) -> dict:
    """Return, for each source, the index of its draw in each row of the analysis.

    Separate fits are shuffled, because fits with one seed may share random numbers. With
    `paired=False` a single source is too, which makes it independent of any array `Parameter`.
    """
    varying = [source for source in sources if source.size > 1]
    arrays = [source for source in varying if source.result is None]
    if len(varying) > 1 and arrays and paired is None:
        raise ValueError(
            f"The draws of {arrays[0].label!r} are an array, which does not say what fit it came "
            "from. Give each strategy its posterior, or pass paired=True if the strategies' draws "
            "belong together row by row, or paired=False if they are independent."
        )
    if paired and len({source.size for source in varying}) > 1:
        raise ValueError("paired=True needs the same number of draws in every strategy.")
    indices = {}
    for source in sources:
        if source.size == 1:
            indices[source] = np.zeros(draws, dtype=int)
        elif paired or (paired is None and len(varying) == 1):
            indices[source] = select_rows(source.size, draws, seed)
        else:
            indices[source] = select_rows(source.size, draws, seed, source.label)
    return indices
