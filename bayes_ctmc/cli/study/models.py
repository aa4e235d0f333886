"""The `model` and `models` tables, whose keys are the fields of `ModelSpec`."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import bayes_ctmc as bc

from ...data.panel import Panel
from .document import Node, Nodes, locate_errors
from .expressions import Interpreter
from .labels import is_transition, match_state, parse_state, parse_transition
from .signatures import (
    get_parameters,
    get_values,
    has_text_keys,
    validate_options,
    validate_type,
)


def list_model_options(root: Node) -> dict[str, tuple[Node, Nodes]]:
    """Return each model's table and options, which override `model`'s. A lone model is ""."""
    shared = root.get_table("model")
    tables = root.get_table("models").table or {"": shared}
    for name, table in tables.items():
        if name in get_parameters(bc.ModelSpec) and not isinstance(table.value, dict):
            raise table.create_error("Put options under [model] or [models.NAME].")
    return {
        name: (table, _validate_model_options(table, shared.table | table.table))
        for name, table in tables.items()
    }


def _validate_model_options(table: Node, options: Nodes) -> Nodes:
    parameters = get_parameters(bc.ModelSpec)
    encoded = {key: node for key, node in options.items() if _is_encoded(node)}
    for key in encoded.keys() & parameters.keys():
        parameters[key] = parameters[key].replace(annotation=Any)
    return validate_options(table, options, parameters)


def _is_encoded(node: Node) -> bool:
    """Return whether an option has the tagged tables that `ModelSpec.to_toml` writes."""
    tables = (x.value for x in node.list_descendants() if isinstance(x.value, dict))
    return any("type" in table and table.keys() & {"items", "number"} for table in tables)


def create_model(table: Node, options: Nodes, data: Panel) -> Any:
    """Create the `Model` of `data` that `options` describe."""
    parser = _OptionParser(data.states)
    encoded = {key: node for key, node in options.items() if _is_encoded(node)}
    with locate_errors(table, options, [*data.states, *data.covariates]):
        arguments = {
            key: parser.parse_option(key, node)
            for key, node in options.items()
            if key not in encoded
        }
        try:
            decoded = bc.ModelSpec.from_dict(get_values(encoded)).get_options()
        except (LookupError, AttributeError, RecursionError) as error:
            raise ValueError(f"A table with a `type` is incomplete ({error}).") from error
        return bc.Model(data, **arguments, **{key: decoded[key] for key in encoded})


@dataclass(frozen=True)
class _OptionParser:
    """Converts text to states, transitions, priors and records."""

    states: Sequence[Hashable]

    def parse_option(self, name: str, node: Node) -> Any:
        match name:
            case "absorbing":
                return [parse_state(x, x.value, self.states) for x in node.items]
            case "transitions":
                return [self._parse_pair(x) for x in node.items]
            case "shared_rates":
                return [[self._parse_pair(x) for x in group.items] for group in node.items]
            case "misclassification" if not isinstance(node.value, dict):
                return [self._parse_pair(x) for x in node.items]
            case "outcomes":
                return {key: _parse_outcome(x) for key, x in node.table.items()}
            case "effect_prior" if isinstance(node.value, dict):
                return self._parse_effect_priors(node)
            case "rate_prior" if node.value == "ordered":
                return bc.OrderedPrior()
            case "rate_prior" if isinstance(node.value, dict) and "ordered" in node.value:
                labels = node.table["ordered"].items
                if len(node.value) > 1:
                    raise node.create_error("`ordered` must be the only key of its table.")
                return bc.OrderedPrior([parse_state(x, x.value, self.states) for x in labels])
        if not isinstance(node.value, dict):
            return self._parse_entry(name, node)
        is_by_name = has_text_keys(get_parameters(bc.ModelSpec)[name].annotation)
        return {
            key if is_by_name else self._parse_key(x, key): self._parse_entry(name, x)
            for key, x in node.table.items()
        }

    def _parse_key(self, node: Node, key: str) -> Any:
        if is_transition(key, self.states):
            return parse_transition(node, key, self.states)
        return match_state(key, self.states)

    def _parse_pair(self, node: Node) -> tuple[Hashable, ...]:
        if isinstance(node.value, list) and len(node.value) == 2:
            return tuple(parse_state(x, x.value, self.states) for x in node.items)
        return parse_transition(node, node.value, self.states)

    def _parse_entry(self, name: str, node: Node) -> Any:
        if name.endswith("_prior") or name == "misclassification":
            return None if node.value == "default" else Interpreter().evaluate(node)
        if name == "sojourn" and (match := re.fullmatch(r"(?i)coxian\((\d+)\)", str(node.value))):
            with locate_errors(node, {}):
                return bc.Coxian(int(match[1]))
        return self._parse_arrays(node) if isinstance(node.value, list) else node.value

    def _parse_arrays(self, node: Node) -> Any:
        """Convert the transitions in nested arrays."""
        if isinstance(node.value, list):
            return [self._parse_arrays(x) for x in node.items]
        return self._parse_pair(node) if is_transition(node.value, self.states) else node.value

    def _parse_effect_priors(self, node: Node) -> dict[Any, Any]:
        """Return priors by term, or by term and transition where a term has a table."""
        priors: dict[Any, Any] = {}
        for term, entry in node.table.items():
            if not isinstance(entry.value, dict):
                priors[term] = Interpreter().evaluate(entry)
                continue
            for key, prior in entry.table.items():
                transition = parse_transition(prior, key, self.states)
                priors[term, transition] = Interpreter().evaluate(prior)
        return priors


def _parse_outcome(node: Node) -> Any:
    options = node.table if isinstance(node.value, dict) else {"family": validate_type(node, str)}
    options = validate_options(node, options, get_parameters(bc.Outcome))
    with locate_errors(node, options):
        return bc.Outcome(**get_values(options))
