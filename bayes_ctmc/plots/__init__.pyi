from .curves import curves as curves
from .diagram import diagram as diagram
from .modes import mode_curves as mode_curves
from .modes import pairs as pairs
from .modes import prior_posterior as prior_posterior
from .rates import rates as rates
