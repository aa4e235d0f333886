"""Model specification, parameters, priors and likelihood."""
