"""Progress bars and status lines, shown only on a terminal and erased when the work ends."""

import sys
import time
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


@contextmanager
def counting(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call as each item is done. A terminal shows a bar, and a log gets a line every 10 s."""
    done, said_at = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, said_at
        update(completed=(done := done + 1))
        if not sys.stderr.isatty() and time.monotonic() - said_at > 10:
            said_at = time.monotonic()
            print(f"{title}: {done:,} of {total:,}", file=sys.stderr)

    with progress_bar(title, total) as update:
        yield advance
