"""Expression graphs that a kernel interprets, so that a new model compiles nothing.

A node is an index into a flat array of values, of which the parameter values come first. Methods
take and return integer arrays of nodes, and broadcast as NumPy does. Equal nodes of one call are
merged and unused nodes are removed, so an expression can be written for every visit and state.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...kernels import latent_fields as lf
from ...kernels.fields import LOG_ZERO
from ...kernels.packing import pack_fields
from .kernel import EXP, LINEAR, LOG, LOG_GAMMA, LOG_SUM_EXP, NORMAL, PRODUCT, evaluate_outputs

type Nodes = Any
type Fields = dict[int, Any]


class Block(NamedTuple):
    """Consecutive nodes with one operation, and a row of `sources` for each."""

    operation: int
    sources: np.ndarray
    constants: np.ndarray
    """For LINEAR, a weight for each source and then the offset. Only NORMAL also has any."""


def stack_nodes(*nodes: Nodes) -> Nodes:
    """Broadcast arrays, and stack them along a new last axis."""
    stacked = np.empty((*np.broadcast(*nodes).shape, len(nodes)), np.result_type(*nodes))
    for index, array in enumerate(nodes):
        stacked[..., index] = array
    return stacked


def _number_rows(*matrices: np.ndarray) -> np.ndarray:
    """Number the distinct rows of adjacent matrices, in order of first appearance."""
    keys = np.zeros(len(matrices[0]), int)
    count = 1
    for matrix in matrices:
        for column in matrix.T[(matrix != matrix[:1]).any(0)]:
            if count < len(keys):
                codes, levels = pd.factorize(column, use_na_sentinel=False)
                if count > 1:
                    codes, levels = pd.factorize(keys * len(levels) + codes)
                keys, count = codes, len(levels)
    return keys


class Graph:
    """A differentiable function of `input_count` parameter values."""

    def __init__(self, input_count: int) -> None:
        self.inputs = np.arange(input_count)
        self.node_count = input_count
        self.blocks: list[Block] = []
        self.zero = self.create_constant(0.0)

    def create_constant(self, values: Any) -> Nodes:
        """Return nodes with fixed values."""
        values = np.asarray(values, float)
        return self._append(LINEAR, np.zeros((*values.shape, 0), int), values[..., None])

    def create_log_constant(self, probabilities: np.ndarray) -> Nodes:
        """Return the logarithms of fixed probabilities, which are LOG_ZERO for zero."""
        with np.errstate(divide="ignore"):
            return self.create_constant(np.maximum(np.log(probabilities), LOG_ZERO))

    def compute_dot(self, nodes: Nodes, weights: Any, offsets: Any = 0.0) -> Nodes:
        """Return `offsets` plus the sum of `nodes` times `weights` along the last axis."""
        nodes, weights, offsets = np.broadcast_arrays(nodes, weights, np.expand_dims(offsets, -1))
        is_used = ((nodes != self.zero) & (weights != 0)).reshape(-1, nodes.shape[-1]).any(0)
        constants = np.concatenate([weights[..., is_used], offsets[..., :1]], axis=-1, dtype=float)
        if is_used.sum() == 1 and (constants == [1, 0]).all():
            return nodes[..., is_used.argmax()]
        return self._append(LINEAR, nodes[..., is_used], constants)

    def add_terms(self, *terms: tuple[Any, Nodes], offsets: Any = 0.0) -> Nodes:
        """Return `offsets` plus the sum over pairs of a weight and a node."""
        weights, nodes = zip(*terms, strict=True)
        return self.compute_dot(stack_nodes(*nodes), stack_nodes(*weights), offsets)

    def add(self, *nodes: Nodes) -> Nodes:
        return self.compute_dot(stack_nodes(*nodes), 1.0)

    def subtract(self, left: Nodes, right: Nodes) -> Nodes:
        return self.add_terms((1, left), (-1, right))

    def multiply(self, left: Nodes, right: Nodes) -> Nodes:
        return self._append(PRODUCT, stack_nodes(left, right))

    def exp(self, nodes: Nodes) -> Nodes:
        return self._append(EXP, stack_nodes(nodes))

    def log(self, nodes: Nodes) -> Nodes:
        return self._append(LOG, stack_nodes(nodes))

    def log_gamma(self, nodes: Nodes) -> Nodes:
        return self._append(LOG_GAMMA, stack_nodes(nodes))

    def create_normal(self, y: np.ndarray, mean: Nodes, log_sd: Nodes, offsets: Any) -> Nodes:
        """Return `offsets` plus the log normal density of `y`."""
        inverse_sd = self.exp(self.subtract(self.zero, log_sd))
        *sources, y, offsets = np.broadcast_arrays(mean, inverse_sd, log_sd, y, offsets)
        constants = stack_nodes(y, offsets - np.log(2 * np.pi) / 2)
        return self._append(NORMAL, stack_nodes(*sources), constants)

    def log_sum_exp(self, nodes: Nodes) -> Nodes:
        """Reduce along the last axis."""
        return nodes[..., 0] if nodes.shape[-1] == 1 else self._append(LOG_SUM_EXP, nodes)

    def log_softmax(self, nodes: Nodes) -> Nodes:
        """Normalise log weights along the last axis."""
        return self.subtract(nodes, self.log_sum_exp(nodes)[..., None])

    def softplus(self, nodes: Nodes) -> Nodes:
        return self.log_sum_exp(stack_nodes(self.zero, nodes))

    def select_nodes(self, nodes: Nodes, indices: np.ndarray) -> Nodes:
        """Return ``nodes[indices]``, with zero for a negative index."""
        return np.append(nodes, self.zero)[np.maximum(indices, -1)]

    def _append(self, operation: int, sources: Nodes, constants: np.ndarray | None = None) -> Nodes:
        shape = sources.shape[:-1]
        count = math.prod(shape)
        sources = sources.reshape(count, sources.shape[-1])
        if constants is None:
            constants = np.zeros((count, 0))
        constants = constants.reshape(count, constants.shape[-1])
        keys = _number_rows(sources, constants)
        is_first = np.ones(count, bool)
        is_first[1:] = keys[1:] > np.maximum.accumulate(keys)[:-1]
        self.blocks.append(Block(operation, sources[is_first], constants[is_first]))
        nodes = self.node_count + keys
        self.node_count += int(is_first.sum())
        return nodes.reshape(shape)

    def _iterate_blocks(self) -> Iterator[tuple[Block, slice]]:
        start = len(self.inputs)
        for block in self.blocks:
            yield block, slice(start, start + len(block.sources))
            start += len(block.sources)

    def create_fields(self, outputs: Mapping[int, Nodes]) -> tuple[Fields, Fields, int]:
        """Return the integer and double fields that compute `outputs`, and the node count."""
        is_needed = np.arange(self.node_count) < len(self.inputs)
        for nodes in outputs.values():
            is_needed[nodes] = True
        spans = list(self._iterate_blocks())
        for block, span in reversed(spans):
            is_needed[block.sources[is_needed[span]]] = True
        indices = np.cumsum(is_needed) - 1
        blocks = [
            Block(block.operation, indices[block.sources[is_kept]], block.constants[is_kept])
            for block, span in spans
            if (is_kept := is_needed[span]).any()
        ]
        ints: Fields = {field: indices[nodes] for field, nodes in outputs.items()}
        ints[lf.BLOCKS] = [(block.operation, *block.sources.shape) for block in blocks]
        ints[lf.SOURCES] = np.hstack([[], *(block.sources.ravel() for block in blocks)])
        constants = np.hstack([[], *(block.constants.ravel() for block in blocks)])
        return ints, {lf.CONSTANTS: constants}, int(is_needed.sum())

    def create_function(self, *outputs: Nodes) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Return a function from parameter values, along a last axis, to each of `outputs`."""
        flat = np.concatenate([np.ravel(nodes) for nodes in outputs])
        ints, floats, node_count = self.create_fields({lf.OUTPUT_NODES: flat})
        pack = pack_fields(ints, floats, {})

        def evaluate(values: np.ndarray) -> list[np.ndarray]:
            rows = np.array(values, float, order="C").reshape(-1, values.shape[-1])
            if rows.shape[1] != len(self.inputs):
                raise ValueError(f"Expected {len(self.inputs)} parameters; got {rows.shape[1]}.")
            out = np.empty((len(rows), len(flat)))
            evaluate_outputs(pack.ints, pack.floats, rows, np.empty(node_count), out)
            parts = np.split(out, np.cumsum([np.size(nodes) for nodes in outputs])[:-1], axis=1)
            return [
                part.reshape(values.shape[:-1] + np.shape(nodes))
                for part, nodes in zip(parts, outputs, strict=True)
            ]

        return evaluate
