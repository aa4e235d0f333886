"""Sampling, modes, EM, maximum likelihood and the Laplace fit."""
