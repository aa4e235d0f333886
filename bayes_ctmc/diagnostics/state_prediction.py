"""The present and future states of new subjects, from their histories."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.dimensions import STATE, TIME
from ..core.validation import compute_tail_quantiles
from ..ctmc.quantities.projection import parse_times
from ..data.panel import Panel, Scheme, create_intervals, demote_repeated_entries
from ..model.extensions.resolution import clear_entry_outcomes
from ..model.extensions.visits import VisitRows
from ..model.latent.likelihood import LatentLikelihood
from ..model.likelihood.panel_likelihood import PanelLikelihood
from ..model.model import Model
from ..model.observation.misclassification import UNWEIGHTED
from ..model.segmentation import create_panel_likelihood, create_segments
from ..results.fit_result import Fit, FitResult
from ..results.profiles import resolve_profiles

_ANY_STATE = "(any state)"


def predict_states(
    fit: Fit,
    new_visits: Panel | pd.DataFrame,
    *,
    times: ArrayLike = (),
    subject: Hashable = "subject",
    state: Hashable = "state",
    probability: float = 0.95,
    draws: int = 400,
) -> pd.DataFrame:
    """Each new subject's probability of each true state, at their last visit and after it.

    Parameters
    ----------
    new_visits : Panel or DataFrame
        From `read_visits`, or a row for each visit with the fitted data's columns and numeric
        times. A frame may hold a single visit. Covariates keep their last values, or advance
        with time as they do in the model.
    times : sequence of float
        The times after each subject's last visit. Time 0 is always included.
    subject, state : str
        A frame's columns. Without the first, its rows are one history, in time order. Without
        the second, the states are hidden.
    probability : float
        Of the interval from `lower` to `upper`, over `draws` of a posterior.

    Returns
    -------
    DataFrame
        Indexed by subject, time and state, with the mean `probability`, `lower` and `upper`. The
        limits are NaN for a point estimate.
    """
    result, tails = FitResult.from_fit(fit), compute_tail_quantiles(probability)
    model = result.model
    offsets = np.unique(parse_times(np.append(times, 0.0), "times")[0])
    if np.isinf(offsets[-1]):
        raise ValueError("times must be finite; for the limit, use bc.absorption_probabilities.")
    if isinstance(new_visits, Panel):
        visits, values = _read_panel(model, new_visits)
    else:
        visits, values = _read_frame(model, new_visits, subject, state)
    # One more visit gives an interval to a subject who was seen once.
    data = _create_panel(model, visits, values, np.append(offsets[1:], offsets[-1] + 1))
    latent = _create_likelihood(model, data)
    ends = np.flatnonzero(np.roll(latent.constraints.is_first, -1))
    rows = (ends[:, None] + np.arange(-len(offsets), 0)).ravel()
    filtered = (latent.compute_filtered(x)[:, rows] for x in result.get_spaced_rows(draws))
    probabilities = np.array([latent.sum_by_state(x).ravel() for x in filtered])
    if np.isnan(probabilities).any():
        raise ValueError("A history in new_visits has zero probability under the fitted model.")
    limits = np.quantile(probabilities, tails, axis=0)
    if len(probabilities) == 1:
        limits[:] = np.nan
    states = pd.Index(data.states, tupleize_cols=False)
    index = pd.MultiIndex.from_product(
        [data.subjects, offsets, states], names=["subject", TIME, STATE]
    )
    columns = {"probability": probabilities.mean(0), "lower": limits[0], "upper": limits[1]}
    return pd.DataFrame(columns, index)


def _read_panel(model: Model, data: Panel) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the visits, each with the index of its code in the fitted data, and their columns."""
    fitted = model.fitted_data
    if data.unit != fitted.unit or (data.intervals["subject"] < 0).any():
        raise ValueError(f"new_visits must be from bc.read_visits, with unit={fitted.unit!r}.")
    visits = data.visits
    rows = data.intervals.take(visits["interval"]).reset_index(drop=True)
    sets = [frozenset(data.censored.get(code, [code])) for code in data.codes]
    known = [frozenset(fitted.censored.get(code, [code])) for code in fitted.codes]
    known.append(frozenset(fitted.states))
    for code in np.unique(visits["code"]):
        if sets[code] not in known:
            raise ValueError(
                f"{data.codes[code]!r} in new_visits is not one of the fitted data's states or "
                f"censoring codes, {list(fitted.codes)}."
            )
    frame = pd.DataFrame(
        {
            "subject": data.subjects[visits["subject"]],
            "time": visits["time"],
            "code": [known.index(sets[code]) for code in visits["code"]],
            "scheme": rows["scheme"].where(visits["is_last"], rows["scheme"].shift(fill_value=0)),
            "known": rows["origin_known"].mask(visits["is_last"], rows["destination_known"]),
            "row": rows["origin_row"].mask(visits["is_last"], rows["destination_row"]),
        }
    )
    return frame, data.get_visit_covariates()


