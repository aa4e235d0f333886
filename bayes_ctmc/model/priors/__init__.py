"""Prior families. Each module holds the numba, NumPy and PyMC forms of one family."""
