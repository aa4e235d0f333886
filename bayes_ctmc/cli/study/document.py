"""The values of a study file, each with its location for error messages."""

import bisect
import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from ...core.errors import InputError, Option
from ...core.text import normalize_name
from ...data.readers.text_files import read_text

type KeyPath = tuple[str | int, ...]
type Nodes = dict[str, Node]

MAX_BYTES = 1 << 20
_QUOTED_TEXT = re.compile(r"""(?<!\w)(?:'([^']+)'|"([^"]+)")(?!\w)""")


class StudyError(ValueError):
    """An invalid study file. The message starts with the location."""


@dataclass(frozen=True)
class Node:
    """A value and its key path. `file` is None for a study made from command-line options."""

    value: Any
    path: KeyPath = ()
    file: Path | None = None
    text: str = ""

    @classmethod
    def from_file(cls, file: Path) -> Node:
        """Parse a study file."""
        if not file.is_file() and file.exists():
            raise StudyError(f"{file} is not a regular file. Name a study file.")
        remedy = "To write a study file for a data file, use bayes-ctmc init."
        if file.stat().st_size > MAX_BYTES:
            raise StudyError(f"{file} exceeds {MAX_BYTES:,} bytes. {remedy}")
        try:
            text, _ = read_text(file, None)
        except InputError:
            raise StudyError(f"{file} is not text. Save it as UTF-8. {remedy}") from None
        try:
            return cls(tomllib.loads(text), (), file, text)
        except RecursionError:
            raise StudyError(f"{file} nests its values too deeply.") from None
        except tomllib.TOMLDecodeError as error:
            if file.suffix.lower() == ".toml":
                remedy = (
                    'Put text in "straight quotes", and a path with backslashes in \'single '
                    "quotes'. Write true and false in lower case."
                )
            location = f"{file}, line {error.lineno}, column {error.colno}"
            raise StudyError(f"{location}: invalid TOML ({error.msg}). {remedy}") from None

    @property
    def table(self) -> Nodes:
        """The entries of a table."""
        if not isinstance(self.value, dict):
            raise self.create_error(f"Expected a table; got {format_value(self.value)}.")
        return {key: self.create_child(key, value) for key, value in self.value.items()}

    @property
    def items(self) -> list[Node]:
        """The items of an array. Any other value is an array of one."""
        if not isinstance(self.value, list):
            return [self]
        return [self.create_child(index, value) for index, value in enumerate(self.value)]

    def create_child(self, key: str | int, value: Any) -> Node:
        return replace(self, value=value, path=(*self.path, key))

    def get_table(self, key: str) -> Node:
        """Return the entry `key`, or an empty table if there is none."""
        return self.table.get(key) or self.create_child(key, {})

    def list_descendants(self) -> Iterator[Node]:
        """Yield this node and every node within it."""
        yield self
        if isinstance(self.value, dict | list):
            for child in self.table.values() if isinstance(self.value, dict) else self.items:
                yield from child.list_descendants()

    def create_error(self, message: str) -> ValueError:
        """Return an error whose message starts with the file, line and key path."""
        keys = [key for key in self.path if isinstance(key, str)]
        if self.file is None:
            return InputError(Option(keys[-1]), f": {message}")
        line = f", line {number}" if (number := _find_line_number(self)) else ""
        key_path = f", {'.'.join(map(format_key, keys))}" if keys else ""
        return StudyError(f"{self.file}{line}{key_path}: {message}")

    def create_name_error(self, noun: str, name: Any, valid_names: Iterable[Any]) -> ValueError:
        """Return an error about an unknown name, with the nearest valid one or else all."""
        names = [str(valid_name) for valid_name in valid_names]
        advice = suggest_name(name, names) or f" Expected one of: {', '.join(names[:60])}."
        return self.create_error(f"Unknown {noun} {name!r}.{advice if names else ''}")


