"""Opens the terminal interface, either on an existing store or with the default pipeline running."""

import logging
import os
import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import typer

from capybara_collector.cli.options import AUTHOR_VARIABLE, Options, options, store_location
from capybara_collector.cli.pipelines.background import Background
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location

if TYPE_CHECKING:
    from capybara_collector.viewer.tui.screens.replay import Replayer


def browse(store: Location, run: str | None, given: Options) -> None:
    """Open the terminal interface on a store, at `run` if one is given."""
    from capybara_collector.store.reader import read_store

    with read_store(store) as reader:
        row = None if run is None else reader.resolve(run)
    _need_terminal("`capybara runs` and `capybara show` print the same things")
    from capybara_collector.viewer.tui.app import Viewer

    logging.disable()  # A line from a replay's pipeline would be drawn over the screen.
    search = "all:yes" if row and not row.is_agent else ""
    Viewer(store, search, row.key if row else None, replayer=replayer(store, given), author=_author()).show()


def collect_and_browse(ctx: typer.Context) -> None:
    """Start the default pipeline in the background, and open the terminal interface on its store."""
    _need_terminal("`capybara run` collects without one, and `capybara --help` lists the other commands")
    with Background(options(ctx)) as pipeline:
        from capybara_collector.viewer.tui.app import Viewer
        from capybara_collector.viewer.tui.status import StatusMessage

        store, reports = store_location(ctx), (StatusMessage(*each) for each in pipeline.reports())
        Viewer(store, reports=reports, replayer=replayer(store, options(ctx)), author=_author()).show()


def replayer(store: Location, given: Options) -> "Replayer":
    """Return the function that the terminal interface calls to replay a run into `store`."""
    from capybara_collector.cli.agent.replay_thread import replay_in_thread

    return partial(replay_in_thread, replace(given, db=store))


def has_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def _author() -> str:
    return os.environ.get(AUTHOR_VARIABLE, "")


def _need_terminal(instead: str) -> None:
    if not has_terminal():
        raise CapybaraError(f"the interface needs a terminal. {instead}.")
