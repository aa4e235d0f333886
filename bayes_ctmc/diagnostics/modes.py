"""The posterior, mode by mode."""

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import summary
from scipy.sparse.csgraph import connected_components

from ..core.dimensions import SAMPLE
from ..core.validation import compute_tail_quantiles
from ..inference.mode_search.symmetries import Symmetries
from ..model.model import Model
from ..results.fit_result import Fit, FitResult
from ..results.layout import PARAMETER

# Aliases give every observation the same log-likelihood, to within this many posterior sds.
MAX_ALIAS_DISTANCE = 0.75
# A relabelling maps one mode's median to within this many posterior sds of another's.
MAX_IMAGE_DISTANCE = 3.0
_DIAGNOSTICS = ["ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"]
_MIN_CHAIN_LENGTH = 8


def mode_summary(posterior: Fit, *, probability: float = 0.95) -> pd.DataFrame:
    """ArviZ's summary of each mode, with its mass and its relation to the other modes.

    R-hat and effective sample sizes use each chain's own draws in the mode, in their order, cut
    to the shortest chain's number. They are NaN if some chain has fewer than eight.

    Returns
    -------
    DataFrame
        Indexed by `mode`, heaviest first, and `parameter`. `mass_mcse` is the Monte Carlo error of
        `mass`. `exact_alias` is true if another mode gives every observed interval the same
        probability, to within the posterior's own noise. More data at the same intervals then
        cannot separate the two, and their masses come from the prior. `kind` is "relabelling" if
        such a mode only permutes hidden states or unobserved stages, and otherwise "alias". A mode
        that fits the data differently from every other is a "different explanation", and a single
        mode is the "only mode".

    Examples
    --------
    >>> import bayes_ctmc as bc
    >>> counts = bc.read_counts([[60, 40], [20, 80]], interval=1, unit="year")
    >>> posterior = bc.sample(bc.Model(counts), random_seed=1, progressbar=False)
    >>> bc.mode_summary(posterior).loc[0, "mass"].to_dict()
    {'rate[0 -> 1]': 1.0, 'rate[1 -> 0]': 1.0}
    """
    compute_tail_quantiles(probability)
    result = FitResult.from_posterior(posterior)
    labels, modes = result.mode_labels, np.unique(result.mode_labels)
    mode_draws = [result.value_rows[labels == mode] for mode in modes]
    aliases = _find_aliases(result.model, mode_draws)
    relabellings = aliases & _find_relabellings(result.model, mode_draws)
    tables = {}
    for mode, is_alias, is_relabelling in zip(modes.tolist(), aliases, relabellings, strict=True):
        table = _summarize_draws(
            result.reported_variables, labels.reshape(result.values.shape[:2]) == mode, probability
        )
        table.insert(0, "mass", float(result.modes["mass"].sel(mode=mode)))
        table.insert(1, "mass_mcse", float(result.modes["mcse"].sel(mode=mode)))
        table.insert(2, "exact_alias", bool(is_alias.any()))
        kind, explanation = _classify_mode(modes, is_alias, is_relabelling)
        tables[mode] = table.assign(kind=kind, explanation=explanation)
    return pd.concat(tables, names=["mode", PARAMETER])


def _summarize_draws(
    variables: xr.Dataset, is_selected: np.ndarray, probability: float
) -> pd.DataFrame:
    def summarize(chains: np.ndarray, draws: np.ndarray, kind: str) -> pd.DataFrame:
        arrays = {
            name: ((*SAMPLE, x.dims[-1]), x.values[chains, draws]) for name, x in variables.items()
        }
        selected = xr.Dataset(arrays, variables.drop_vars(SAMPLE).coords)
        with np.errstate(all="ignore"):
            return pd.DataFrame(
                summary(selected, kind=kind, ci_prob=probability, ci_kind="eti", round_to="none")
            )

    chains, draws = np.nonzero(is_selected)
    table, length = summarize(chains[None], draws[None], "stats"), is_selected.sum(1).min()
    if length < _MIN_CHAIN_LENGTH:
        return table.reindex(columns=[*table, *_DIAGNOSTICS])
    draws = np.array([np.flatnonzero(chain)[:length] for chain in is_selected])
    return table.join(summarize(np.arange(len(is_selected))[:, None], draws, "diagnostics"))


def _find_aliases(model: Model, mode_draws: list[np.ndarray]) -> np.ndarray:
    """Return whether each pair of modes gives every observed interval the same likelihood."""
    if len(mode_draws) == 1:
        return np.zeros((1, 1), bool)
    moments = []
    for rows in mode_draws:
        rows = rows[:: max(len(rows) // 200, 1)]
        sums = np.zeros((2, len(model.fitted_data.intervals)))
        for values in rows:
            log_likelihoods = model.compute_interval_log_likelihoods(values)
            sums += log_likelihoods, log_likelihoods**2
        mean, mean_square = sums / len(rows)
        moments.append((mean, np.maximum(mean_square - mean**2, 1e-18)))
    distances = [
        [(abs(a - b) / np.sqrt((u + v) / 2)).max() for b, v in moments] for a, u in moments
    ]
    return (np.array(distances) < MAX_ALIAS_DISTANCE) & ~np.eye(len(mode_draws), dtype=bool)


def _find_relabellings(model: Model, mode_draws: list[np.ndarray]) -> np.ndarray:
    """Return whether a sequence of relabellings maps each mode to each other."""
    symmetries = Symmetries(model)
    medians = np.array([np.median(rows, axis=0) for rows in mode_draws])
    spreads = np.array([rows.std(0) for rows in mode_draws]) + 1e-12
    is_image = np.zeros((len(medians),) * 2, bool)
    for mode, median in enumerate(medians):
        for image in symmetries.relabel_states(median):
            is_image[mode] |= (abs(image - medians) / spreads).max(1) < MAX_IMAGE_DISTANCE
    orbits = connected_components(is_image, directed=False)[1]
    return orbits[:, None] == orbits


def _classify_mode(
    modes: np.ndarray, is_alias: np.ndarray, is_relabelling: np.ndarray
) -> tuple[str, str]:
    """Return a mode's kind and its explanation, from its relation to each of `modes`."""
    if len(modes) == 1:
        return "only mode", "This is the only mode."
    if not is_alias.any():
        return (
            "different explanation",
            "It fits the data differently from the others, so more such data can separate them.",
        )
    sentences = []
    if is_relabelling.any():
        sentences.append(
            f"A relabelling of mode {' and '.join(map(str, modes[is_relabelling]))}: hidden states "
            "or unobserved stages are permuted. Only observing those states can separate them, "
            "and their masses come from the prior."
        )
    if len(aliases := modes[is_alias & ~is_relabelling]):
        sentences.append(
            f"An exact alias of mode {' and '.join(map(str, aliases))}: more data at the same "
            "intervals cannot separate them, and their masses come from the prior."
        )
    return "relabelling" if is_relabelling.any() else "alias", " ".join(sentences)
