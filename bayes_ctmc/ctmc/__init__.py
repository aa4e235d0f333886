"""Functions of a generator: quantities, logarithms and simulation."""
