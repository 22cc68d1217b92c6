"""Progress bars and status lines, shown only on a terminal and erased when the work ends."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial


def show_status(text: str) -> None:
    """Replace the status line with `text`. An empty text clears it."""
    if sys.stderr.isatty():
        with suppress(OSError):
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Show a progress bar, and yield a function that sets its `completed`, `total` or `description`."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        yield partial(bar.update, bar.add_task(title, total=total))
