"""Simulation of exact paths and of studies."""
