"""A verdict in words on every parameter, or on a derived quantity."""

import numpy as np
import pandas as pd

from ...core.threads import limit_blas_threads
from ...core.validation import compute_tail_quantiles
from ...model.latent.shapes import describe_shape_limits
from ...results.fit_result import Fit, FitResult
from ...results.prediction import Quantity
from ...results.profiles import Profiles
from .bounds import Verdict
from .classification import classify_entries, classify_parameters
from .estimands import EstimandDraws
from .explanations import explain_combinations, explain_verdicts
from .likelihood_evidence import compute_flat_shares
from .power_scaling import compute_power_scaling
from .profile_likelihood import ProfileLikelihood


def verdicts(
    posterior: Fit,
    quantity: Quantity | None = None,
    *,
    at: Profiles = None,
    start_time: float | None = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """Say what the data determine: each parameter, or each entry of a quantity.

    Parameters
    ----------
    quantity : function, optional
        Of a generator, such as ``lambda Q: bc.transition_matrix(Q, 1)``. Each entry gets a row.
    at : dict or DataFrame, optional
        The covariates for `quantity`, as for `generator`. The rows for rates are always for the
        covariates' means and the first period.
    start_time : float, optional
        As for `generator`.
    probability : float
        Of the interval from `lower` to `upper`.

    Returns
    -------
    DataFrame
        `verdict` is "determined", "bounded below only", "bounded above only", "determined only in
        combination", "aliased", "set by the prior" or "prior conflicts with the data", and
        `explanation` says why. `basis` is "likelihood" for the profile likelihood, "marginal
        likelihood" if random effects are integrated out, and "posterior" for an alias that only
        the posterior's modes show. `prior_share` is the ratio of posterior to prior variance on the
        log or logit scale, at most 1, and `contraction` is one minus that ratio.
        `flat_share` is the share that lies in directions where the likelihood is flatter than the
        prior. The two sensitivities are those of ``arviz.psense``, for which 0.05 is notable.

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> bc.verdicts(posterior)["verdict"].to_dict()
    {'0 -> 1': 'determined', '1 -> 0': 'determined'}
    """
    quantiles = [0.5, *compute_tail_quantiles(probability)]
    if quantity is None and (at is not None or start_time is not None):
        raise ValueError(
            "at= and start_time= are for a quantity. "
            "For a profile's rates, give quantity=lambda Q: Q."
        )
    result = FitResult.from_posterior(posterior)
    if quantity is None:
        estimands = EstimandDraws.from_all_parameters(result)
    else:
        estimands = EstimandDraws.from_result(result, quantity, at=at, start_time=start_time)
    with limit_blas_threads():
        profile = ProfileLikelihood(result)
        judgements, bases = _judge_estimands(result, estimands, profile)
        evidence = _compute_evidence(result, estimands, profile)
    is_constant = np.ptp(np.hstack([estimands.draws, estimands.prior]), axis=1) < 1e-9
    judgements[is_constant] = Verdict.DETERMINED.value, "The model's structure fixes it."
    intervals = estimands.to_natural_scale(np.quantile(estimands.draws, quantiles, axis=1).T)
    columns = {
        "verdict": judgements[:, 0],
        "explanation": judgements[:, 1],
        "kind": estimands.kinds,
        "basis": bases,
        **dict(zip(("median", "lower", "upper"), intervals.T, strict=True)),
        **{name: np.where(is_constant, np.nan, column) for name, column in evidence.items()},
    }
    return pd.DataFrame({name: x[estimands.rows] for name, x in columns.items()}, estimands.index)


def _compute_evidence(
    result: FitResult, estimands: EstimandDraws, profile: ProfileLikelihood
) -> dict[str, np.ndarray]:
    """Return the columns that measure the prior's influence on each row of `estimands`."""
    variance_ratios = estimands.draws.var(1) / np.maximum(estimands.prior.var(1), 1e-300)
    return {
        "contraction": 1 - variance_ratios,
        "prior_share": np.minimum(variance_ratios, 1),
        "flat_share": compute_flat_shares(result, estimands, profile),
        **compute_power_scaling(result, estimands.draws, profile),
    }


def _judge_estimands(
    result: FitResult, estimands: EstimandDraws, profile: ProfileLikelihood
) -> tuple[np.ndarray, np.ndarray]:
    """Return the verdict and explanation of each row of `estimands`, and its basis."""
    if estimands.function is None:
        classification = classify_parameters(result, estimands, profile)
        combinations = explain_combinations(classification.verdicts, profile)
    else:
        classification = classify_entries(estimands.function, estimands, profile)
        combinations = {}
    judgements = explain_verdicts(result, estimands, classification, profile)
    for row, judgement in combinations.items():
        if row not in classification.unobserved_causes or judgements[row][0] != Verdict.PRIOR:
            judgements[row] = judgement
    if estimands.function is None:
        for row, text in describe_shape_limits(result.model.components, result.value_rows).items():
            judgements[row] = judgements[row][0], text
    return np.array(judgements, object), classification.bases
