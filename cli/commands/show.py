"""`capybara show`: prints one run, or a session."""

from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from capybara_collector.cli.options import AllOption, JsonOption, store_location
from capybara_collector.cli.options.named_run import found_run, is_surely_run
from capybara_collector.cli.render.run_report import print_run
from capybara_collector.cli.render.session_report import print_session
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.sessions import read_session
from capybara_collector.store.reader import read_store


def show(
    ctx: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, an id prefix, `latest`, or a session's id.")],
    everything: AllOption = False,
    unfold: Annotated[bool, typer.Option("--unfold", help="List every span, framework plumbing too.")] = False,
    json: JsonOption = False,
) -> None:
    """Show one run's question, answer, findings and span tree, or a whole session."""
    with ExitStack() as stack:
        try:
            store, row = stack.enter_context(found_run(ctx, run, everything))
        except CapybaraError:
            if not _show_session(ctx, run, everything, json):
                raise
        else:
            if is_surely_run(run, row) or not _show_session(ctx, run, everything, json):
                print_run(store, row, json, unfold)


def _show_session(ctx: typer.Context, id: str, everything: bool, json: bool) -> bool:
    """Print the session with this id, if the store can be read and has one."""
    with suppress(CapybaraError), read_store(store_location(ctx)) as store:
        if session := read_session(store, id, everything):
            print_session(store, session, json)
            return True
    return False
