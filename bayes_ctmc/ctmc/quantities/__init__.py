"""Quantities derived from a generator."""
