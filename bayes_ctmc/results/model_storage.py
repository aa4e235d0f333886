"""A model, without its data, as JSON: the options and everything that was resolved from them."""

import json
from dataclasses import replace
from typing import Any

from ..data.panel import Panel
from ..model.components import ModelComponents
from ..model.extensions.mixture import Mixture
from ..model.extensions.observation_effects import OddsEffects
from ..model.extensions.outcomes import OutcomeTerm
from ..model.extensions.records import Extensions
from ..model.extensions.sojourns import Sojourn
from ..model.extensions.table import ParameterTable
from ..model.extensions.visits import VisitDesign
from ..model.model import Model
from ..model.observation.misclassification import MisclassificationModel
from ..model.predictors.clocks import Clocks
from ..model.predictors.design import Design
from ..model.predictors.effects import Effects
from ..model.predictors.formulas import FittedFormula
from ..model.predictors.time_dependence import TimeDependence
from ..model.predictors.timeline import Timeline
from ..model.priors.ordered import OrderedTrends
from ..model.priors.scalar import ScalarPrior
from ..model.rates import BaselineRates
from ..model.serialization import RecordCodec
from ..model.spec import ModelSpec
from ..model.state_space import StateSpace

# These names and the records' fields are the file format. A new field needs a default that
# reproduces older files; any other change needs a migration.
_CODEC = RecordCodec(
    {
        "components": ModelComponents,
        "state_space": StateSpace,
        "rates": BaselineRates,
        "ordered_trends": OrderedTrends,
        "prior": ScalarPrior,
        "design": Design,
        "formula": FittedFormula,
        "timeline": Timeline,
        "clocks": Clocks,
        "time_dependence": TimeDependence,
        "effects": Effects,
        "misclassification": MisclassificationModel,
        "extensions": Extensions,
        "parameter_table": ParameterTable,
        "outcome": OutcomeTerm,
        "visit_design": VisitDesign,
        "odds_effects": OddsEffects,
        "sojourn": Sojourn,
        "mixture": Mixture,
    }
)


def serialize_model(model: Model) -> str:
    """Return the model as JSON. Labels of states and groups are left to the data."""
    components = replace(
        model.components, state_space=replace(model.state_space, states=()), groups=()
    )
    return json.dumps({"spec": model.to_dict(), "components": _CODEC.encode(components)})


def deserialize_model(text: str, data: Panel) -> Model:
    """The inverse of `serialize_model`."""
    stored: dict[str, Any] = json.loads(text)
    return Model.from_spec(
        data, ModelSpec.from_dict(stored["spec"]), _CODEC.decode(stored["components"])
    )
