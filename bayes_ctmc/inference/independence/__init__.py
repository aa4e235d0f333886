"""Independence Metropolis-Hastings, which needs one density for each draw and no gradient."""
