"""Whether the likelihood bounds each side of each entry of a quantity.

The likelihood region is unbounded only where a parameter is open. The quantity is evaluated at
the witnesses of those sides, and again with their effectively zero and infinite rates taken
further. A side is open if the quantity does not converge along one of these sequences.
"""

import numpy as np
import xarray as xr

from ...core.dimensions import SAMPLE
from ...core.links import IDENTITY, LOG, LOGIT
from ...model.parameters import Role
from .bounds import LOWER, UPPER
from .estimands import MAX_MAGNITUDE, EstimandDraws, QuantityFunction, apply_links, flatten_entries
from .likelihood_surface import MIN_EXPECTED_TRANSITIONS
from .profile_likelihood import ProfileLikelihood

# Each step of a sequence divides zero rates, and multiplies infinite rates, by this factor.
_STEP_FACTOR = 10.0
# An open rate counts as zero or infinite within these factors of its limits.
_LIMIT_MARGINS = (10.0, 0.05)
# Smaller changes on the link scale, or relative changes without a link, are negligible.
_MIN_CHANGE = 0.02
_SIGNS = np.array([-1, 1])


class QuantityProfile:
    """The entries of a quantity, over the likelihood region of the parameters."""

    def __init__(
        self, profile: ProfileLikelihood, estimands: EstimandDraws, function: QuantityFunction
    ) -> None:
        self.profile = profile
        self.function = function
        self.links = estimands.links
        self.is_open = ~profile.find_closed_sides()
        self.open_sides = np.argwhere(self.is_open)
        intervals = profile.surface.model.fitted_data.intervals
        # A probability is conditional on a state, so its events are counted for an average origin.
        observation_count = intervals["weight"].sum() / intervals["origin"].nunique()
        limits = {
            LOGIT.name: np.log(observation_count / MIN_EXPECTED_TRANSITIONS),
            LOG.name: np.log(MAX_MAGNITUDE / 10),
            IDENTITY.name: MAX_MAGNITUDE / 10,
        }
        self.limits = np.array([limits[link.name] for link in self.links])[:, None]
        self.is_linear = np.array([link is IDENTITY for link in self.links])[:, None]
        self.reference = self._create_reference()

    def _create_reference(self) -> np.ndarray:
        """Return the maximum, with each open parameter moved well inside its limits."""
        surface, position = self.profile.surface, self.profile.maximum.position.copy()
        count = surface.parameter_count
        inner = np.where(surface.is_rate[:count, None], [1, surface.visit_coordinate], [-2, 2])
        position[:count] = position[:count].clip(
            *np.where(self.is_open, inner, [-np.inf, np.inf]).T
        )
        return position

    def _create_generators(self, positions: np.ndarray) -> xr.DataArray:
        values = self.profile.surface.to_values(positions)
        hyperparameter_count = self.function.result.value_rows.shape[1] - values.shape[1]
        return self.function.create_generators(np.pad(values, ((0, 0), (0, hyperparameter_count))))

    def _evaluate_generators(self, generators: xr.DataArray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return apply_links(self.links, flatten_entries(self.function.apply(generators)))

    def evaluate(self, positions: np.ndarray) -> np.ndarray:
        """Return each entry (row) on its link scale, at each position (column)."""
        return self._evaluate_generators(self._create_generators(positions))

    def compute_changes(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Return the change in each entry within its limits; a relative one if it has no link."""
        start, end = (x.clip(-self.limits, self.limits) for x in (start, end))
        return (end - start) / np.where(self.is_linear, abs(start) + abs(end) + 1e-300, 1)

    def compute_sensitivities(self) -> np.ndarray:
        """Return the change in each entry from `reference` to the limit of each open side."""
        rows, sides = self.open_sides.T
        positions = np.tile(self.reference, (len(rows) + 1, 1))
        positions[np.arange(1, len(positions)), rows] = self.profile.surface.limits[rows, sides]
        entries = self.evaluate(positions)
        return self.compute_changes(entries[:, :1], entries[:, 1:])

    def find_closed_sides(self, sensitivities: np.ndarray) -> np.ndarray:
        """Return whether each side of each entry is closed."""
        is_closed = np.ones((len(self.links), 2), bool)
        if not len(self.open_sides):
            return is_closed
        is_closed &= ~self._find_divergences(self._list_witnesses())
        if joint := self._list_joint_witnesses(sensitivities, is_closed):
            is_closed &= ~self._find_divergences(joint)
        return is_closed

    def _list_witnesses(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return positions that fit the data, each with the open sides to take further."""
        profile = self.profile
        points = {id(point): point for point in profile.witnesses.values() if point is not None}
        witnesses = [self._select_moves(point.position, self.is_open) for point in points.values()]
        for row, side in self.open_sides.tolist():
            if profile.surface.is_rate[row] and (point := profile.find_witness(row, side)):
                is_moved = np.zeros_like(self.is_open)
                is_moved[row, side] = True
                witnesses.append(self._select_moves(point.position, is_moved))
        return witnesses

    def _select_moves(
        self, position: np.ndarray, is_open: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the upper sides of only those rates that can rise together and still fit."""
        surface = self.profile.surface
        is_moved = is_open.copy()
        is_moved[surface.rates, UPPER] = False
        for floor in (surface.visit_coordinate, 1):
            is_rising = is_open[surface.rates, UPPER] & (position[surface.rates] > floor)
            if not is_rising.any():
                continue
            further = position.copy()
            further[surface.rates] += 2 * np.log(_STEP_FACTOR) * is_rising
            # A witness may itself lie on the edge of the likelihood region.
            if surface.compute_log_likelihood(further) >= self.profile.threshold - 0.5:
                is_moved[surface.rates, UPPER] = is_rising
                break
        return position, is_moved

    def _list_joint_witnesses(
        self, sensitivities: np.ndarray, is_closed: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Try each closed side with all the parameters that move it at their lower limits."""
        rows, sides = self.open_sides.T
        is_member = (sensitivities[:, None] * _SIGNS[:, None] > _MIN_CHANGE) & (sides == LOWER)
        starts = [self.profile.maximum.position]
        points = [
            self.profile.find_point_at_limit(rows[members].tolist(), LOWER, starts)
            for members in np.unique(is_member[is_closed], axis=0)
            if members.sum() > 1
        ]
        return [self._select_moves(x.position, self.is_open) for x in points if x is not None]

    def _find_divergences(self, witnesses: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return whether each side of each entry is reached from any of `witnesses`."""
        positions, moved_sides = map(np.array, zip(*witnesses, strict=True))
        generators = self._create_generators(positions).transpose(*SAMPLE, ...)
        factors = self._compute_step_factors(generators.values, moved_sides)
        identity = np.eye(generators.shape[-1])
        sequence = []
        for step in range(3):
            rates = generators.values * (1 - identity) * factors**step
            matrices = rates - identity * rates.sum(-1, keepdims=True)
            sequence.append(self._evaluate_generators(generators.copy(data=matrices)))
        first, second = np.diff(sequence, axis=0)
        is_moving = abs(self.compute_changes(*sequence[1:])) > _MIN_CHANGE
        is_diverging = is_moving & (first * second > 0) & (abs(second) > abs(first) / 2)
        departures = sequence[-1] - self.evaluate(self.reference[None])
        is_at_limit = (abs(sequence[-1]) >= self.limits) & (departures * sequence[-1] > 0)
        is_at_limit &= abs(departures) > np.log(_STEP_FACTOR)
        directions = np.select([is_at_limit, is_diverging], [np.sign(departures), np.sign(second)])
        return (directions[:, None] == _SIGNS[:, None]).any(-1)

    def _compute_step_factors(self, generators: np.ndarray, moved_sides: np.ndarray) -> np.ndarray:
        """Return the factor on each entry of `generators` for one step of its sequence."""
        surface = self.profile.surface
        state_space = surface.model.state_space
        indices = surface.model.components.rate_predictor.indices
        is_judged = (indices >= 0) & (indices < surface.parameter_count)
        is_moved = moved_sides[:, indices * is_judged] & is_judged[..., None]
        size = len(state_space.states)
        masks = np.zeros((len(is_moved), size, size, 3), bool)
        # Which way an open effect moves a rate depends on the profile.
        has_open_effect = is_moved[:, 1:].any((1, 3))
        slices = surface.model.layout.slices
        latent_rates = slice(slices[Role.SOJOURN].start, slices[Role.HETEROGENEITY].stop)
        has_open_effect |= moved_sides[:, latent_rates].any((1, 2))[:, None]
        masks[:, state_space.origins, state_space.destinations] = np.dstack(
            [is_moved[:, 0], has_open_effect]
        )
        model = self.function.result.model
        phase_space = model.extensions.create_phase_space(model.state_space)
        states = phase_space.state_indices[: generators.shape[-1]]
        masks = np.expand_dims(
            masks[:, states[:, None], states], (0, *range(2, generators.ndim - 2))
        )
        can_fall, is_rising, has_open_effect = np.unstack(masks, axis=-1)
        low, high = np.sinh(surface.limits[0]) / surface.exposure * _LIMIT_MARGINS
        is_zero = (can_fall | has_open_effect) & (generators < low)
        is_infinite = is_rising | (has_open_effect & (generators > high))
        return np.select([is_zero, is_infinite], [1 / _STEP_FACTOR, _STEP_FACTOR], 1)
