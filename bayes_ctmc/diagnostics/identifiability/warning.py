"""The warning of a fit about the rates, effects and probabilities that the data leave open."""

import numpy as np

from ...core.threads import limit_blas_threads
from ...model.latent.shapes import describe_shape_limits
from ...results.fit_result import FitResult
from .aliases import find_major_modes, find_posterior_aliases
from .bounds import LOWER, UPPER
from .conflicts import find_parameter_conflicts
from .estimands import MIN_DRAWS
from .profile_likelihood import ProfileLikelihood

# With an undetermined parameter to report, the search stops after this many more evaluations.
_EVALUATION_BUDGET = 200
# This many of the most diffuse parameters are tried at their lower limits without refitting.
_PROBE_COUNT = 3
_LISTED_COUNT = 3


def format_identifiability_warning(result: FitResult) -> str | None:
    """Return one short message on what the data leave undetermined, or None if nothing is.

    If counting all such parameters would be slow, the message gives a lower bound.
    """
    if len(result.value_rows) < MIN_DRAWS:
        return None
    layout = result.model.layout
    with limit_blas_threads():
        profile = ProfileLikelihood(result)
        count = profile.surface.parameter_count
        draws = layout.compute_reported(result.value_rows)[:, :count].T
        aliases = set(np.flatnonzero(find_posterior_aliases(result, draws)).tolist())
        conflicts = set(find_parameter_conflicts(result, profile)) - aliases
        rows = aliases | conflicts
        is_complete = _add_undetermined_rows(rows, profile, result)
    limits = describe_shape_limits(result.model.components, result.value_rows).values()
    if not rows:
        return " ".join(limits) or None
    message = (
        f"The data do not determine {len(rows)}{'' if is_complete else ' or more'} of {count} "
        f"parameters ({_format_names([layout.names[row] for row in sorted(rows)])})."
    )
    if aliases:
        message += f" The posterior has {len(find_major_modes(result.mode_labels))} modes."
    if conflicts:
        message += f" The prior conflicts with the data for {len(conflicts)}."
    return " ".join([message, *limits, "See bc.verdicts(posterior)."])


def _add_undetermined_rows(rows: set[int], profile: ProfileLikelihood, result: FitResult) -> bool:
    """Examine the most diffuse parameters first, and return whether all were examined."""
    surface = profile.surface
    count = surface.parameter_count
    budget = surface.evaluation_count + _EVALUATION_BUDGET / surface.subsample().weight
    order = np.argsort(-result.get_spaced_rows(MIN_DRAWS)[:, :count].std(0)).tolist()
    rows.update(row for row, _ in profile.witnesses)
    if count > _EVALUATION_BUDGET:
        # The curvature alone would exceed the budget.
        lower_limits = surface.limits[:, LOWER]
        probes = order[:_PROBE_COUNT]
        rows.update(x for x in probes if profile.fits_without_refitting(x, lower_limits[x]))
        budget = 0
    for row in order:
        if row in rows:
            continue
        if rows and surface.evaluation_count > budget:
            return False
        is_closed = profile.is_closed(row, LOWER) and profile.is_closed(row, UPPER)
        if not is_closed or profile.is_aliased(row):
            rows.add(row)
            rows.update(key[0] for key, point in profile.witnesses.items() if point is not None)
    return True


def _format_names(names: list[str]) -> str:
    listed = [
        name if len(name) <= 40 else f"{name[:36].rsplit(', ', 1)[0]}, ..."
        for name in names[:_LISTED_COUNT]
    ]
    if len(names) > _LISTED_COUNT:
        listed.append(f"and {len(names) - _LISTED_COUNT} more")
    return "; ".join(listed)
