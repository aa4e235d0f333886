"""The `Model` that has the same likelihood as a user's PyMC model.

Verdicts, predictions and checks need transitions and covariates, which a PyMC graph does not
declare. They are inferred from the rates that the graph gives at a few random points.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.errors import UnsupportedModelError
from ..core.links import LOG, MIN_POSITIVE
from ..core.units import get_unit_ratio
from ..data.combining import combine
from ..model.model import Model
from ..model.parameters import Role
from ..model.priors.external import ExternalPrior
from ..model.pymc_form.ops import ObservedPanel
from .implied_formulas import find_basis, find_formulas

PANEL_COLUMN = "observed"
"""With several observed variables, the covariate that holds each one's name."""
_PROBE_COUNT = 8


class ImpliedModel:
    """The inferred `model`, and the map from the graph's likelihood inputs to its values.

    `compute_probe_inputs(count)` gives each panel's rates and observation matrix, alternating,
    at that many random points or more.
    """

    def __init__(
        self,
        panels: Sequence[ObservedPanel],
        compute_probe_inputs: Callable[[int], list[np.ndarray]],
        prior: ExternalPrior,
        dimension: int,
    ) -> None:
        self.panels = panels
        data = panels[0].data
        if len(panels) > 1:
            data = combine(
                {panel.name: panel.data.scale_weights() for panel in panels}, by=PANEL_COLUMN
            )
        self.unit = data.unit
        listed = (pair for panel in panels for pair in panel.likelihood.state_space.transitions)
        self.transitions = list(dict.fromkeys(listed))
        # For each interval, its row among the patterns of all panels.
        segments = [panel.likelihood.segments for panel in panels]
        offsets = np.cumsum([0, *(len(part.groups) for part in segments)])
        self.interval_rows = np.concatenate(
            [x.pattern + k for x, k in zip(segments, offsets, strict=False)]
        )

        inputs = compute_probe_inputs(_PROBE_COUNT)
        log_rates = self._compute_log_rates(inputs)
        is_positive = (log_rates > np.log(MIN_POSITIVE)).any((0, 1))
        used = [k for k in np.flatnonzero(is_positive) if self.transitions[k][1] in data.states]
        transitions = [self.transitions[k] for k in used]
        options = self._infer_observation_options(inputs[1::2])
        options |= {"rate_prior": prior, "age": False}
        is_fixed = np.ptp(log_rates, axis=(0, 1)) < 1e-12
        options["fixed_rates"] = {
            self.transitions[k]: np.exp(log_rates[0, 0, k]) for k in used if is_fixed[k]
        }

        fitted = data.expand_withdrawals()
        origins = {origin for origin, _ in transitions}
        is_code_at_risk = fitted.membership @ [state in origins for state in fitted.states]
        is_at_risk = is_code_at_risk[fitted.intervals["origin"]]
        rows = self.interval_rows[is_at_risk]
        varying = np.flatnonzero(
            is_positive & (np.ptp(log_rates[:, np.unique(rows)], axis=1).max(0) > 1e-12)
        )
        if len(varying):
            formulas = find_formulas(
                fitted.covariates[is_at_risk], log_rates[:, rows][..., varying]
            )
            if formulas is None:
                many = self._compute_log_rates(compute_probe_inputs(min(2 * dimension + 100, 2000)))
                basis = find_basis(many[..., varying][:, self.interval_rows])
                data = replace(fitted, covariates=basis)
                formulas = [" + ".join(basis)] * len(varying)
            options["covariates"] = {
                self.transitions[k]: text for k, text in zip(varying, formulas, strict=True)
            }
        groups: dict[bytes, list[Any]] = {}
        for k in set(used) - set(varying):
            groups.setdefault(log_rates[:, 0, k].round(10).tobytes(), []).append(
                self.transitions[k]
            )
        options["shared_rates"] = [group for group in groups.values() if len(group) > 1]
        self.model = Model(data, transitions, **options)
        self._create_projections(is_at_risk)

    def _compute_log_rates(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return log rates by draw, pattern and transition, in the unit of the combined data."""
        parts = []
        for panel, rates in zip(self.panels, inputs[::2], strict=True):
            columns = [
                self.transitions.index(pair) for pair in panel.likelihood.state_space.transitions
            ]
            parts.append(np.zeros((*rates.shape[:2], len(self.transitions))))
            parts[-1][..., columns] = rates / get_unit_ratio(panel.data.unit, self.unit)
        return LOG.apply(np.concatenate(parts, axis=1))

    def _infer_observation_options(self, matrices: Sequence[np.ndarray]) -> dict[str, Any]:
        observations = [panel.likelihood.observation for panel in self.panels]
        if all(observation.initial_rows.max() < 0 for observation in observations):
            return {}
        states, matrix = self.panels[0].data.states, matrices[0]
        for panel, other in zip(self.panels, matrices, strict=True):
            if (
                panel.data.states != states
                or other.shape != matrix.shape
                or not np.allclose(other, matrix)
            ):
                raise UnsupportedModelError(
                    f"bc.sample needs {self.panels[0].name!r} and {panel.name!r} to share their "
                    "states, misclassification and initial probabilities. Pass both the same "
                    "tensors, or use pm.sample."
                )
        if not observations[0].is_misclassified:
            return {}
        is_fixed = np.ptp(matrix, axis=0) < 1e-14
        errors = {
            (states[i], states[j]): matrix[0, i, j] if is_fixed[i, j] else None
            for i, j in np.argwhere(matrix.any(0)[:-1])
            if i != j
        }
        initial = matrix[0, -1] / matrix[0, -1].sum() if is_fixed[-1].all() else None
        return {"misclassification": errors, "initial": initial}

    def _create_projections(self, is_at_risk: np.ndarray) -> None:
        """Find, for each transition, the least-squares map from log rates to its coefficients."""
        segments, components = self.model.likelihood.segments, self.model.components
        patterns, first = np.unique(segments.pattern[is_at_risk], return_index=True)
        self.rows = self.interval_rows[np.flatnonzero(is_at_risk)[first]]
        design = segments.design[patterns]
        inverses: dict[bytes, np.ndarray] = {}
        self.projections = []
        for transition, indices in zip(
            self.model.state_space.transitions,
            components.rate_predictor.indices[:-1].T,
            strict=True,
        ):
            is_free = indices >= 0
            if is_free.any():
                if is_free.tobytes() not in inverses:
                    inverses[is_free.tobytes()] = np.linalg.pinv(design[:, is_free]).T
                self.projections.append(
                    (
                        self.transitions.index(transition),
                        indices[is_free],
                        inverses[is_free.tobytes()],
                    )
                )

    def compute_values(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the values of `model`, from the likelihood inputs of a batch of draws."""
        log_rates = np.minimum(self._compute_log_rates(inputs)[:, self.rows], 700)
        layout, observation = self.model.layout, self.model.components.observation
        values = np.empty((len(log_rates), len(layout.names)))
        for column, indices, inverse in self.projections:
            values[:, indices] = log_rates[..., column] @ inverse
        if observation.priors:
            probabilities = inputs[1][:, observation.indices >= 0]
            values[:, layout.slices[Role.OBSERVATION]] = observation.compute_log_odds(probabilities)
        return values
