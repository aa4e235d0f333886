"""Simulated outcomes of a hidden Markov model."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..core.seeds import Seed
from ..model.extensions.visits import VisitRows
from ..model.latent.expressions import Expressions
from ..model.parameters import Role
from .fit_result import Fit, FitResult


def simulate_outcomes(
    fit: Fit, visits: pd.DataFrame, *, state: Hashable = "state", random_seed: Seed = None
) -> pd.DataFrame:
    """A copy of `visits` with a column for each of the model's outcomes, given the true `state`.

    Parameters
    ----------
    visits : DataFrame
        As from `simulate_visits`, with the outcomes' covariates. The draw that it names in
        ``attrs["draw"]`` is used here too. Otherwise `random_seed` chooses one. Outcomes are
        missing in a state that has none.
    """
    result, rng = FitResult.from_fit(fit), np.random.default_rng(random_seed)
    model, rows = result.model, VisitRows(visits)
    terms = model.extensions.outcomes
    if not terms:
        raise ValueError("The model has no outcomes; use bc.simulate_visits alone.")
    columns = {x for term in terms if term.design for x in term.design.formula.parsed.columns}
    if absent := sorted({state, *columns} - set(visits), key=str):
        raise ValueError(f"visits lacks the columns {absent}.")
    labels = pd.Index(model.data.states, tupleize_cols=False)
    states = labels.get_indexer(pd.Index(visits[state]))
    rows.reject_rows(states < 0, str(state), f"It must be one of {labels.tolist()}.")
    draw = {name: rng.integers(size) for name, size in list(result.values.sizes.items())[:-1]}
    values = result.values.isel(draw | visits.attrs.get("draw", {}), missing_dims="ignore").values
    expressions = Expressions(model.components)
    graph, coefficients = expressions.graph, expressions.coefficients[Role.OUTCOME]
    simulated = visits.copy()
    for term in terms:
        is_emitted = np.isin(states, term.states)
        parameters = term.create_parameters(graph, coefficients, rows, is_emitted)
        distribution = term.create_distribution(*graph.create_function(*parameters)(values))
        candidates = distribution.ppf(rng.random((is_emitted.sum(), 1)))
        column = np.searchsorted(term.states, states[is_emitted])
        outcome = pd.Series(candidates[np.arange(len(column)), column], np.flatnonzero(is_emitted))
        if term.categories:
            outcome = outcome.map(dict(enumerate(term.categories)))
        simulated[term.column] = outcome.reindex(range(len(visits))).to_numpy()
    return simulated
