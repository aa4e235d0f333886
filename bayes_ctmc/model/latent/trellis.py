"""The trellis over mixture components and phases; see kernels/forward_backward.py."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...data.panel import Scheme
from ...kernels import fields as f
from ..extensions.sojourns import PhaseSpace
from ..likelihood.panel_likelihood import PanelLikelihood
from ..likelihood.trellis import INITIAL, Trellis


class Edges(NamedTuple):
    """The edges, in the order of the nodes that they enter."""

    component: np.ndarray
    step: np.ndarray
    origin: np.ndarray
    destination: np.ndarray


@dataclass(frozen=True)
class LatentTrellis:
    """Each subject is one run of `steps`, repeated for each component and summed in one sink."""

    steps: Trellis
    """Its masks are over the latent states."""
    edges: Edges
    component_count: int

    @classmethod
    def from_likelihood(
        cls, likelihood: PanelLikelihood, phase_space: PhaseSpace, is_stayer: np.ndarray
    ) -> LatentTrellis:
        """Expand the constraints on the user's states. A stayer has no edge that changes state."""
        constraints, intervals = likelihood.constraints, likelihood.segments.interval
        # A first visit with a code gets a step of its own, whether or not its state is known.
        coded = replace(constraints, origin_codes=np.zeros_like(constraints.origin_codes))
        steps = Trellis.from_segments(
            likelihood.state_space, coded, np.arange(len(intervals)), intervals
        )
        is_initial = steps.kind == INITIAL
        after = steps.after[:, phase_space.state_indices]
        after[steps.kind == Scheme.EXACT_ENTRY] &= phase_space.phases == 0
        before = np.where(is_initial[:, None], after, np.roll(after, 1, axis=0))
        steps = steps._replace(starts_run=is_initial, before=before, after=after)
        moving = np.array(steps.find_edges(phase_space.latent_space))
        step, origin, destination = moving
        staying = moving[:, (origin == destination) & (steps.kind[step] != Scheme.EXACT_ENTRY)]
        parts = [staying if stays else moving for stays in is_stayer]
        components = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return cls(steps, Edges(components, *np.hstack(parts)), len(parts))

    @property
    def subjects(self) -> np.ndarray:
        """The index of each step's subject."""
        return np.cumsum(self.steps.starts_run) - 1

    def create_fields(
        self, edge_factors: np.ndarray, emissions: np.ndarray, unit_factor: int
    ) -> dict[int, np.ndarray]:
        """Return the kernel's fields. `emissions` has a factor for each node of one component."""
        steps, edges = self.steps, self.edges
        count = len(emissions)
        offsets = count * np.arange(self.component_count)
        node = np.cumsum(steps.after).reshape(steps.after.shape)
        targets = offsets[edges.component] + node[edges.step, edges.destination]
        sources = offsets[edges.component] + node[edges.step - 1, edges.origin]
        final_nodes = (node[steps.after & steps.ends_run[:, None]][:, None] + offsets).ravel()
        sink_degrees = self.component_count * steps.after[steps.ends_run].sum(1)
        in_degrees = np.bincount(targets, minlength=count * self.component_count + 1)
        return {
            f.NODE_START: np.cumsum(np.r_[0, in_degrees, sink_degrees]),
            f.NODE_EMISSION: np.r_[
                unit_factor,
                np.tile(emissions, self.component_count),
                np.full(len(sink_degrees), unit_factor),
            ],
            f.EDGE_SOURCE: np.r_[np.where(steps.starts_run[edges.step], 0, sources), final_nodes],
            f.EDGE_FACTOR: np.r_[edge_factors, np.full(len(final_nodes), unit_factor)],
        }

    def expand_nodes(self, values: np.ndarray) -> np.ndarray:
        """Return a work region's values by component, step and latent state; zero off the nodes."""
        after = self.steps.after
        expanded = np.zeros((self.component_count, *after.shape))
        count = self.component_count * np.count_nonzero(after)
        expanded[:, after] = values[1 : 1 + count].reshape(self.component_count, -1)
        return expanded
