"""Stock PyMC: `pt.linalg.expm`, once for each distinct interval and covariate pattern.

Run as a script, it fits the Seretide table as a PyMC user would.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def pool(table, covariates):
    """Distinct (duration, covariates); distinct (key, origin, destination, exact); counts."""
    keys, key = np.unique(np.c_[table["duration"], covariates], axis=0, return_inverse=True)
    cells = np.c_[key, table["origin"], table["destination"], table["scheme"]].astype(int)
    cells, cell = np.unique(cells, axis=0, return_inverse=True)
    return keys, cells, np.bincount(cell, table["weight"])


def stock_model(states, pairs, table, covariates, prior):
    """`table` has a row for each interval, and a `scheme` of 1 for an exact death."""
    origins, destinations = np.array(pairs).T
    keys, cells, weight = pool(table, covariates)
    with pm.Model() as model:
        rate = pm.LogNormal("rate", *prior, shape=len(pairs))
        rates = rate[None]
        if covariates.shape[1]:
            effect = pm.Normal("effect", 0, 1, shape=(covariates.shape[1], len(pairs)))
            rates = rate * pt.exp(keys[:, 1:] @ effect)
        jumps = pt.zeros((rates.shape[0], states, states))[:, origins, destinations].set(rates)
        generator = jumps - jumps.sum(-1)[..., None] * np.eye(states)
        matrices = pt.linalg.expm(keys[:, 0, None, None] * generator)
        for exact in np.unique(cells[:, 3]):
            which, origin, destination, _ = cells[cells[:, 3] == exact].T
            chance = matrices[which, origin, destination]
            if exact:
                entering = jumps[which if covariates.shape[1] else 0 * which, :, destination]
                chance = (matrices[which, origin] * entering).sum(-1)
            pm.Potential(f"seen_{exact}", pt.dot(weight[cells[:, 3] == exact], pt.log(chance)))
    return model


if __name__ == "__main__":
    counts = np.array([[210, 60, 0, 1, 1], [88, 641, 0, 4, 13], [0] * 5, [1, 0, 0, 0, 1]])
    origin, destination = np.nonzero(counts)
    table = {"origin": origin, "destination": destination, "weight": counts[counts > 0]}
    table |= {"duration": np.ones(len(origin)), "scheme": np.zeros(len(origin))}
    pairs = [(i, j) for i in range(4) for j in range(5) if i != j]
    with stock_model(5, pairs, table, np.empty((len(origin), 0)), (-2, 2)):
        posterior = pm.sample(chains=4, nuts_sampler="nutpie", random_seed=1, progressbar=False)
    print(posterior.posterior["rate"].median(("chain", "draw")).values)
