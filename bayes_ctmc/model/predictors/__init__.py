"""Formulas, design matrices, time dependence and the linear predictor."""
