"""Goodness-of-fit tests that compare observed counts with a fit's forecasts."""
