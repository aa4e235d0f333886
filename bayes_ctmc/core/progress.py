"""Progress of long work, in named stages, each with an estimate of the time left."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

type ProgressCallback = Callable[[float], None]
"""Takes the fraction of some work that is complete. It may raise, to cancel the work."""
type StageCallback = Callable[[str], ProgressCallback]
"""Names a stage of the work, and returns the callback for its progress."""


def ignore_progress(stage: str) -> ProgressCallback:
    """The `StageCallback` that shows nothing."""
    return lambda fraction: None


@contextmanager
def show_progress(is_shown: bool) -> Iterator[StageCallback]:
    """Yield a `StageCallback` that draws a bar, in a terminal or a notebook."""
    if not is_shown:
        yield ignore_progress
        return
    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, disable=not is_interactive) as progress:
        task = progress.add_task("", total=1.0)

        def start_stage(stage: str) -> ProgressCallback:
            progress.reset(task, description=stage)
            return lambda fraction: progress.update(task, completed=fraction)

        yield start_stage
