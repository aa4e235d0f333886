"""The log density that inference uses, and its numba and PyMC implementations."""
