from . import decision as decision
from . import plots as plots
from .core.errors import FitWarning as FitWarning
from .ctmc.embedding.branches import find_generators as find_generators
from .ctmc.embedding.embeddability import check_embeddable as check_embeddable
from .ctmc.embedding.logarithms import convert_cycle as convert_cycle
from .ctmc.embedding.logarithms import principal_generator as principal_generator
from .ctmc.embedding.logarithms import two_state_generator as two_state_generator
from .ctmc.generators import as_generator as as_generator
from .ctmc.generators import piecewise_generator as piecewise_generator
from .ctmc.quantities.long_run import absorption_probabilities as absorption_probabilities
from .ctmc.quantities.long_run import first_passage_times as first_passage_times
from .ctmc.quantities.long_run import fundamental_matrix as fundamental_matrix
from .ctmc.quantities.long_run import mean_stay as mean_stay
from .ctmc.quantities.long_run import next_state_probabilities as next_state_probabilities
from .ctmc.quantities.long_run import stationary_distribution as stationary_distribution
from .ctmc.quantities.long_run import time_to_absorption as time_to_absorption
from .ctmc.quantities.probabilities import default_curve as default_curve
from .ctmc.quantities.probabilities import (
    first_passage_probabilities as first_passage_probabilities,
)
from .ctmc.quantities.probabilities import occupancy as occupancy
from .ctmc.quantities.probabilities import survival as survival
from .ctmc.quantities.probabilities import transition_matrix as transition_matrix
from .ctmc.quantities.stays import compute_stay_hazards as compute_stay_hazards
from .ctmc.quantities.stays import compute_stay_quantiles as compute_stay_quantiles
from .ctmc.quantities.totals import expected_transitions as expected_transitions
from .ctmc.quantities.totals import expected_visits as expected_visits
from .ctmc.quantities.totals import time_in_state as time_in_state
from .ctmc.simulation.studies import simulate_counts as simulate_counts
from .ctmc.simulation.studies import simulate_paths as simulate_paths
from .ctmc.simulation.studies import simulate_visits as simulate_visits
from .data.asthma import load_asthma as load_asthma
from .data.combining import combine as combine
from .data.merged_states import mark_merged_states as mark_merged_states
from .data.panel import Panel as Panel
from .data.readers.counts import read_counts as read_counts
from .data.readers.episodes import read_episodes as read_episodes
from .data.readers.events import read_events as read_events
from .data.readers.histories import read_rating_histories as read_rating_histories
from .data.readers.ratings import read_rating_matrix as read_rating_matrix
from .data.readers.visits import read_visits as read_visits
from .data.readers.waves import read_waves as read_waves
from .diagnostics.comparison import compare_estimates as compare_estimates
from .diagnostics.decoding import compute_class_probabilities as compute_class_probabilities
from .diagnostics.decoding import decode_states as decode_states
from .diagnostics.fit_checks.pearson import compute_pearson_test as compute_pearson_test
from .diagnostics.fit_checks.suite import check_fit as check_fit
from .diagnostics.identifiability.verdicts import verdicts as verdicts
from .diagnostics.modes import mode_summary as mode_summary
from .diagnostics.pointwise import compute_log_likelihood as compute_log_likelihood
from .diagnostics.pointwise import loo as loo
from .diagnostics.predictive import predictive_counts as predictive_counts
from .diagnostics.predictive import sample_posterior_predictive as sample_posterior_predictive
from .diagnostics.prevalence import predictive_prevalence as predictive_prevalence
from .diagnostics.prevalence import predictive_survival as predictive_survival
from .diagnostics.state_prediction import predict_states as predict_states
from .diagnostics.states import state_probabilities as state_probabilities
from .diagnostics.study_design import rank_intervals as rank_intervals
from .fitting.batch import fit_many as fit_many
from .fitting.sampling import fit_laplace as fit_laplace
from .fitting.sampling import sample as sample
from .fitting.sampling import sample_prior as sample_prior
from .inference.confidence_intervals import (
    compute_confidence_interval as compute_confidence_interval,
)
from .inference.confidence_intervals import draw_estimates as draw_estimates
from .inference.dirichlet import fit_discrete as fit_discrete
from .inference.em import fit_em as fit_em
from .inference.likelihood_ratio import (
    compute_likelihood_ratio_test as compute_likelihood_ratio_test,
)
from .inference.mle import fit_mle as fit_mle
from .model.extension_options import Coxian as Coxian
from .model.extension_options import Outcome as Outcome
from .model.log_likelihood import log_likelihood as log_likelihood
from .model.model import Model as Model
from .model.priors.ordered import OrderedPrior as OrderedPrior
from .model.priors.scalar import interval_prior as interval_prior
from .model.pymc_form.observe import observe as observe
from .model.spec import ModelSpec as ModelSpec
from .report.page import write_report as write_report
from .results.estimate import Estimate as Estimate
from .results.layout import model_of as model_of
from .results.life_expectancy import compute_life_expectancy as compute_life_expectancy
from .results.outcome_simulation import simulate_outcomes as simulate_outcomes
from .results.population import population_average as population_average
from .results.prediction import contrast as contrast
from .results.prediction import generator as generator
from .results.rate_curves import predict_rates as predict_rates
from .results.storage import load_posterior as load_posterior
from .results.storage import save_posterior as save_posterior

__version__: str
