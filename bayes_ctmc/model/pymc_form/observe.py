"""The likelihood as an observed PyMC distribution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from ...data.panel import Panel
from ..likelihood.constraints import EXACT
from ..likelihood.panel_likelihood import PanelLikelihood
from ..likelihood.term import Segments
from ..observation.misclassification import MisclassificationModel
from ..spec import ModelSpec
from ..state_space import StateSpace, Transition
from .ops import ObservedPanel, PointwiseLogLikelihood, SimulateCodes

MAX_OBSERVATIONS = 50_000_000


def observe(
    name: str,
    generator: Any,
    data: Panel,
    *,
    transitions: Sequence[Transition] | None = None,
    misclassification: Any = None,
    initial: Any = None,
) -> Any:
    """Add the likelihood of `data` to the PyMC model in context, as an observed variable.

    The variable has an entry for each single observation, so a count of 60 gives 60: the state
    at the end of its interval, as an index into ``data.codes``. `sample` takes the model.

    Withdrawal rates, and the split of a censored first visit without `initial`, are added to the
    model as the variables ``{name}_withdrawal_rate`` and ``{name}_initial_log_odds``.

    Parameters
    ----------
    generator : tensor
        One generator in state order, or one for each row of ``data.intervals``. Only the entries
        off the diagonal are read.
    transitions : list of (from, to), optional
        The entries that can be non-zero. Naming them is faster, and refuses impossible data by row.
    misclassification, initial : tensor, optional
        The probability of each observed state (column) in each true state, and of each first true
        state. `initial` is needed when a subject's first visit may be misclassified.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> with pm.Model() as model:
    ...     a, b = pm.LogNormal("a"), pm.LogNormal("b")
    ...     _ = bc.observe("moves", [[-a, a], [b, -b]], counts)
    >>> model.observed_RVs
    [moves]
    """
    if not isinstance(data, Panel):
        raise TypeError(
            "observe needs data from bc.read_counts or bc.read_visits, "
            f"not a {type(data).__name__}."
        )
    state_space = StateSpace.from_options(data, ModelSpec(transitions=transitions).transitions)
    n = len(data.states)
    generator = _convert_to_tensor(generator, "generator", (n, n), (len(data.intervals), n, n))
    rates = _extract_rates(name, generator, data, state_space)
    fitted = data.expand_withdrawals()

    errors: Any = None if initial is None else ()
    if misclassification is not None:
        errors = [(a, b) for a in data.states for b in data.states if a != b]
    uniform = None if initial is None else tuple(np.full(n, 1 / n).tolist())
    observation = MisclassificationModel.from_options(fitted, state_space, errors, uniform)
    segments = Segments.from_intervals(fitted, is_shared=generator.ndim == 2)
    likelihood = PanelLikelihood.from_data(fitted, state_space, observation, segments)
    if observation.is_misclassified:
        matrix = _create_observation_matrix(fitted, likelihood, misclassification, initial)
    elif observation.priors:
        means, scales = np.array([(prior.mean, prior.scale) for prior in observation.priors]).T
        matrix = observation.compute_matrix(
            pm.Normal(f"{name}_initial_log_odds", means, scales), pt
        )
    else:
        matrix = observation.compute_matrix(np.zeros(0))
    return observe_rates(ObservedPanel(name, data, likelihood), rates, matrix)


def _convert_to_tensor(value: Any, name: str, *shapes: tuple[int, ...]) -> Any:
    tensor = pt.stacklists(value) if isinstance(value, list) else pt.as_tensor(value)
    for shape in shapes:
        if len(shape) == tensor.ndim:
            sizes = zip(tensor.type.shape, shape, strict=True)
            if all(size in (None, expected) for size, expected in sizes):
                return pt.specify_shape(tensor.astype("float64"), shape)
    expected_shapes = " or ".join(map(str, shapes))
    raise ValueError(
        f"For these data, {name} must have shape {expected_shapes}, not {tensor.type.shape}."
    )


def _extract_rates(name: str, generator: Any, data: Panel, state_space: StateSpace) -> Any:
    """Return a row of rates for each pattern."""
    n = len(data.states)
    is_excluded = ~state_space.adjacency[:n, :n] & ~np.eye(n, dtype=bool)
    if is_excluded.any():
        check = CheckAndRaise(ValueError, "The generator has a rate outside `transitions`.")
        generator = check(generator, pt.eq(generator[..., *np.nonzero(is_excluded)], 0).all())
    is_user = state_space.destinations < n
    rates = pt.atleast_2d(
        generator[..., state_space.origins[is_user], state_space.destinations[is_user]]
    )
    if is_user.all():
        return rates
    if generator.ndim == 3:
        counts = np.c_[data.intervals["weight"], data.withdrawal_counts]
        rates = rates[np.nonzero(counts)[0]]
    mean = -np.log(data.intervals["duration"].mean()) - 2
    withdrawal = pm.LogNormal(f"{name}_withdrawal_rate", mean, 2, shape=int((~is_user).sum()))
    # A state that starts no interval, such as default, has no withdrawals to estimate.
    withdrawal *= np.isin(
        state_space.origins[~is_user], data.intervals["origin"][data.withdrawal_counts > 0]
    )
    return pt.concatenate(
        [rates, pt.broadcast_to(withdrawal, (rates.shape[0], withdrawal.shape[0]))], axis=1
    )


def _create_observation_matrix(
    data: Panel, likelihood: PanelLikelihood, misclassification: Any, initial: Any
) -> Any:
    n, constraints = len(data.states), likelihood.constraints
    is_uncertain = (constraints.origin_codes != EXACT) | (constraints.origins.sum(1) > 1)
    is_uncertain &= constraints.is_first_interval
    if initial is None and is_uncertain.any():
        location = data.describe_interval(int(is_uncertain.argmax()))
        raise ValueError(
            f"A first visit may not show the true state ({location}). "
            "Give initial=, or mark true rows with the reader's true_state=."
        )
    emissions = np.eye(n) if misclassification is None else misclassification
    initial = np.full(n, 1 / n) if initial is None else initial
    rows = (
        _convert_to_tensor(emissions, "misclassification", (n, n)),
        _convert_to_tensor(initial, "initial", (n,))[None],
    )
    return pt.concatenate(rows)


def observe_rates(panel: ObservedPanel, rates: Any, observation_matrix: Any) -> Any:
    """Add the observed variable, given each pattern's rates and the observation matrix."""
    panel = replace(panel, likelihood=replace(panel.likelihood, is_split=False))
    name, counts = panel.name, panel.likelihood.constraints.counts
    if counts.sum() > MAX_OBSERVATIONS:
        raise ValueError(
            f"A PyMC variable takes up to {MAX_OBSERVATIONS:,} observations; "
            "a bc.Model without PyMC code takes any number."
        )
    codes = np.repeat(
        panel.data.expand_withdrawals().intervals["destination"].to_numpy(np.int64), counts
    )
    (term,) = panel.likelihood.terms
    packed = (
        pytensor.shared(term.pack.ints, f"{name}_ints"),
        pytensor.shared(term.pack.floats, f"{name}_floats"),
        pytensor.shared(np.empty(0), f"{name}_workspace"),
    )
    check = CheckAndRaise(
        ValueError,
        "This likelihood holds its own data, whose rows cannot change. For new data, call "
        "bc.observe or bc.Model again.",
    )

    def simulate(rates: Any, matrix: Any, size: Any) -> Any:
        return SimulateCodes(panel)(rates, matrix, pm.Uniform.dist(0, 2.0**53))

    def compute_logp(value: Any, rates: Any, matrix: Any) -> Any:
        if not isinstance(value, pt.TensorConstant) or not np.array_equal(value.data, codes):
            rates = check(rates, pt.eq(value, codes).all())
        return PointwiseLogLikelihood(panel)(rates, matrix, *packed)

    dimension = f"{name}_observation"
    pm.modelcontext(None).add_coord(dimension, length=len(codes))
    return pm.CustomDist(
        name,
        check(rates, pt.eq(rates.shape[0], len(term.patterns))),
        pt.as_tensor(observation_matrix),
        dist=simulate,
        logp=compute_logp,
        signature="(p,m),(r,n)->(k)",
        observed=codes,
        dims=dimension,
        class_name="MarkovPanel",
    )
