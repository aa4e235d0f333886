"""Observation models: emission and initial probabilities."""