def format_value(value: Any) -> str:
    """Format a value as TOML, on one line."""
    if isinstance(value, Mapping):
        entries = (f"{format_key(str(key))} = {format_value(x)}" for key, x in value.items())
        return f"{{ {', '.join(entries)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")


def format_key(key: str) -> str:
    """Format a key as TOML, in quotes if it needs them."""
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def format_option(option: Option) -> str:
    """Spell `option` as a study file does."""
    with suppress(TypeError):
        return f"`{option.name} = {format_value(option.value)}`"
    return f"`{option.name}`"


def format_error(error: Exception) -> str:
    """Return the message of `error`, with its options spelled as in a study file."""
    return error.format_message(format_option) if isinstance(error, InputError) else str(error)


def suggest_name(name: Any, valid_names: Iterable[Any], cutoff: float = 0.6) -> str:
    """Return a sentence with the valid name nearest to `name`; empty if none is near."""
    names = {normalize_name(valid_name): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(normalize_name(name), names, 1, cutoff)
    matches = matches or [text for text in names if normalize_name(name) in text.split()]
    return f" Did you mean {names[matches[0]]!r}?" if matches else ""


@contextmanager
def locate_errors(table: Node, options: Nodes, names: Iterable[Any] = ()) -> Iterator[None]:
    """Add to the library's errors the location of the option at fault, or else of `table`.

    `names` are valid labels, such as states and columns, to suggest for a mistyped one.
    """
    try:
        yield
    except StudyError:
        raise
    except (ValueError, TypeError) as error:
        if table.file is None:
            raise
        message = format_error(error)
        node, suggestion = _find_cause(message, options, set(map(str, names)))
        raise (node or table).create_error(message + suggestion) from error


def _find_cause(message: str, options: Nodes, names: set[str]) -> tuple[Node | None, str]:
    """Return the node whose text `message` quotes or whose key it names, and a suggestion."""
    quoted = [single or double for single, double in _QUOTED_TEXT.findall(message)]
    # A valid name is quoted again, in the list of those expected.
    suspects = [text for text in quoted if quoted.count(text) == 1 and text not in names]
    nodes = [node for option in options.values() for node in option.list_descendants()]
    for text in suspects:
        pattern = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")
        for node in nodes:
            is_in_value = isinstance(node.value, str) and pattern.search(node.value)
            if is_in_value or (node not in options.values() and pattern.search(str(node.path[-1]))):
                return node, suggest_name(text, sorted({*quoted, *names} - {text}))
    first_sentence = message.partition(". ")[0]
    words = re.findall(r"^\w+|(?<=`)\w+|\w+(?==)|\w+_\w+", first_sentence)
    return next((options[word] for word in words if word in options), None), ""


def _find_line_number(node: Node) -> int | None:
    """Return the line of `node`, by bisection over prefixes, since tomllib gives no locations."""
    lines = node.text.split("\n")

    def parse_prefix(line_count: int) -> tuple[int, Any]:
        """Return the length and content of the longest valid prefix of at most `line_count`."""
        for count in range(line_count, 0, -1):
            with suppress(tomllib.TOMLDecodeError):
                return count, tomllib.loads("\n".join([*lines[:count], ""]))
        return 0, {}

    def has_node(line_count: int) -> bool:
        _, value = parse_prefix(line_count)
        with suppress(LookupError):
            for key in node.path:
                # A scalar may stand for an array of one.
                is_scalar = not isinstance(value, dict | list)
                value = value if is_scalar else value[key]
            return True
        return False

    last_line = bisect.bisect_left(range(len(lines) + 1), True, key=has_node)
    if not 0 < last_line <= len(lines):
        return None
    first_line = parse_prefix(last_line - 1)[0] + 1
    text = str(node.path[-1] if isinstance(node.path[-1], str) else node.value)
    numbers = range(first_line, last_line + 1)
    return next((number for number in numbers if text in lines[number - 1]), first_line)
