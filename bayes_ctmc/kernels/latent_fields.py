"""The fields that follow those of fields.py in the term of a model with latent states."""

from .fields import REACHABILITY

(
    # The expression graph: each block's operation, node count and arity; then its sources and
    # constants, by row.
    BLOCKS,
    SOURCES,
    CONSTANTS,
    # The nodes of the log rates, in padded rows, and of the log factors that follow the entries.
    RATE_NODES,
    OUTPUT_NODES,
    # For polynomial_entries.py: each curve's first entry, each source's first curve, and the
    # entries' times with WIDTH more.
    CURVE_START,
    SOURCE_CURVE_START,
    PADDED_TIME,
    # For batched_forward_backward.py: the starts of each batch in the next three fields; each
    # step's number of nodes; the links of edges and of emissions; and each lane's weight.
    BATCH_STARTS,
    STEP_WIDTH,
    EDGE_LINKS,
    EMISSION_LINKS,
    LANE_WEIGHT,
    COMPONENT_COUNT,
    # Work regions.
    NODES,
    ADJOINTS,
    RATES,
    RATE_GRADIENT,
    NEEDS_GRADIENT,
    NEEDS_NODES,
    POLYNOMIAL_VALUE,
    TERM_COUNT,
    JUMP_PROBABILITIES,
    POISSON_WEIGHTS,
    POWERS,
    POWER_ADJOINTS,
    COEFFICIENTS,
    COTANGENTS,
    LINEAR_FACTOR,
    BATCH_EDGES,
    BATCH_EMISSIONS,
    BATCH_EMISSION_COUNTS,
    BATCH_FORWARD,
    BATCH_BACKWARD,
) = range(REACHABILITY + 1, REACHABILITY + 35)
