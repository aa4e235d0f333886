"""The `decision` table, whose keys are the arguments of `decision.evaluate`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from ... import decision
from ...decision.outcomes import validate_threshold
from .document import Node, Nodes, locate_errors
from .expressions import Interpreter
from .labels import is_transition, match_state, parse_key, parse_transition
from .profiles import parse_profile
from .signatures import (
    get_parameters,
    validate_keys,
    validate_options,
    validate_type,
)

_SCHEDULES = {"during": decision.During, "waning": decision.Waning}
_REPORT_KEYS = ("threshold", "scenarios")
_NUMERIC_KEY_OPTIONS = ("discount", "effect_discount", "probabilities", "rates")


@dataclass(frozen=True)
class DecisionPlan:
    """A decision analysis that waits for its fits. A strategy's `rates` may be a fit's name."""

    table: Node
    strategies: dict[str, decision.Strategy]
    settings: dict[str, Any]
    threshold: float
    scenarios: dict[str, dict[str, Any]]
    states: Sequence[Hashable]

    def evaluate(self, fits: Mapping[str, Any], **overrides: Any) -> decision.Analysis:
        """Evaluate the strategies with `fits`, and with `overrides` in place of the settings."""
        strategies = {
            name: replace(x, rates=fits[x.rates]) if isinstance(x.rates, str) else x
            for name, x in self.strategies.items()
        }
        with locate_errors(self.table, self.table.table, [*self.states, *self.strategies]):
            return decision.evaluate(strategies, **self.settings | overrides)


class DecisionParser:
    """Converts the `decision` table, given the states and each fit's covariates by its name."""

    def __init__(
        self, table: Node, states: Sequence[Hashable], covariates: Mapping[str, pd.DataFrame]
    ) -> None:
        self.table = table
        self.states = states
        self.covariates = covariates
        self.parameter_nodes = table.get_table("parameters").table
        self.strategy_nodes = table.get_table("strategies").table
        self.interpreter = Interpreter(
            {name: partial(self._get_parameter, name) for name in self.parameter_nodes}
        )
        self._definitions: dict[Any, Any] = {}

    def parse_plan(self, seed: int) -> DecisionPlan:
        """Return the plan, whose seed is `seed` unless the table has its own."""
        options = self.table.table
        validate_keys(options, [*get_parameters(decision.evaluate), *_REPORT_KEYS])
        if "threshold" not in options:
            raise self.table.create_error("Fill in `threshold`, the price of one unit of effect.")
        with locate_errors(options["threshold"], {}):
            threshold = validate_threshold(validate_type(options["threshold"], float).value)
        if len(self.strategy_nodes) < 2:
            raise self.table.create_error("Add two or more tables [decision.strategies.NAME].")
        for name in self.parameter_nodes:
            self._get_parameter(name)
        excluded = (*_REPORT_KEYS, "strategies", "parameters")
        options = {key: node for key, node in options.items() if key not in excluded}
        options = validate_options(self.table, options, get_parameters(decision.evaluate, excluded))
        settings = {key: self._parse_setting(key, node) for key, node in options.items()}
        scenarios = self.table.get_table("scenarios").table
        return DecisionPlan(
            self.table,
            {name: self._get_strategy(name) for name in self.strategy_nodes},
            {"random_seed": seed} | settings,
            threshold,
            {name: self._parse_scenario(node) for name, node in scenarios.items()},
            self.states,
        )

    def _define_once(self, node: Node, create: Callable[[], Any]) -> Any:
        """Return the one object that `node` defines, so that all of its uses share draws."""
        if node.path not in self._definitions:
            self._definitions[node.path] = None
            self._definitions[node.path] = create()
        if self._definitions[node.path] is None:
            raise node.create_error("This is defined in terms of itself.")
        return self._definitions[node.path]

    def _get_parameter(self, name: str) -> decision.Parameter:
        node = self.parameter_nodes[name]
        return self._define_once(
            node, lambda: decision.Parameter(name, self.interpreter.evaluate(node))
        )

    def _get_strategy(self, name: str) -> decision.Strategy:
        node = self.strategy_nodes[name]
        return self._define_once(node, lambda: self._parse_strategy(node))

    def _parse_strategy(self, table: Node) -> decision.Strategy:
        options = table.table
        parameters = get_parameters(decision.Strategy)
        validate_keys(options, [*parameters, "based_on"])
        if base_node := options.pop("based_on", None):
            if validate_type(base_node, str).value not in self.strategy_nodes:
                raise base_node.create_name_error("strategy", base_node.value, self.strategy_nodes)
            base = self._get_strategy(base_node.value)
        elif len(self.covariates) == 1 or "rates" in options:
            base = decision.Strategy(next(iter(self.covariates)))
        else:
            raise table.create_error(f"Fill in `rates`, with one of: {', '.join(self.covariates)}.")
        if "rates" in options:
            base = replace(base, rates=self._parse_rates(options.pop("rates")))
        if "at" in options:
            covariates = self.covariates[base.rates] if isinstance(base.rates, str) else None
            base = replace(base, at=parse_profile(options.pop("at"), pd.DataFrame(covariates)))
        changes = {
            key: self._parse_setting(key, validate_type(node, parameters[key].annotation))
            if key in ("start", "start_time")
            else self._parse_amounts(node)
            for key, node in options.items()
        }
        return replace(base, **changes)

    def _parse_rates(self, node: Node) -> Any:
        """Return the name of a fit, or rates or probabilities that the table states."""
        if not isinstance(node.value, dict):
            if validate_type(node, str).value not in self.covariates:
                raise node.create_name_error("fit", node.value, filter(None, self.covariates))
            return node.value
        is_matrix = node.value.keys() & {"probabilities", "interval"}
        record_type = decision.TransitionMatrix if is_matrix else decision.Rates
        return self._parse_record(record_type, node, node.table, ["entries", "probabilities"])

    def _parse_record(
        self, record_type: type, table: Node, options: Nodes, amount_keys: Sequence[str]
    ) -> Any:
        options = validate_options(table, options, get_parameters(record_type))
        arguments = {
            key: self._parse_amounts(node) if key in amount_keys else self._parse_setting(key, node)
            for key, node in options.items()
        }
        with locate_errors(table, options):
            return record_type(**arguments)

    def _parse_amounts(self, node: Node) -> Any:
        """Parse an amount; a table of them by state, transition or component; or a schedule."""
        if isinstance(node.value, list):
            return [self._parse_amounts(item) for item in node.items]
        if not isinstance(node.value, dict):
            return self.interpreter.evaluate(node)
        options = node.table
        for key, schedule_type in _SCHEDULES.items():
            if isinstance(node.value.get(key), dict):
                options["amounts"] = options.pop(key)
                return self._parse_record(schedule_type, node, options, ["amounts"])
        return {self._parse_key(x, key): self._parse_amounts(x) for key, x in options.items()}

    def _parse_key(self, node: Node, key: str) -> Any:
        if isinstance(node.value, dict | list):
            return key
        if is_transition(key, self.states):
            return parse_transition(node, key, self.states, allows_new_states=True)
        return match_state(parse_key(key), self.states)

    def _parse_setting(self, name: str, node: Node) -> Any:
        match name, node.value:
            case "mortality", _:
                return self._parse_record(decision.Mortality, node, node.table, ["ratios"])
            case "start", dict():
                return {self._parse_key(x, key): x.value for key, x in node.table.items()}
            case "start" | "state", _:
                return match_state(node.value, self.states)
            case "dead_states" | "states", _:
                return [match_state(x.value, self.states) for x in node.items]
            case _, dict() if name in _NUMERIC_KEY_OPTIONS:
                return {_parse_number(x, key): x.value for key, x in node.table.items()}
        return node.value

    def _parse_scenario(self, table: Node) -> dict[str, Any]:
        parameters = get_parameters(decision.evaluate, ["strategies"])
        validate_keys(table.table, parameters)
        changes = {
            key: self._parse_setting(key, validate_type(node, parameters[key].annotation))
            for key, node in table.table.items()
            if key != "parameters"
        }
        overrides = table.get_table("parameters").table
        for name, node in overrides.items():
            if name not in self.parameter_nodes:
                raise node.create_name_error("parameter", name, self.parameter_nodes)
        values = {name: self.interpreter.evaluate(node) for name, node in overrides.items()}
        return changes | {"parameters": values}


def _parse_number(node: Node, key: str) -> float:
    try:
        return float(key)
    except ValueError:
        raise node.create_error(f"The key must be a number of years; got {key!r}.") from None
