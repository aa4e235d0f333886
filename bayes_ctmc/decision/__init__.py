"""From posterior to decision: costs and effects, sensitivity analysis, credit losses and export."""

from .amounts import Parameter
from .analysis import Analysis, evaluate
from .breakdown import compute_breakdown, compute_trace
from .credit.cycle import CreditCycle
from .credit.fitting import fit_credit_cycle
from .credit.losses import compute_expected_credit_loss
from .deterministic import compute_tornado, vary_parameters
from .export import export_analysis, export_matrices
from .information import evpi, evppi, summarize_information
from .mortality import Mortality
from .outcomes import acceptability, incremental, net_benefit
from .power import estimate_power
from .sampling_value import compute_population, estimate_evsi, optimize_sample_size
from .scenarios import compare_scenarios, explain_cycle_gap, find_threshold_price
from .schedules import During, Waning
from .sensitivity import ambiguity
from .strategies import Strategy
from .studies import BinomialStudy, NormalStudy, PanelStudy
from .transitions import Rates, TransitionMatrix

__all__ = [
    "Analysis",
    "BinomialStudy",
    "CreditCycle",
    "During",
    "Mortality",
    "NormalStudy",
    "PanelStudy",
    "Parameter",
    "Rates",
    "Strategy",
    "TransitionMatrix",
    "Waning",
    "acceptability",
    "ambiguity",
    "compare_scenarios",
    "compute_breakdown",
    "compute_expected_credit_loss",
    "compute_population",
    "compute_tornado",
    "compute_trace",
    "estimate_evsi",
    "estimate_power",
    "evaluate",
    "evpi",
    "evppi",
    "explain_cycle_gap",
    "export_analysis",
    "export_matrices",
    "find_threshold_price",
    "fit_credit_cycle",
    "incremental",
    "net_benefit",
    "optimize_sample_size",
    "summarize_information",
    "vary_parameters",
]
