"""The record of a point estimate."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from html import escape

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from ..core.dimensions import label_matrix
from ..core.text import format_number
from ..core.validation import compute_tail_quantiles
from ..model.model import Model
from ..model.parameters import REPORTED_ROLES, Role
from .latent_generators import compute_latent_matrices, label_latent_generators
from .prediction import generator

# 400 rows hold every rate among 20 states.
_TABLE_FORMAT = {
    "float_format": partial(format_number, digits=4),
    "max_rows": 400,
    "show_dimensions": "truncate",
}
_STEP = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The result of `fit_em` or `fit_mle`. `bc.generator(estimate, at=...)` gives any profile.

    Attributes
    ----------
    log_likelihood : float
        With no constant. With pooling, the group effects are integrated out. Survey weights
        multiply each subject's term as they were given.
    converged : bool
        Whether the method stopped at a maximum, with no parameter still running to infinity. A
        rate of zero is a maximum.
    iterations, trace
        The steps from the best start, and the log-likelihood after each.
    flags : dict
        For each parameter that is not at an ordinary maximum: "runs to zero", "runs to infinity",
        "runs to minus infinity", "flat" if the likelihood does not depend on it, or "on a ridge"
        if others can make up for a change in it.
    optima : tuple of Estimate
        The distinct end points of all starts, best first.
    starts : int
        How many starts ended here.
    expected_jumps, expected_times : DataArray
        From `fit_em`: the last E-step, of which the estimate is the ratio.
    design_effect : float
        With survey weights, the mean ratio of the sandwich variance to the variance that the
        effective sample size implies. Otherwise 1.
    """

    model: Model
    method: str
    values: np.ndarray
    log_likelihood: float
    converged: bool
    iterations: int
    trace: np.ndarray
    flags: dict[str, str] = field(default_factory=dict)
    optima: tuple[Estimate, ...] = ()
    starts: int = 1
    covariance: np.ndarray | None = None
    expected_jumps: xr.DataArray | None = None
    expected_times: xr.DataArray | None = None
    design_effect: float = 1.0

    @property
    def parameter_count(self) -> int:
        """The number of estimated parameters. Group effects and spline terms are integrated out."""
        return int((self.model.with_default_priors.layout.hierarchy.parents < 0).sum())

    @property
    def scaled_log_likelihood(self) -> float:
        """The log-likelihood with any survey weights summing to the effective sample size."""
        return self.log_likelihood * self.model.fitted_data.survey.scale

    @property
    def aic(self) -> float:
        """Akaike's information criterion; lower is better among fits to the same observations.

        With survey weights it is design-based, and does not depend on their scale.
        """
        return 2 * (self.design_effect * self.parameter_count - self.scaled_log_likelihood)

    @cached_property
    def generator(self) -> xr.DataArray:
        """The estimated generator; with covariates, for the profile in ``attrs["profile"]``."""
        model, state_space = self.model, self.model.state_space
        if not len(model.fitted_data.covariates.columns):
            return generator(self)
        profile = "covariates at their means, first period, average group"
        if model.extensions.has_latent_rates:
            design = np.eye(1, model.likelihood.segments.design.shape[1])
            matrices = compute_latent_matrices(model, self.values, design, None, None)
            return label_latent_generators(model, matrices[0], {}).assign_attrs(profile=profile)
        matrix = state_space.convert_to_user_generators(
            model.components.rate_predictor.predict_baseline(self.values)
        )
        labelled = label_matrix(matrix, state_space.user_states, model.data.unit)
        return labelled.assign_attrs(profile=profile)

    def summary(self, *, probability: float = 0.95) -> pd.DataFrame:
        """Each estimate with its flag and, from `fit_mle`, its Wald interval.

        Intervals come from the observed information or, with survey weights, from the sandwich.
        With clusters they use Student's distribution. `se` is on the scale on which they are
        symmetric: log for rates and hazard ratios, logit for probabilities, and natural for the
        shape of a Weibull rate. Rates are for the covariates' means, and hazard ratios per
        original unit.
        """
        layout, z = self.model.layout, ndtri(compute_tail_quantiles(probability)[1])
        if self.model.fitted_data.is_weighted:
            z *= self.model.fitted_data.survey.compute_inflation(probability)
        estimates = layout.compute_reported(self.values)
        flags = np.array([self.flags.get(name, "") for name in layout.names], object)
        errors = np.full(len(flags), np.nan)
        if self.covariance is not None:
            steps = _STEP * np.eye(len(flags))
            jacobian = (
                layout.compute_reported(self.values + steps)
                - layout.compute_reported(self.values - steps)
            ) / (2 * _STEP)
            variances = np.maximum(((self.covariance @ jacobian) * jacobian).sum(0), 0)
            errors = np.where(
                (flags == "") & (layout.roles != Role.GROUP_SD), np.sqrt(variances), np.nan
            )
        limits, index, selected = [], [], []
        for role, block in layout.blocks.items():
            if role not in REPORTED_ROLES:
                continue
            rows = layout.slices[role].start + block.entries
            offsets = np.array([np.zeros(len(rows)), -z * errors[rows], z * errors[rows]])
            with np.errstate(invalid="ignore"):
                limits.append(block.table_link.invert(estimates[rows] + offsets))
            (labels,) = block.coords.values()
            kinds = np.take(block.kinds, block.entries)
            index += [f"{kind}[{label}]" for kind, label in zip(kinds, labels, strict=True)]
            selected += rows.tolist()
        columns = dict(zip(("estimate", "lower", "upper"), np.hstack(limits), strict=True))
        table = pd.DataFrame(columns | {"se": errors[selected], "flag": flags[selected]}, index)
        return table if self.covariance is not None else table[["estimate", "flag"]]

    def _format_title(self) -> str:
        return (
            f"{self.method} estimate, per {self.model.data.unit}: log-likelihood "
            f"{self.log_likelihood:.3f}, {'' if self.converged else 'not '}converged after "
            f"{self.iterations} iterations, {max(len(self.optima), 1)} distinct end point(s)"
        )

    def __repr__(self) -> str:
        return f"{self._format_title()}\n{self.summary().to_string(**_TABLE_FORMAT)}"

    def _repr_html_(self) -> str:
        body = f"<p>{escape(self._format_title())}</p>{self.summary().to_html(**_TABLE_FORMAT)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
