"""Fit results: their layout, storage, migrations and predictions."""
