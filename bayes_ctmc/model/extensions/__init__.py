"""Outcomes, covariates of visits, phases and mixtures: parameters and their expressions."""
