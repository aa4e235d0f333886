"""Terminal messages and exit codes."""

import re
import shlex
import signal
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from ..core.errors import InputError, Option

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def print_message(message: str, *, stderr: bool = False, style: str = "") -> None:
    """Print `message` without interpreting markup, and with control characters escaped."""
    console = Console(stderr=stderr)
    escaped = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], message)
    escaped = escaped.encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(Text(escaped, style), soft_wrap=True)


def format_flag(option: Option, option_names: Collection[str]) -> str:
    """Spell `option` as a flag, or as Python does if it is not in the command's `option_names`."""
    name = f"no_{option.name}" if option.value is False else option.name.removeprefix("random_")
    if name not in option_names:
        return str(option)
    flag = f"--{name.replace('_', '-')}"
    match option.value:
        case str() | int() | float() if not isinstance(option.value, bool):
            return f"{flag} {shlex.quote(str(option.value))}"
        case [*items] if ... not in items:
            return f"{flag} {shlex.quote(','.join(map(str, items)))}"
    return flag


def _format_error(error: Exception, option_names: Collection[str]) -> str:
    if isinstance(error, InputError):
        return error.format_message(lambda option: format_flag(option, option_names))
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_message(f"Warning: {message}", stderr=True, style="yellow")


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt(signal_number)


@contextmanager
def handle_errors(option_names: Collection[str]) -> Iterator[None]:
    """Convert warnings, invalid input and interrupts to short messages and exit codes."""
    previous_handler = signal.signal(signal.SIGTERM, _raise_interrupt)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            yield
    except KeyboardInterrupt as interrupt:
        print_message("Interrupted. No partial file remains.", stderr=True)
        raise typer.Exit(128 + next(iter(interrupt.args), signal.SIGINT)) from None
    except (ValueError, OSError) as error:
        print_message(f"Error: {_format_error(error, option_names)}", stderr=True, style="red")
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
