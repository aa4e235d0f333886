"""The expected value of perfect information, per person."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.threads import limit_blas_threads
from .analysis import Analysis
from .monte_carlo import compute_mcse
from .outcomes import validate_thresholds
from .regression import Basis, build_basis, whiten_columns

MAX_GROUP = 100
_DRAWS_PER_PREDICTOR = 40

type Groups = str | Sequence[str] | Mapping[str, Any] | None


def evpi(analysis: Analysis, thresholds: ArrayLike) -> pd.Series:
    """The expected value of perfect information at each threshold, in units of cost.

    `summarize_information` adds its standard error.

    Examples
    --------
    >>> cost = pd.DataFrame({"A": [0, 0], "B": [50, 130]})
    >>> effect = pd.DataFrame({"A": [1, 1], "B": [2, 2]})
    >>> evpi(Analysis(cost, effect), 100).tolist()
    [15.0]
    """
    estimator = ValueEstimator(analysis, thresholds)
    return pd.Series(estimator.estimate_values(None), estimator.thresholds, name="evpi")


def evppi(analysis: Analysis, thresholds: ArrayLike, parameters: Groups = None) -> pd.DataFrame:
    """The expected value of learning some parameters exactly, with a row for each threshold.

    Net benefit is regressed on the parameters, with splines and selected interactions of any
    order. `summarize_information` adds standard errors.

    Parameters
    ----------
    parameters : name, list of names, or dict, optional
        Columns of ``analysis.parameters``. A list is one group, learnt together, and a dict names
        several groups. By default each uncertain parameter is taken alone.
    """
    estimator = ValueEstimator(analysis, thresholds)
    groups = _select_groups(analysis.parameters, parameters)
    values = {label: estimator.estimate_values(predictors) for label, predictors in groups}
    return pd.DataFrame(values, estimator.thresholds)


def summarize_information(
    analysis: Analysis, thresholds: ArrayLike, parameters: Groups = None, *, population: float = 1
) -> pd.DataFrame:
    """EVPI and EVPPI by threshold and group: each `value` with its `standard_error`.

    The group "all (EVPI)" comes first. `parameters` is as for `evppi`, and values are multiplied
    by `population`; see `compute_population`. Errors cover the simulation and the regression's
    variance, but not its bias.
    """
    if not 0 < population < np.inf:
        raise ValueError(f"population must be positive and finite; got {population!r}.")
    estimator = ValueEstimator(analysis, thresholds)
    tables = {"all (EVPI)": estimator.summarize_values(None)}
    if parameters is not None or (analysis.parameters.nunique() > 1).any():
        for label, predictors in _select_groups(analysis.parameters, parameters):
            tables[label] = estimator.summarize_values(predictors)
    table = pd.concat(tables, names=["parameters"]).swaplevel()
    return population * table.sort_index(level=0, sort_remaining=False)


class ValueEstimator:
    """The value, at each threshold, of observing some predictors or (for None) every input."""

    def __init__(self, analysis: Analysis, thresholds: ArrayLike) -> None:
        self.thresholds = pd.Index(validate_thresholds(thresholds), name="threshold")
        # With a contiguous column for each strategy, reductions over strategies are fast.
        self._cost = np.asfortranarray(analysis.cost)
        self._effect = np.asfortranarray(analysis.effect)

    @cached_property
    def _differences(self) -> np.ndarray:
        return whiten_columns(np.hstack([np.diff(x, axis=1) for x in (self._cost, self._effect)]))

    @limit_blas_threads()
    def estimate_values(self, predictors: np.ndarray | None) -> list[float]:
        """Return the value at each threshold."""
        basis = self._build_basis(predictors)
        return [self._estimate_value(x, basis, has_error=False)[0] for x in self.thresholds]

    @limit_blas_threads()
    def summarize_values(self, predictors: np.ndarray | None) -> pd.DataFrame:
        """Return the value at each threshold, with its standard error."""
        basis = self._build_basis(predictors)
        rows = [self._estimate_value(x, basis, has_error=True) for x in self.thresholds]
        return pd.DataFrame(rows, self.thresholds, ["value", "standard_error"])

    def _estimate_value(
        self, threshold: float, basis: Basis | None, *, has_error: bool
    ) -> tuple[float, float]:
        gains = threshold * self._effect - self._cost
        gains -= gains[:, [gains.mean(0).argmax()]]
        influence = gains.max(1)
        value = influence.mean()
        if basis is not None:
            shrinkage = basis.compute_shrinkage(gains)
            expected = basis.smooth_values(gains, shrinkage)
            influence = expected.max(1)
            value = min(value, influence.mean())
            if has_error:
                # A draw also acts through its residual's effect on the fitted values.
                is_chosen = np.eye(gains.shape[1])[expected.argmax(1)]
                influence += np.vecdot(gains - expected, basis.smooth_values(is_chosen, shrinkage))
        return value, compute_mcse(influence).item() if has_error else np.nan

    def _build_basis(self, predictors: np.ndarray | None) -> Basis | None:
        if predictors is None:
            return None
        row_count, count = predictors.shape
        if not 1 <= count <= MAX_GROUP:
            raise ValueError(f"A group has 1 to {MAX_GROUP} parameters or statistics, not {count}.")
        if row_count < (minimum := _DRAWS_PER_PREDICTOR * (count + 1)):
            raise ValueError(f"This group needs at least {minimum:,} draws, but has {row_count:,}.")
        return build_basis(predictors, self._differences)


def _select_groups(table: pd.DataFrame, parameters: Groups) -> Iterator[tuple[Any, np.ndarray]]:
    if parameters is None:
        parameters = {name: [name] for name in table if np.ptp(table[name].to_numpy(float))}
    elif not isinstance(parameters, Mapping):
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        parameters = {" + ".join(map(str, names)): names}
    if not parameters:
        raise ValueError("The analysis has no uncertain parameter.")
    values = table.to_numpy(float)
    for label, group in parameters.items():
        names = [group] if isinstance(group, str) else sorted(set(group), key=str)
        validate_parameter_names(table, names)
        yield label, values[:, [table.columns.get_loc(name) for name in names]]


def select_parameters(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns `names` of a table of parameters."""
    validate_parameter_names(table, names)
    return table[list(names)]


def validate_parameter_names(table: pd.DataFrame, names: Iterable[str]) -> None:
    """Raise unless each of `names` is a column of a table of parameters."""
    if unknown := [name for name in names if name not in table]:
        raise ValueError(f"{unknown[0]!r} is not a parameter. The parameters are {list(table)}.")
