"""Readers that convert files and frames to a `Panel`."""
