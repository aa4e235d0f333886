"""Sensitivity of the decision to the modes and the prior of the rates."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.errors import MissingCodeError
from ..core.fit_warnings import collect_fit_warnings
from ..core.seeds import Seed
from ..diagnostics.comparison import fit_point_estimate
from ..fitting.sampling import sample
from ..results.estimate import Estimate
from ..results.fit_result import FitResult
from .amounts import create_named_rng
from .analysis import Analysis, run_analysis
from .monte_carlo import compute_mcse
from .outcomes import compute_net_benefits, compute_probability_best, find_best, validate_thresholds
from .sources import RateSource

type Posteriors = dict[RateSource, FitResult]


class Scenario(NamedTuple):
    """The `rows` of an analysis under one assumption; `analysis` is None if it cannot be run."""

    name: str
    analysis: Analysis | None
    note: str
    rows: Any = slice(None)


def ambiguity(
    analysis: Analysis,
    thresholds: ArrayLike,
    *,
    prior_powers: tuple[float, float] = (0.5, 2.0),
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The preferred strategy under each mode, a weaker and a stronger prior, and EM alone.

    Every posterior is fitted again for the last three. Costs and utilities keep their draws.
    A model that EM does not cover is fitted by maximum likelihood.

    Parameters
    ----------
    prior_powers : pair of float
        The weaker and the stronger prior, as powers of the one that was used.
    random_seed : int, optional
        For the new fits; by default the analysis's own.

    Returns
    -------
    DataFrame
        By threshold and scenario: the `preferred` strategy; whether that `changes` the choice made
        with the whole posterior; the `loss` in net benefit from keeping that choice; the
        preferred strategy's `probability` of being best and `margin` over the next, with the
        margin's Monte Carlo error `margin_mcse`; the `draws` behind the row; and a `note` on any
        fit that failed its checks. A scenario that needs the PyMC code of a reloaded posterior has
        missing values, and its `note` says so.
    """
    thresholds = validate_thresholds(thresholds)
    posteriors = find_refittable_sources(analysis)
    if not 0 < prior_powers[0] < 1 < prior_powers[1] < np.inf:
        raise ValueError(f"prior_powers needs one below 1 and one above; got {prior_powers}.")
    if random_seed is None:
        random_seed = create_named_rng(analysis.settings["random_seed"], "refits")
    rng = np.random.default_rng(random_seed)
    scenarios = [
        *_split_by_mode(analysis, posteriors),
        _refit_scenario("weaker prior", analysis, posteriors, prior_powers[0], rng),
        _refit_scenario("stronger prior", analysis, posteriors, prior_powers[1], rng),
        _refit_scenario("EM estimate", analysis, posteriors, None, rng),
    ]
    records = []
    for threshold in thresholds:
        chosen = find_best(compute_net_benefits(analysis, threshold).mean(0))
        for scenario in scenarios:
            record: dict[str, Any] = {"draws": 0}
            if scenario.analysis is not None:
                benefit = compute_net_benefits(scenario.analysis, threshold)[scenario.rows]
                record = _compare_choice(benefit, chosen, analysis.cost.columns)
            key = {"threshold": threshold, "scenario": scenario.name}
            records.append(key | record | {"note": scenario.note})
    return pd.DataFrame(records).astype({"changes": "boolean"}).set_index(["threshold", "scenario"])


def find_refittable_sources(analysis: Analysis) -> Posteriors:
    """Return the sources that can be refitted, and check that no other is paired with them."""
    posteriors = {x: x.result for x in analysis.sources if x.result and "mass" in x.result.modes}
    if not posteriors or analysis.cost.shape[1] < 2:
        raise ValueError("ambiguity needs two or more strategies, at least one with a posterior.")
    arrays = [source for source in analysis.sources if source not in posteriors and source.size > 1]
    if analysis.settings["paired"] and arrays:
        raise ValueError(
            f"The draws of {arrays[0].label!r} are paired with a posterior's, but are an array and "
            "cannot be refitted with it. Give that strategy the posterior itself, with at=, "
            "hazard_ratios= or During for what differs."
        )
    return posteriors


def _compare_choice(benefit: np.ndarray, chosen: np.ndarray, names: pd.Index) -> dict[str, Any]:
    """Compare the best strategy under `benefit` with those that the mask `chosen` marks."""
    mean = benefit.mean(0)
    best = find_best(mean)
    is_unchanged = best & chosen
    index = (is_unchanged if is_unchanged.any() else best).argmax()
    others = np.delete(benefit, index, axis=1)
    margins = benefit[:, index] - others[:, others.mean(0).argmax()]
    return {
        "preferred": names[index],
        "changes": not is_unchanged.any(),
        "loss": mean[index] - mean[chosen].max(),
        "probability": compute_probability_best(benefit)[index],
        "margin": mean[index] - np.delete(mean, index).max(),
        "margin_mcse": compute_mcse(margins).item(),
        "draws": len(benefit),
    }


def _split_by_mode(analysis: Analysis, posteriors: Posteriors) -> Iterator[Scenario]:
    yield Scenario("posterior", analysis, _format_note(list(posteriors.values())))
    for source, result in posteriors.items():
        if not result.mode_labels.any():
            continue
        strategy = analysis.sampled_strategies[source.strategy_names[0]]
        labels = result.mode_labels[strategy.baseline.draw_indices]
        for mode, draw_count in zip(*np.unique(labels, return_counts=True), strict=True):
            name = f"mode {mode} of {source.label}" if len(posteriors) > 1 else f"mode {mode}"
            note = "Few draws; sample more." if draw_count < 100 else ""
            yield Scenario(name, analysis, note, labels == mode)


def _refit_model(result: FitResult, power: float | None, rng: np.random.Generator) -> Any:
    """Sample with the prior raised to `power`, or find the point estimate if it is None."""
    if power is None:
        return fit_point_estimate(result.model)
    # The fit's problems are reported in the scenario's note.
    with collect_fit_warnings():
        return sample(
            result.model,
            chains=result.values.sizes["chain"],
            draws=result.values.sizes["draw"],
            prior_power=power * float(result.attrs["prior_power"]),
            random_seed=rng,
            progressbar=False,
        )


def _refit_scenario(
    name: str, analysis: Analysis, posteriors: Posteriors, power: float | None, rng: Any
) -> Scenario:
    try:
        fits = [_refit_model(result, power, rng) for result in posteriors.values()]
    except MissingCodeError as error:
        return Scenario(name, None, str(error))
    strategies = dict(analysis.settings["strategies"])
    for source, fit in zip(posteriors, fits, strict=True):
        strategies |= {key: replace(strategies[key], rates=fit) for key in source.strategy_names}
    notes = [_format_note(fits)]
    notes += [
        f"The rates of {x.label!r} are as given." for x in analysis.sources if x not in posteriors
    ]
    settings: dict[str, Any] = analysis.settings | {"strategies": strategies}
    return Scenario(name, run_analysis(settings), " ".join(notes).strip())


def _format_note(fits: list[Any]) -> str:
    notes = []
    for fit in fits:
        if not isinstance(fit, Estimate):
            notes += FitResult.from_fit(fit).problems
            continue
        if fit.method.upper() != "EM":
            notes.append("By maximum likelihood, since EM does not cover this model.")
        if not fit.converged:
            notes.append("The estimate is not at a finite maximum.")
    return " ".join(dict.fromkeys(notes))
