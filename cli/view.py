"""`capybara view`, and `capybara` with no command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..pipeline.errors import CapybaraError
from .background import Background
from .options import options, store_path


def view(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's id, or the start of it. Default: the newest.")
    ] = None,
) -> None:
    """Browse a store in the terminal, live while another process writes it."""
    browse(store_path(ctx), run)


def browse(store: Path, run: str | None) -> None:
    from ..store.reader import read_store

    with read_store(store) as reader:
        row = None if run is None else reader.resolve(run)
    _need_terminal("`capybara runs` and `capybara show` print the same things")
    from ..viewer.tui.app import Viewer

    Viewer(store, "all:yes" if row and not row.is_agent else "", row.key if row else None).show()


def collect_and_browse(ctx: typer.Context) -> None:
    _need_terminal("`capybara run` collects without one, and `capybara --help` lists the other commands")
    with Background(options(ctx)) as pipeline:
        from ..viewer.tui.app import Viewer
        from ..viewer.tui.status import Report

        Viewer(store_path(ctx), reports=(Report(*each) for each in pipeline.reports())).show()


def has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def _need_terminal(instead: str) -> None:
    if not has_terminal():
        raise CapybaraError(f"the interface needs a terminal. {instead}.")
