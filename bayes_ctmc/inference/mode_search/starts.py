"""Starting points for the mode search, as parameter values of a model."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls
from scipy.sparse.csgraph import connected_components

from ...model.model import Model
from ...model.parameters import Role
from ...model.state_space import StateSpace
from .symmetries import Symmetries

MAX_CELLS = 16
MAX_BRANCH = 4
MAX_ALIAS_TRANSITIONS = 400


def has_long_cycle(state_space: StateSpace) -> bool:
    """Whether a cycle has three or more states. Without one, a generator's eigenvalues are real."""
    adjacency = state_space.adjacency
    component_count, labels = connected_components(adjacency, connection="strong")
    edge_count = np.triu((adjacency | adjacency.T) & (labels[:, None] == labels)).sum()
    return edge_count > len(adjacency) - component_count


class StartProposer:
    """Proposes random starts, and the images of an optimum under aliasing and `Symmetries`."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model = model
        self.rng = rng
        self.state_space = state_space = model.state_space
        self.rates = model.components.rates
        self.rate_slice = model.layout.slices[Role.RATE]
        self.can_alias = has_long_cycle(state_space)
        self.symmetries = Symmetries(model)
        self.expects_modes = bool(
            self.can_alias
            or model.outcomes
            or self.symmetries.permutations
            or self.symmetries.stage_pairs
            or self.symmetries.prior_peaks
        )
        exit_counts = state_space.adjacency.sum(1)[state_space.origins]
        self.default = np.array([prior.mean for prior in model.layout.priors])
        self.default = self._replace_rates(self.rates.typical_rate / exit_counts)
        table = model.fitted_data.intervals
        quantiles = np.quantile(
            table["duration"], [0.5, 0.2, 0.8], weights=table["weight"], method="inverted_cdf"
        )
        distinct = np.unique(np.round(np.log(quantiles) / 0.05), return_index=True)[1]
        self.durations = quantiles[np.sort(distinct)]

    def _replace_rates(self, rates: np.ndarray) -> np.ndarray:
        values = self.default.copy()
        values[self.rate_slice] = np.log(self.rates.average_by_parameter(rates))
        return values

    def draw_dispersed(self) -> np.ndarray:
        """Draw a start with rates scattered around the data's typical rate."""
        layout, rng = self.model.layout, self.rng
        values = (
            self.default + rng.normal(0, 0.5, len(self.default)) * ~layout.hierarchy.is_log_scale
        )
        values[self.rate_slice] += rng.normal(0.5, 0.7) + rng.normal(0, 1.2, self.rate_slice.stop)
        log_odds = values[layout.slices[Role.OBSERVATION]]
        log_odds += rng.normal(1, 1.5, len(log_odds))
        for locations in self._locations:
            values[locations] += rng.normal(0, 0.7, locations.shape)
        return values

    @property
    def _locations(self) -> list[np.ndarray]:
        """For each outcome, the indices of its states' locations, which are standardised."""
        start = self.model.layout.slices[Role.OUTCOME].start
        return [start + term.locations for term in self.model.extensions.outcomes]

    def _propose_ordered_locations(self) -> Iterator[np.ndarray]:
        """Yield starts in which the first outcome rises, and falls, along the states."""
        for locations in self._locations[:1]:
            for sign in (1, -1):
                values = self.default.copy()
                values[locations] += sign * np.linspace(-1, 1, len(locations))[:, None]
                yield values

    def _exchange_outcomes(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the default start with the outcomes of `values`, exchanged between two states.

        A search often finds each state's distribution, but attaches it to another state. With two
        states, `_propose_ordered_locations` has already tried both ways.
        """
        terms, block = self.model.extensions.outcomes, self.model.layout.slices[Role.OUTCOME]
        states = sorted({state for term in terms for state in term.states.tolist()})
        for pair in itertools.combinations(states, 2) if len(states) > 2 else ():
            table = self.model.extensions.tables[Role.OUTCOME.value]
            reported = table.compute_reported(values[block])
            for term in terms:
                indices = term.get_state_indices(pair)
                reported[indices] = reported[indices[::-1]]
            image = self.default.copy()
            image[block] = table.compute_values(reported)
            # An exchange that breaks the order of interchangeable states has no values.
            if np.isfinite(image).all():
                yield image

    def draw_cyclic(self) -> np.ndarray:
        """Draw a start with fast rates around a random cycle, up to a few turns an interval."""
        state_space, rng = self.state_space, self.rng
        is_on_cycle = state_space.adjacency & state_space.reachability.T
        for _ in range(100):
            path = [rng.choice(np.flatnonzero(is_on_cycle.any(1)))]
            while path[-1] not in path[:-1]:
                successors = np.setdiff1d(np.flatnonzero(is_on_cycle[path[-1]]), path[-2:-1])
                path.append(rng.choice(successors) if len(successors) else path[-2])
            cycle = path[path.index(path[-1]) :]
            if len(cycle) > 3:
                break
        cycle_rate = math.exp(rng.uniform(0, math.log(3 * len(cycle)))) / rng.choice(self.durations)
        rates = np.exp(self.draw_dispersed()[np.maximum(self.rates.indices, 0)] - 1.5)
        transitions = [
            state_space.pairs.index(pair) for pair in zip(cycle, cycle[1:], strict=False)
        ]
        rates[transitions] = cycle_rate * rng.lognormal(0, 0.05, len(transitions))
        return self._replace_rates(rates)

    def propose_empirical(self) -> Iterator[np.ndarray]:
        """Yield starts from the branches of the logarithm of the observed transition matrix."""
        yield from self._propose_ordered_locations()
        table, state_count = self.model.fitted_data.intervals, len(self.state_space.states)
        for duration in self.durations if self.can_alias else ():
            is_uncensored = (table[["origin", "destination"]] < state_count).all(axis=1)
            rows = table[is_uncensored & (abs(table["duration"] / duration - 1) < 0.1)]
            counts = 1e-9 * np.eye(state_count)
            np.add.at(counts, (rows["origin"], rows["destination"]), rows["weight"])
            eigenvalues, eigenvectors = np.linalg.eig(counts / counts.sum(1, keepdims=True))
            logs = np.log(np.where(abs(eigenvalues) > 1e-9, eigenvalues, 1e-9).astype(complex))
            for rates in self._project_branches(
                logs, eigenvectors, duration, include_principal=True
            ):
                yield self._replace_rates(rates)

    def propose_images(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield images of `values`: for everyone, each binary covariate cell and each group."""
        yield from self.symmetries.relabel_states(values)
        yield from self._exchange_outcomes(values)
        yield from self.symmetries.switch_prior_peaks(values)
        if not self.can_alias and not self.symmetries.stage_pairs:
            return
        design = self.model.likelihood.segments.design
        is_binary = ((design == design.min(0)) | (design == design.max(0))).all(0)
        cells = np.unique(design[:10_000] * is_binary, axis=0)[:MAX_CELLS]
        predictor = self.model.components.rate_predictor
        log_rates = predictor.compute_linear(values, cells)
        yield from map(self._replace_rates, self._find_aliases(log_rates.mean(0)))
        for cell, row in enumerate(log_rates if len(cells) > 1 else ()):
            for change in self._find_rate_changes(row):
                yield values + self._solve_cell_shift(cells, cell, change)
        for group in range(min(len(self.model.components.groups), MAX_CELLS)):
            row = predictor.compute_linear(values, cells, np.full(len(cells), group)).mean(0)
            for change in self._find_rate_changes(row):
                yield self._shift_group(values, group, change)

    def _find_aliases(self, log_rates: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the rates on other branches of the matrix logarithm."""
        eigenvalues, eigenvectors = np.linalg.eig(
            self.state_space.create_generators(np.exp(np.minimum(log_rates, 100)))
        )
        for duration in self.durations if self.can_alias else ():
            yield from self._project_branches(
                eigenvalues * duration + 0j, eigenvectors, duration, include_principal=False
            )

    def _find_rate_changes(self, log_rates: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the changes in `log_rates` that give an alias or another order of stages."""
        for rates in self._find_aliases(log_rates):
            yield np.log(rates) - log_rates
        for pair in self.symmetries.stage_pairs:
            yield self.symmetries.compute_stage_shift(log_rates, pair)

    def _shift_group(self, values: np.ndarray, group: int, change: np.ndarray) -> np.ndarray:
        """Change one group's log rates alone, and refit the mean and spread of the groups."""
        slices = self.model.layout.slices
        effects = values[slices[Role.GROUP_EFFECT]].reshape(-1, self.rate_slice.stop).copy()
        effects[group] += self.rates.average_by_parameter(change)
        shifted = values.copy()
        shifted[self.rate_slice] += effects.mean(0)
        shifted[slices[Role.GROUP_EFFECT]] = (effects - effects.mean(0)).ravel()
        # The optimiser holds log scales fixed. Whole steps let equal optima compare as equal.
        default = self.default[slices[Role.GROUP_SD]]
        steps = np.round(np.log(np.maximum(effects.std(0) / np.exp(default), 1)))
        shifted[slices[Role.GROUP_SD]] = default + steps
        return shifted

    def _solve_cell_shift(self, cells: np.ndarray, cell: int, change: np.ndarray) -> np.ndarray:
        """Return the change in values that comes closest to changing one cell's log rates alone."""
        indices = self.model.components.rate_predictor.indices[: cells.shape[1]]
        jacobian = np.einsum(
            "pc,ced->ped", cells, indices[..., None] == np.arange(len(self.default))
        )
        target = np.outer(np.arange(len(cells)) == cell, change)
        return np.linalg.lstsq(jacobian.reshape(target.size, -1), target.ravel())[0]

    def _project_branches(
        self,
        logs: np.ndarray,
        eigenvectors: np.ndarray,
        duration: float,
        *,
        include_principal: bool,
    ) -> Iterator[np.ndarray]:
        """Yield the allowed rates nearest to each logarithm with one eigenvalue on another branch.

        Only eigendirections that persist over an interval are matched closely, since the data do
        not show the others.
        """
        n, noise = len(logs), 0.3 / math.sqrt(self.model.likelihood.constraints.counts.sum())
        persistence = np.exp(np.minimum(logs.real, 0))
        # A generator's eigenvalues lie in a cone (Runnenburg 1962), which is widened for noise.
        max_imaginary = 1.3 * abs(logs.real) / math.tan(math.pi / n) + 0.3
        targets = []
        for k in np.flatnonzero((logs.imag > 0) & (persistence > noise)):
            for branch in range(-MAX_BRANCH, MAX_BRANCH + 1):
                shifted = logs[k] + 2j * math.pi * branch
                if (branch or include_principal) and abs(shifted.imag) < max_imaginary[k]:
                    targets.append(logs.copy())
                    targets[-1][[k, abs(logs - logs[k].conjugate()).argmin()]] = (
                        shifted,
                        shifted.conjugate(),
                    )
        origins, destinations = self.state_space.origins, self.state_space.destinations
        if not targets or len(origins) > MAX_ALIAS_TRANSITIONS:
            return
        weights = np.minimum(np.maximum.outer(persistence, persistence), 30 * noise) + 0.1 * noise
        basis = (
            np.linalg.pinv(eigenvectors)[:, None, origins]
            * (eigenvectors[destinations] - eigenvectors[origins]).T
        )
        design = (basis * weights[..., None]).reshape(n * n, -1)
        for target in targets:
            response = (np.diag(target) * weights).ravel()
            rates, _ = nnls(
                np.r_[design.real, design.imag],
                np.r_[response.real, response.imag],
                maxiter=100_000,
            )
            yield (rates + 0.02 * rates.mean() + 1e-6) / duration
