"""Labels in a count table that stand for several states."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .panel import Panel


def mark_merged_states(
    data: Panel,
    merged: Mapping[Hashable, Sequence[Hashable]],
    *,
    states: Sequence[Hashable] | None = None,
) -> Panel:
    """Return the data with some labels standing for one of several states, as a paper may report.

    The likelihood of a merged column sums over its states. The split of a merged row is estimated.
    Use `combine` to fit the result together with data that tell those states apart.

    Parameters
    ----------
    merged : dict
        For a label in ``data.states``, the states for which it stands.
    states : sequence, optional
        Every state in order. By default the data's, with each merged label replaced by its states.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> table = bc.read_counts([[70, 30], [0, 0]], interval=1, unit="year", states=["well", "ill"])
    >>> mark_merged_states(table, {"ill": ["mild", "severe"]}).states
    ('well', 'mild', 'severe')
    """
    for label, members in merged.items():
        if label not in data.states or label in data.exact_entry:
            raise ValueError(
                f"A merged label must be among {list(data.states)}, and not have exact entry; got "
                f"{label!r}."
            )
        if isinstance(members, str) or len(set(members)) < 2 or merged.keys() & set(members):
            raise ValueError(
                f"{label!r} must stand for two or more states that are not merged; got {members!r}."
            )

    def expand_labels(labels: Sequence[Hashable]) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(state for x in labels for state in merged.get(x, [x])))

    required = expand_labels(data.states)
    order = required if states is None else tuple(states)
    if set(required) - set(order) or merged.keys() & set(order) or len(set(order)) < len(order):
        raise ValueError(f"states must list {list(required)} once each, and no merged label.")
    groups = {**data.censored, **{label: [label] for label in merged}}
    censored = {code: expand_labels(members) for code, members in groups.items()}
    codes = [*order, *censored]
    indices = np.array([codes.index(code) for code in data.codes], dtype=np.int16)
    columns = {name: indices[data.intervals[name]] for name in ("origin", "destination")}
    return replace(
        data, states=order, censored=censored, intervals=data.intervals.assign(**columns)
    )
