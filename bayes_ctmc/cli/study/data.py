"""The `data` table: a reader, its file and its options, or several such sources."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import bayes_ctmc as bc

from ...core.text import normalize_name
from ...core.units import DAYS_PER_UNIT, normalize_unit
from ...data.panel import Panel
from ...data.rating_scales import WITHDRAWN_WORDS, are_ratings
from ...data.readers.ratings import require_withdrawal_rule
from .document import Node, Nodes, locate_errors, suggest_name
from .labels import parse_key
from .signatures import (
    Parameters,
    get_parameters,
    has_text_keys,
    validate_keys,
    validate_options,
    validate_type,
)

READERS: dict[str, Callable[..., Panel]] = {
    "visits": bc.read_visits,
    "counts": bc.read_counts,
    "waves": bc.read_waves,
    "episodes": bc.read_episodes,
    "events": bc.read_events,
    "rating_matrix": bc.read_rating_matrix,
    "rating_histories": bc.read_rating_histories,
    "asthma": bc.load_asthma,
}
_SOURCE_KEYS = ("reader", "file")
_COMBINATION_KEYS = ("sources", "by")


def get_reader_parameters(reader_name: str) -> Parameters:
    """Return a reader's options. `read_waves` passes those that it lacks to `read_visits`."""
    parameters = get_parameters(READERS[reader_name], ["source"])
    if reader_name == "waves":
        return parameters | get_parameters(bc.read_visits, ["source", "time", "state", *parameters])
    return parameters


def resolve_path(node: Node) -> Path:
    """Return a path, which counts from the study file's directory."""
    path = Path(validate_type(node, str).value).expanduser()
    return path if node.file is None else node.file.parent / path


def list_file_nodes(table: Node) -> list[Node]:
    """Return the `file` of the data and of each source."""
    tables = [table, *table.get_table("sources").table.values()]
    return [source.table["file"] for source in tables if "file" in source.table]


def read_datasets(table: Node) -> dict[str, Panel]:
    """Return the data to fit separately, by name. A single data set has the name ""."""
    options = table.table
    sources = table.get_table("sources").table
    if not sources:
        if "by" in options:
            raise options["by"].create_error("This needs tables named [data.sources.NAME].")
        return {"": _read_source(table, options)}
    shared = {key: node for key, node in options.items() if key not in _COMBINATION_KEYS}
    panels = {name: _read_source(node, shared | node.table) for name, node in sources.items()}
    if "by" not in options:
        return panels
    with locate_errors(table, {"by": options["by"]}):
        return {"": bc.combine(panels, by=validate_type(options["by"], str).value)}


def _read_source(table: Node, options: Nodes) -> Panel:
    reader_name = _get_reader_name(table, options)
    reader = READERS[reader_name]
    parameters = get_reader_parameters(reader_name)
    has_file = "source" in get_parameters(reader)
    validate_keys(options, [*parameters, *_SOURCE_KEYS[: 1 + has_file], *_COMBINATION_KEYS])
    paths = [_find_file(table, options)] if has_file else []
    options = {key: node for key, node in options.items() if key not in _SOURCE_KEYS}
    options = validate_options(table, options, parameters)
    _validate_unit(options.get("unit"))
    arguments = {key: _convert_keys(x, parameters[key].annotation) for key, x in options.items()}
    with locate_errors(table, options):
        data = reader(*paths, **arguments)
        if reader_name == "counts" and are_ratings(data.states):
            withdrawn = [state for state in data.states if normalize_name(state) in WITHDRAWN_WORDS]
            if withdrawn and table.file is not None:
                raise table.create_error(
                    f'{withdrawn[0]!r} is a withdrawn rating. Use reader = "rating_matrix".'
                )
            require_withdrawal_rule(None, withdrawn)
    return data


def _get_reader_name(table: Node, options: Nodes) -> str:
    if "reader" not in options:
        all_keys = [key for name in READERS for key in get_reader_parameters(name)]
        validate_keys(options, dict.fromkeys([*_SOURCE_KEYS, *_COMBINATION_KEYS, *all_keys]))
        raise table.create_error(f"Fill in `reader`, with one of: {', '.join(READERS)}.")
    node = validate_type(options["reader"], str)
    if node.value not in READERS:
        raise node.create_name_error("reader", node.value, READERS)
    return node.value


def _find_file(table: Node, options: Nodes) -> Path:
    if "file" not in options:
        raise table.create_error("Fill in `file`, the path of the data.")
    path = resolve_path(options["file"])
    if table.file is not None and not path.exists():
        names = [x.name for x in path.parent.iterdir()] if path.parent.is_dir() else []
        raise options["file"].create_error(
            f"{path} does not exist; paths are relative to the study file."
            + suggest_name(path.name, names, 0.75)
        )
    return path


def _validate_unit(node: Node | None) -> None:
    """Reject a near miss of a known unit, which the readers would accept as a label."""
    if node is None or node.file is None or not node.value.strip():
        return
    suggestion = suggest_name(node.value, DAYS_PER_UNIT, 0.65)
    if suggestion and normalize_unit(node.value) not in DAYS_PER_UNIT:
        raise node.create_error(f"Unknown unit {node.value!r}.{suggestion}")


def _convert_keys(node: Node, annotation: Any) -> Any:
    if not isinstance(node.value, dict) or has_text_keys(annotation):
        return node.value
    return {parse_key(key): value for key, value in node.value.items()}
