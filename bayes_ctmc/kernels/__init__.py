"""Numba kernels: arrays in and out."""
