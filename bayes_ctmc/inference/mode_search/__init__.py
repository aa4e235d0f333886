"""The search for the local optima of a posterior density."""
