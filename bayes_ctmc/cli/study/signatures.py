"""Validation of a table against a function's signature, which is a study file's only schema."""

import datetime
import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

from .document import Node, Nodes, format_value

type Parameters = dict[str, inspect.Parameter]

_TYPE_DESCRIPTIONS = {
    str: "text in quotes",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    dict: "a table",
    list: "an array",
    datetime.date: "a date",
}


def get_parameters(function: Callable[..., Any], excluded: Collection[str] = ()) -> Parameters:
    """Return the named parameters of `function`, without those in `excluded`."""
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in excluded and parameter.kind is not parameter.VAR_KEYWORD
    }


def validate_keys(options: Nodes, valid_keys: Collection[str]) -> None:
    """Reject the first key that is not in `valid_keys`."""
    for key, node in options.items():
        if key not in valid_keys:
            raise node.create_name_error("key", key, valid_keys)


def validate_options(table: Node, options: Nodes, parameters: Parameters) -> Nodes:
    """Check the keys and types of `options`, and wrap a scalar where an array is expected."""
    validate_keys(options, parameters)
    required = [name for name, parameter in parameters.items() if is_required(parameter)]
    if missing := [f"`{name}`" for name in required if name not in options]:
        raise table.create_error(f"Fill in {' and '.join(missing)}.")
    return {key: validate_type(node, parameters[key].annotation) for key, node in options.items()}


def is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def get_values(options: Nodes) -> dict[str, Any]:
    """Return the plain values of `options`."""
    return {key: node.value for key, node in options.items()}


def list_alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union, with aliases resolved and without None."""
    if isinstance(annotation, TypeAliasType):
        return list_alternatives(annotation.__value__)
    if get_origin(annotation) is Union:
        return [x for member in get_args(annotation) for x in list_alternatives(member)]
    return [] if annotation is type(None) else [annotation]


def has_text_keys(annotation: Any) -> bool:
    """Return whether `annotation` is a mapping by name, and not by state or transition."""
    return any(
        get_origin(member) in (Mapping, dict) and get_args(member)[0] is str
        for member in list_alternatives(annotation)
    )


def validate_type(node: Node, annotation: Any) -> Node:
    """Reject a value that `annotation` rules out. Unknown classes are left to the library."""
    alternatives = list_alternatives(annotation)
    if all(get_origin(member) is Literal for member in alternatives):
        choices = [choice for member in alternatives for choice in get_args(member)]
        if node.value not in choices:
            raise node.create_name_error("value", node.value, choices)
        return node
    types = {member: _get_toml_types(member) for member in alternatives}
    value_type = datetime.date if isinstance(node.value, datetime.date) else type(node.value)
    for member, member_types in types.items():
        if value_type in member_types or (value_type is int and float in member_types):
            _validate_children(node, get_args(member))
            return node
    expected = [x for x in _TYPE_DESCRIPTIONS if any(x in member for member in types.values())]
    if list in expected and value_type is not dict:
        return validate_type(Node([node.value], node.path, node.file, node.text), annotation)
    descriptions = " or ".join(_TYPE_DESCRIPTIONS[x] for x in expected)
    raise node.create_error(f"Expected {descriptions}; got {format_value(node.value)}.")


def _validate_children(node: Node, type_arguments: tuple[Any, ...]) -> None:
    if type_arguments and isinstance(node.value, dict | list):
        for child in node.table.values() if isinstance(node.value, dict) else node.items:
            validate_type(child, type_arguments[-1])


def _get_toml_types(annotation: Any) -> Collection[type]:
    origin = get_origin(annotation) or annotation
    if origin in (str, int, float, bool):
        return [origin]
    if origin is Literal:
        return [str]
    if origin is Hashable:
        return [str, float, bool, datetime.date]
    if origin in (Mapping, dict):
        return [dict]
    if origin in Sequence.__mro__[:-1]:
        return [list]
    return [*_TYPE_DESCRIPTIONS, datetime.time]
