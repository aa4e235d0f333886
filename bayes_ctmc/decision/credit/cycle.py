"""A fitted credit cycle, with its matrices and forecasts."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...core.dimensions import FROM, PERIOD, label_matrix
from ...core.seeds import Seed, resolve_seed
from ...core.units import get_unit_ratio
from ...core.validation import compute_tail_quantiles, validate_count
from ...ctmc.generators import fill_generator_diagonal
from ...ctmc.quantities.probabilities import transition_matrix
from ..amounts import create_named_rng

SHOCK = "shock"
DIRECTIONS = ("downgrade", "upgrade")
_MAX_MACRO_PERSISTENCE = 0.95
_QUADRATURE_NODES = 7


@dataclass(frozen=True, eq=False)
class CreditCycle:
    """The result of `fit_credit_cycle`.

    Attributes
    ----------
    draws : Dataset
        By `draw`: each covariate's `effect`, as a log hazard ratio on downgrades per original unit;
        `shock_sd`, `persistence`, `upgrade_loading` and `upgrade_sd`; each year's `shock` and
        `yearly_effect`; and `base_rate`, for average covariates and no shock.
    macro : DataFrame
        The covariates in each year.
    yearly_fit : DataTree
        The posterior with free yearly effects, for `check_fit` and `verdicts`.
    """

    draws: xr.Dataset = field(repr=False)
    macro: pd.DataFrame
    yearly_fit: xr.DataTree = field(repr=False)

    def summarize_parameters(self, probability: float = 0.95) -> pd.DataFrame:
        """The `median`, `lower` and `upper` of each covariate's hazard ratio, and of the factor."""
        ratios = pd.DataFrame(np.exp(self.draws["effect"].to_pandas())).rename(
            columns="hazard_ratio[{}]".format
        )
        names = ["shock_sd", "persistence"]
        if self.draws.sizes["direction"] > 1:
            names += ["upgrade_loading", "upgrade_sd"]
        table = ratios.join(self.draws[names].to_dataframe()).rename_axis(columns="parameter")
        quantiles = table.quantile([0.5, *compute_tail_quantiles(probability)])
        return quantiles.set_axis(["median", "lower", "upper"]).T

    def compute_point_in_time(self, year: Hashable | None = None) -> xr.DataArray:
        """Draws of the one-year transition matrix in a fitted `year`, by default the latest."""
        year = self.macro.index[-1] if year is None else year
        if year not in self.macro.index:
            raise ValueError(
                f"year must be one of {self.macro.index.tolist()}; got {year!r}. For a later year, "
                "use forecast_generator."
            )
        return self._compute_matrices(self.draws["yearly_effect"].sel(year=year).values)

    def compute_through_the_cycle(self) -> xr.DataArray:
        """Draws of the one-year matrix, averaged over the factor's long-run distribution.

        That distribution is normal, with the variance of the shocks and the fitted covariates.
        """
        variance = np.var(self._values["effect"] @ self._deviations.T, axis=1, ddof=1)
        factor_sd = np.sqrt(variance + self._values["shock_sd"] ** 2)
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)
        total: Any = 0.0
        # Upgrades' own noise is small and enters almost linearly, so two nodes cover it.
        for node, weight in zip(nodes, weights / weights.sum() / 2, strict=True):
            for noise in (-1, 1):
                matrices = self._compute_matrices(self._compute_effects(node * factor_sd, noise))
                total += weight * matrices.values
        return matrices.copy(data=total)

    def forecast_generator(
        self,
        years: int,
        scenario: Mapping[str, Any] | pd.DataFrame | None = None,
        *,
        random_seed: Seed = None,
    ) -> xr.DataArray:
        """Draws of the generator in each of the next `years`, with a new shock every year.

        Time 0 is the end of the last fitted year, and `base_rate` applies after `years`.

        Parameters
        ----------
        scenario : dict or DataFrame, optional
            For a covariate, its values from the first forecast year on. "shock" sets the shock, in
            standard deviations; positive is adverse. Where a path ends or is NaN, a covariate
            follows an AR(1) process that is fitted to its history.
        random_seed : int, optional
            By default the fit's own, so that scenarios share their random numbers.
        """
        paths = self._read_scenario(scenario, validate_count(years, "years"))
        seed = self.draws.attrs["random_seed"] if random_seed is None else resolve_seed(random_seed)
        rng = create_named_rng(seed, "forecast")
        values = self._values
        count = len(values["shock_sd"])
        deviations = self._deviations
        autocorrelation = (deviations[1:] * deviations[:-1]).sum(0) / (deviations**2).sum(0)
        macro_persistence = np.clip(autocorrelation, 0, _MAX_MACRO_PERSISTENCE)
        macro = deviations[-1]
        shock = values[SHOCK][:, -1] / values["shock_sd"]
        effects = []
        for path in paths:
            # Random combinations of the past years have the covariates' sample covariance.
            weights = rng.normal(size=(count, len(deviations))) / np.sqrt(len(deviations) - 1)
            macro = _advance_process(macro, macro_persistence, weights @ deviations, path[:-1])
            shock = _advance_process(shock, values["persistence"], rng.normal(size=count), path[-1])
            factor = np.vecdot(macro, values["effect"]) + values["shock_sd"] * shock
            effects.append(self._compute_effects(factor, rng.normal(size=count)))
        effects.append(np.zeros_like(effects[0]))
        starts = self._year_length * np.arange(years + 1)
        generators = self._compute_generators(np.stack(effects, axis=1), {PERIOD: starts})
        return generators.assign_attrs(forecast_years=years)

    @property
    def _values(self) -> dict[Hashable, np.ndarray]:
        return {name: variable.values for name, variable in self.draws.items()}

    @property
    def _deviations(self) -> np.ndarray:
        return (self.macro - self.macro.mean()).to_numpy(float)

    @property
    def _year_length(self) -> float:
        return get_unit_ratio("year", self.draws.attrs["unit"])

    def _read_scenario(self, scenario: Any, years: int) -> np.ndarray:
        """Return the centred covariates and the shock in each year, NaN where they are not set."""
        means = {**self.macro.mean(), SHOCK: 0.0}
        paths = np.full((years, len(means)), np.nan)
        for name, path in ({} if scenario is None else scenario).items():
            values = np.asarray(path, dtype=float)
            if name not in means or values.ndim != 1 or np.isinf(values).any():
                raise ValueError(
                    f"A scenario gives a list of yearly values for any of {list(means)}; got "
                    f"{path!r} for {name!r}."
                )
            paths[: len(values), list(means).index(name)] = values[:years] - means[name]
        return paths

    def _compute_effects(self, factor: np.ndarray, noise: Any) -> np.ndarray:
        upgrade = self._values["upgrade_loading"] * factor + self._values["upgrade_sd"] * noise
        return np.column_stack([factor, upgrade])[:, : self.draws.sizes["direction"]]

    def _compute_generators(self, effects: np.ndarray, leading: Mapping[str, Any]) -> xr.DataArray:
        """Return generators for log hazard ratios of shape (draws, [periods], directions)."""
        base = self._values["base_rate"]
        ratios = np.exp(np.tensordot(effects, self._values["has_direction"], 1))
        rates = ratios * (base[:, None] if leading else base)
        coords = {"draw": self.draws["draw"].values, **leading}
        states = self.draws.get_index(FROM).tolist()
        return label_matrix(
            fill_generator_diagonal(rates), states, self.draws.attrs["unit"], coords
        )

    def _compute_matrices(self, effects: np.ndarray) -> xr.DataArray:
        return transition_matrix(self._compute_generators(effects, {}), self._year_length)


def _advance_process(
    current: np.ndarray, persistence: np.ndarray, innovation: np.ndarray, fixed: np.ndarray
) -> np.ndarray:
    """Take one step of a stationary AR(1) process, except where `fixed` has a value."""
    drawn = persistence * current + np.sqrt(1 - persistence**2) * innovation
    return np.where(np.isnan(fixed), drawn, fixed)
