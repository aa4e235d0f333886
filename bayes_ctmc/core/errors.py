"""Warning and error types. Callers read their fields and never parse their messages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any


class FitWarning(UserWarning):
    """A problem with a fit: failed convergence checks, or parameters that are not identified."""


@dataclass(frozen=True)
class Option:
    """A keyword argument that a message names, with the value to pass if there is one."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class InputError(ValueError):
    """Invalid input, whose message names options in a form that each interface can spell.

    >>> error = InputError(t"Row {3} is ambiguous. Pass {Option('decimal', ',')}.")
    >>> print(error)
    Row 3 is ambiguous. Pass decimal=','.
    >>> error.format_message(lambda option: f"--{option.name}")
    'Row 3 is ambiguous. Pass --decimal.'
    """

    def __init__(self, *message: str | Option | Template) -> None:
        super().__init__(*(part for item in message for part in _flatten_message(item)))

    @property
    def options(self) -> list[Option]:
        """The options that the message names."""
        return [part for part in self.args if isinstance(part, Option)]

    def format_message(self, format_option: Callable[[Option], str] = str) -> str:
        """Return the message, with each option spelled by `format_option`."""
        return "".join(format_option(x) if isinstance(x, Option) else x for x in self.args)

    def __str__(self) -> str:
        return self.format_message()


class UnsupportedModelError(ValueError):
    """A method does not cover one of the model's options."""


class MissingCodeError(ValueError):
    """An operation needs the user's PyMC code, which a saved posterior does not hold."""


def _flatten_message(item: str | Option | Template | Interpolation) -> Iterator[str | Option]:
    match item:
        case Template():
            for part in item:
                yield from _flatten_message(part)
        case Interpolation(value=Option() | Template()):
            yield from _flatten_message(item.value)
        case Interpolation():
            yield format(convert(item.value, item.conversion), item.format_spec)
        case _:
            yield item
