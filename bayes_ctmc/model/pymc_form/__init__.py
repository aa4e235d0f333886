"""The likelihood and the priors as PyMC variables."""
