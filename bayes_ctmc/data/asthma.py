"""The asthma trial that ships with the package."""

from pathlib import Path

import pandas as pd

from .combining import combine
from .panel import Panel
from .readers.counts import read_counts

ARMS = ("Seretide", "Fluticasone")


def load_asthma(arm: str | None = None) -> Panel:
    """Load the weekly transition counts of a 12-week asthma trial. The interval is one week.

    The states are a successfully (STW) or unsuccessfully (UTW) treated week, an exacerbation
    managed in hospital (Hex, never observed) or in primary care (Pex), and treatment failure (TF).

    Parameters
    ----------
    arm : {"Seretide", "Fluticasone"}, optional
        By default both, with the covariate `arm`.

    Returns
    -------
    Panel

    References
    ----------
    The trial of Kavuru et al. (2000), as tabulated by Welton et al. in *Evidence Synthesis for
    Decision Making in Healthcare*.

    Examples
    --------
    >>> load_asthma("Seretide").states
    ('STW', 'UTW', 'Hex', 'Pex', 'TF')
    """
    if arm is None:
        return combine({name: load_asthma(name) for name in ARMS}, by="arm")
    if str(arm).capitalize() not in ARMS:
        raise ValueError(f"`arm` must be one of {ARMS}; got {arm!r}.")
    path = Path(__file__).parent / "tables" / f"asthma_{arm.lower()}.csv"
    # A frame needs no separator detection, whose import would lengthen a short script.
    return read_counts(pd.read_csv(path, index_col=0), interval=1, unit="week")
