"""States and transitions, which a study file writes as text."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from ...data.labels import find_spelling_index
from .document import Node

ARROW = re.compile(r"\s*(?:->|→)\s*")


def parse_key(key: str) -> Hashable:
    """Return a key as an integer if it is written as one, since TOML's keys are all text."""
    return int(key) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) else key


def match_state(label: Any, states: Sequence[Hashable]) -> Any:
    """Return the state with the spelling of `label`, or else `label`."""
    index = find_spelling_index(label, states)
    return states[index] if index >= 0 else label


def parse_state(node: Node, label: Any, states: Sequence[Hashable]) -> Hashable:
    """Return the state with the spelling of `label`."""
    if (state := match_state(label, states)) not in states:
        raise node.create_name_error("state", label, states)
    return state


def is_transition(text: Any, states: Sequence[Hashable]) -> bool:
    """Return whether `text` has an arrow, and is not itself a state."""
    has_arrow = isinstance(text, str) and ARROW.search(text)
    return bool(has_arrow) and find_spelling_index(text, states) < 0


def parse_transition(
    node: Node, text: Any, states: Sequence[Hashable], *, allows_new_states: bool = False
) -> tuple[Hashable, ...]:
    """Parse "FROM -> TO", whose labels may themselves contain an arrow."""
    arrows = ARROW.finditer(text) if isinstance(text, str) else ()
    splits = [(text[: arrow.start()].strip(), text[arrow.end() :].strip()) for arrow in arrows]
    valid_splits = [x for x in splits if all(find_spelling_index(end, states) >= 0 for end in x)]
    if not splits or len(valid_splits) > 1:
        raise node.create_error(f"{text!r} is not one transition. Write 'FROM->TO', in quotes.")
    labels = (valid_splits or splits)[0]
    if allows_new_states:
        return tuple(match_state(parse_key(label), states) for label in labels)
    return tuple(parse_state(node, label, states) for label in labels)
