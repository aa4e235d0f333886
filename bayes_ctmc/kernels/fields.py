"""The fields of a term: a packed, independent part of the likelihood.

An *entry* is one number that the likelihood needs from a generator, indexed by covariate *pattern*,
time, origin and *column*. With `n` states, column `j` is the probability of occupying `j`, `n + j`
the density of entering `j`, and `2n + j` the density of a sojourn that ends in a jump to `j` (the
survival probability if `j` is the origin). A *source* is a pair of pattern and origin.
"""

LOG_ZERO = -1e300
"""A finite substitute for log(0), so that a weight of zero gives zero and not NaN."""

(
    # The shape of the rates, then that of the emission and initial probabilities.
    INPUT_SHAPES,
    # The transitions.
    ORIGINS,
    DESTINATIONS,
    # The sparse uniformized matrix (see uniformization.py), by column and by row. A link is two
    # offsets: that of its other end within a row, and that of its probability.
    COLUMN_CELL,
    IN_START,
    IN_LINKS,
    OUT_START,
    OUT_LINKS,
    # Entries, sorted by source and column; sojourn entries come last.
    ENTRY_PATTERN,
    ENTRY_ORIGIN,
    ENTRY_COLUMN,
    ENTRY_TIME,
    ENTRY_WEIGHT,
    # Each source's entries, and their largest path length and time.
    SOURCE_START,
    SOURCE_DEPTH,
    SOURCE_HORIZON,
    # The entries other than sojourns, sorted by pattern and time.
    MATRIX_ORDER,
    # The trellis of hidden states: see forward_backward.py.
    NODE_START,
    NODE_EMISSION,
    EDGE_SOURCE,
    EDGE_FACTOR,
    SINK_WEIGHT,
    MEMBERSHIP,
    # Each pattern's covariates, and the row of effects for its group.
    COVARIATES,
    PATTERN_GROUP,
    # Smooth rates: see forward_equation.py. By piece and lane: the pattern at each node; and the
    # log derivative of time by position at the piece's end, then the slope of that logarithm.
    SMOOTH_BLOCKS,
    PIECE_PATTERNS,
    PIECE_SCALES,
    NODE_BASES,
    # Work regions, with REACHABILITY last. An entry is VALUE times the exponential of LOG_SCALE.
    LOG_FACTOR,
    VALUE,
    LOG_SCALE,
    COUNT,
    FORWARD_VALUE,
    FORWARD_EXPONENT,
    NODE_PROBABILITY,
    EXPM_WORKSPACE,
    UNIFORMIZATION_WORKSPACE,
    NODE_RATES,
    LOG_RATE_COEFFICIENTS,
    COEFFICIENT_ADJOINTS,
    END_RATES,
    SOLVER_STATE,
    STATE_ADJOINT,
    STEP_PLAN,
    STEP_RATES,
    STEP_LINKS,
    LINK_ADJOINTS,
    SERIES_ADJOINTS,
    SERIES,
    REACHABILITY,
) = range(51)

FLOAT_FIELDS = (
    ENTRY_TIME,
    ENTRY_WEIGHT,
    SOURCE_HORIZON,
    SINK_WEIGHT,
    MEMBERSHIP,
    COVARIATES,
    PIECE_SCALES,
    NODE_BASES,
)