def _read_frame(
    model: Model, frame: Any, subject: Hashable, state: Hashable
) -> tuple[pd.DataFrame, pd.DataFrame]:
    fitted, names = model.fitted_data, model.components.design.timeline.time_columns
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise ValueError("new_visits must be a DataFrame with rows, or from bc.read_visits.")
    time = next((name for name in (*names, TIME) if name in frame), None)
    if time is None or frame[time].dtype.kind not in "iuf":
        raise ValueError(f"new_visits needs numeric times in {(*names, TIME)[0]!r}.")
    if state not in frame and not model.outcomes:
        raise ValueError(f"new_visits has no column {state!r}; name its states with state=.")
    rows = VisitRows(frame)
    rows.reject_rows(~np.isfinite(frame[time].to_numpy(float)), time, "It must be finite.")
    codes = np.full(len(frame), len(fitted.codes))
    if state in frame:
        codes = pd.Index(fitted.codes, tupleize_cols=False).get_indexer(pd.Index(frame[state]))
        rows.reject_rows(codes < 0, str(state), f"It must be one of {list(fitted.codes)}.")
    is_entry = np.isin(codes, [fitted.states.index(x) for x in fitted.exact_entry])
    schemes = np.where(is_entry, Scheme.EXACT_ENTRY, Scheme.SNAPSHOT)
    if (fitted.intervals["scheme"] == Scheme.EXACT_TIMES).all():
        schemes[:] = Scheme.EXACT_TIMES
    columns = {"time": frame[time].to_numpy(float), "code": codes, "scheme": schemes}
    visits = pd.DataFrame(
        {"subject": 0, **columns, "known": False, "row": range(1, len(frame) + 1)}
    )
    if subject in frame:
        rows.reject_rows(frame[subject].isna().to_numpy(), str(subject), "Fill it in.")
        visits = visits.assign(subject=frame[subject].to_numpy()).sort_values(["subject", "time"])
    is_unordered = (visits["time"].diff() <= 0) & (visits["subject"] == visits["subject"].shift())
    problem = "A subject's times must increase. If there are several subjects, set subject=."
    rows.select_rows(visits.index.to_numpy()).reject_rows(is_unordered.to_numpy(), time, problem)
    return visits.reset_index(drop=True), frame.take(visits.index).reset_index(drop=True)


def _create_panel(
    model: Model, visits: pd.DataFrame, values: pd.DataFrame, offsets: np.ndarray
) -> Panel:
    """Return the histories, each followed by visits that show nothing, at these `offsets`."""
    fitted, clocks = model.fitted_data, model.components.design.timeline.clocks
    if absent := [
        name for name in (*fitted.covariates, *fitted.visit_values) if name not in values
    ]:
        raise ValueError(f"new_visits lacks the columns {absent}. An outcome's may be empty.")
    subjects, labels = pd.factorize(visits["subject"])
    is_last = np.diff(subjects, append=-1) != 0
    source = np.repeat(np.arange(len(visits)), 1 + len(offsets) * is_last)
    elapsed = np.append(0.0, offsets)[np.arange(len(source)) - np.searchsorted(source, source)]
    is_future = elapsed > 0
    rows = visits.assign(subject=subjects).take(source).reset_index(drop=True)
    rows["time"] += elapsed
    rows.loc[is_future, ["code", "scheme"]] = len(fitted.codes), Scheme.SNAPSHOT.value
    rows["known"] |= is_future
    values = values.take(source).reset_index(drop=True)
    starts = np.flatnonzero(np.diff(subjects[source], append=-1) == 0)
    origins, ends = ({name: x.to_numpy()[starts + k] for name, x in rows.items()} for k in (0, 1))
    intervals = create_intervals(
        subject=origins["subject"],
        start=origins["time"],
        duration=ends["time"] - origins["time"],
        origin=origins["code"],
        destination=ends["code"],
        scheme=demote_repeated_entries(ends["scheme"], origins["code"], ends["code"]),
        weight=1,
        origin_known=origins["known"],
        destination_known=ends["known"],
        origin_row=origins["row"],
        destination_row=ends["row"],
    )
    profiles, _ = resolve_profiles(model, values[list(fitted.covariates)].take(starts))
    outcomes = {name: values[name].mask(is_future) for name in model.outcomes or ()}
    data = replace(
        fitted,
        intervals=intervals,
        covariates=clocks.advance(profiles.reset_index(drop=True), elapsed[starts]),
        subjects=pd.Index(labels),
        censored={**fitted.censored, _ANY_STATE: fitted.states},
        visit_values=values[list(fitted.visit_values)].assign(**outcomes),
    )
    return clear_entry_outcomes(data, list(outcomes))


def _create_likelihood(model: Model, data: Panel) -> LatentLikelihood:
    components = model.components
    observation = components.observation
    initial_rows = np.append(observation.initial_rows, _find_hidden_initial_row(model))
    observation = replace(observation, initial_rows=initial_rows)
    segments = create_segments(components, data)
    observed = create_panel_likelihood(
        replace(components, observation=observation), data, segments, model.age
    )
    _validate_first_visits(model, data, observed)
    return LatentLikelihood(components, observed, VisitRows(data.visit_values, data))


def _find_hidden_initial_row(model: Model) -> int:
    """Return the initial probabilities of a first visit that shows nothing, if the fit has any."""
    observation, data = model.components.observation, model.fitted_data
    if observation.is_misclassified:
        return 0
    rows = np.unique(observation.initial_rows[data.intervals["origin"][data.is_first_interval]])
    return int(rows[0]) if len(rows) == 1 else UNWEIGHTED


def _validate_first_visits(model: Model, data: Panel, observed: PanelLikelihood) -> None:
    """Refuse an uncertain first state whose probabilities the model neither fixes nor estimates."""
    constraints, observation = observed.constraints, model.components.observation
    is_estimated = (observation.indices[len(data.states) :] >= 0).any(1)
    is_defined = np.append(is_estimated | bool(model.initial), model.initial is False)
    is_invalid = constraints.is_first_interval & (constraints.origins.sum(1) > 1)
    is_invalid &= ~is_defined[constraints.initial_rows]
    if is_invalid.any():
        raise ValueError(
            f"The first state is uncertain where {data.describe_interval(int(is_invalid.argmax()))}"
            ", but the fit has no initial probabilities for that. Give a known first state, with "
            "the true_state= of bc.read_visits if it can be misread, or fit with initial=."
        )
