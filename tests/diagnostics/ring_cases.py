import bayes_ctmc as bc
from tests.cases import count_model, load_case


def fit(model):
    return bc.sample(model, random_seed=1, progressbar=False, cores=1)


def fit_ring(reference, name):
    return fit(count_model(load_case(reference, "posteriors.json", name)))
