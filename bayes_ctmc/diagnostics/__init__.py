"""Identifiability, fit, comparison and visit design."""
