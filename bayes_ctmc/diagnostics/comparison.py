"""The posterior beside point estimates."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.dimensions import SAMPLE
from ..core.errors import UnsupportedModelError
from ..core.fit_warnings import collect_fit_warnings
from ..core.seeds import Seed
from ..core.validation import compute_tail_quantiles
from ..ctmc.generators import as_generator
from ..inference.em import fit_em
from ..inference.mle import fit_mle
from ..model.log_likelihood import extract_rates, log_likelihood
from ..model.model import Model
from ..model.parameters import Role
from ..results.estimate import Estimate
from ..results.fit_result import Fit, FitResult
from ..results.prediction import Quantity, generator
from ..results.profiles import Profiles

# Optima this close to the best in log-likelihood are answers that another start could give.
_MAX_LOG_LIKELIHOOD_GAP = 0.5


def fit_point_estimate(model: Model, random_seed: Seed = 0) -> Estimate:
    """Return EM's estimate or, where EM does not apply, maximum likelihood's, without warnings."""
    with collect_fit_warnings():
        try:
            return fit_em(model, random_seed=random_seed)
        except UnsupportedModelError:
            return fit_mle(model, random_seed=random_seed)


def compare_estimates(
    posterior: Fit,
    estimates: Mapping[str, Any] | Estimate | None = None,
    *,
    quantity: Quantity | None = None,
    at: Profiles = None,
    start_time: float | None = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """The posterior beside point estimates, for rates and hazard ratios or for any quantity.

    Parameters
    ----------
    estimates : dict, optional
        By name, results of `fit_em` or `fit_mle`, or generators. By default EM, or maximum
        likelihood where EM does not apply.
    quantity : function, optional
        Of a generator, which is for the profile `at`.
    start_time : float, optional
        As for `generator`.

    Returns
    -------
    DataFrame
        A row for each entry and estimate: its `value`, the posterior's `median`, `lower` and
        `upper`, the share of the posterior below it (`quantile`), and its `log_likelihood`.
        `lowest` and `highest` span the starts that ended within 0.5 of that, and
        `depends_on_start` says whether they differ by more than a tenth of the interval.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> bc.compare_estimates(posterior)["value"].round(4).tolist()
    [0.6109, 0.3054]
    """
    result = FitResult.from_posterior(posterior)
    estimates = fit_point_estimate(result.model) if estimates is None else estimates
    named = {estimates.method: estimates} if isinstance(estimates, Estimate) else estimates
    if not isinstance(named, Mapping):
        raise ValueError(
            "estimates is a dict, such as {'published': Q}, or one result of bc.fit_em."
        )
    predict = partial(generator, at=at, start_time=start_time)
    evaluate = partial(_evaluate_entries, result.model, quantity, predict)
    entries = evaluate(result).transpose(*SAMPLE, ...)
    indexes = [entries.get_index(name) for name in entries.dims[2:]] or [["quantity"]]
    labels = pd.Index(
        [", ".join(map(str, key)) for key in pd.MultiIndex.from_product(indexes)], name="entry"
    )
    draws = entries.values.reshape(-1, len(labels))
    median, lower, upper = np.quantile(
        draws, [0.5, *compute_tail_quantiles(probability)], axis=0, method="inverted_cdf"
    )
    tables = {}
    for name, estimate in named.items():
        optima, maximum = _list_optima(result.model, estimate)
        values = np.array([evaluate(optimum).values.ravel() for optimum in optima])
        with np.errstate(invalid="ignore"):
            depends_on_start = np.ptp(values, axis=0) > 0.1 * (upper - lower) + 1e-12
        columns = {"value": values[0], "median": median, "lower": lower, "upper": upper}
        columns |= {
            "quantile": (draws < values[0]).mean(0),
            "log_likelihood": np.full(len(labels), maximum),
        }
        columns |= {
            "lowest": values.min(0),
            "highest": values.max(0),
            "depends_on_start": depends_on_start,
        }
        tables[name] = pd.DataFrame(columns, labels)
    table = pd.concat(tables, names=["estimate"]).swaplevel()
    return table.iloc[np.argsort(np.tile(range(len(labels)), len(tables)), kind="stable")]


def _evaluate_entries(
    model: Model, quantity: Quantity | None, predict: Callable[[Fit], xr.DataArray], source: Any
) -> xr.DataArray:
    """Return `quantity`, or else the rates and hazard ratios, for a fit or a generator."""
    is_generator = isinstance(source, xr.DataArray)
    if quantity is not None:
        return quantity(source if is_generator else predict(source))
    if is_generator:
        return xr.DataArray(extract_rates(model, source)[model.components.rates.is_free])
    variables = FitResult.from_fit(source).variables
    parts = [variables[Role.RATE.value]] if Role.RATE in variables else []
    if block := model.layout.blocks.get(Role.EFFECT):
        effects = variables[block.variable_name]
        parts.append(effects.copy(data=block.table_link.invert(effects.values)))
    return xr.concat([part.rename({part.dims[-1]: "entry"}) for part in parts], "entry")


def _list_optima(model: Model, estimate: Any) -> tuple[list[Any], float]:
    """Return an estimate's equally good optima, best first, and its log-likelihood."""
    if not isinstance(estimate, Estimate):
        labelled = _label_generator(model, estimate)
        return [labelled], log_likelihood(model, labelled)
    expected, actual = (
        (x.with_default_priors.layout.coords, x.data.unit) for x in (model, estimate.model)
    )
    if expected != actual:
        raise ValueError("The estimate is of a model with other transitions, effects or unit.")
    cutoff = estimate.scaled_log_likelihood - _MAX_LOG_LIKELIHOOD_GAP
    return [
        x for x in estimate.optima or (estimate,) if x.scaled_log_likelihood > cutoff
    ], estimate.log_likelihood


def _label_generator(model: Model, matrix: Any) -> xr.DataArray:
    """Return a user's generator in the model's state order."""
    if {
        Role.EFFECT,
        Role.GROUP_EFFECT,
    } & model.layout.blocks.keys() or model.components.observation.is_misclassified:
        raise ValueError(
            "One generator is not an estimate of this model; give a result of bc.fit_mle."
        )
    if (unit := getattr(matrix, "attrs", {}).get("unit", model.data.unit)) != model.data.unit:
        raise ValueError(f"The estimate is per {unit}, but the posterior is per {model.data.unit}.")
    state_space, rates = model.state_space, extract_rates(model, matrix)
    rates[state_space.destinations >= state_space.user_state_count] = 0
    return as_generator(
        state_space.convert_to_user_generators(rates), state_space.user_states, model.data.unit
    )
