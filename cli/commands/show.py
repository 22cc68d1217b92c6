"""`capybara show`: prints one run, or a session."""

from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from capybara_collector.cli.options import AllOption, JsonOption, store_location
from capybara_collector.cli.options.named_run import found_run
from capybara_collector.cli.render import print_json, print_lines
from capybara_collector.cli.render.run_report import print_run
from capybara_collector.cli.render.session_report import print_session
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.json_documents import span_document
from capybara_collector.report.run_tree import RunTree
from capybara_collector.report.sessions import is_surely_run, read_session
from capybara_collector.report.span_text import span_text
from capybara_collector.report.transcript import session_transcript, transcript
from capybara_collector.store.reader import Reader, RunRow, read_store


def show(
    ctx: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, an id prefix, `latest`, or a session's id.")],
    everything: AllOption = False,
    unfold: Annotated[bool, typer.Option("--unfold", help="List every span, framework plumbing too.")] = False,
    as_transcript: Annotated[
        bool, typer.Option("--transcript", help="Print the conversation as compact text, with span ids.")
    ] = False,
    span: Annotated[str | None, typer.Option(metavar="ID", help="Print one span in full, by id or prefix.")] = None,
    json: JsonOption = False,
) -> None:
    """Show one run's question, answer, findings and span tree, or a whole session."""
    if as_transcript and (json or span is not None):
        raise CapybaraError(f"--transcript and {'--json' if json else '--span'} cannot be used together")
    if span is not None:
        with found_run(ctx, run, everything) as (store, row):
            _print_span(store, row, span, json)
        return
    with ExitStack() as stack:
        try:
            store, row = stack.enter_context(found_run(ctx, run, everything))
        except CapybaraError:
            if not _show_session(ctx, run, everything, json, as_transcript):
                raise
            return
        if not is_surely_run(run, row) and _show_session(ctx, run, everything, json, as_transcript):
            return
        if as_transcript:
            print_lines(transcript(store, row))
        else:
            print_run(store, row, json, unfold)


def _print_span(store: Reader, row: RunRow, name: str, json: bool) -> None:
    if json:
        tree = RunTree(store.load(row.key))
        step = tree.stored.find_span(name)
        print_json(span_document(tree, step, [f.type for f in store.findings(row.key)[::-1] if f.span_id == step.span]))
    else:
        print_lines(span_text(store, row, name))


def _show_session(ctx: typer.Context, id: str, everything: bool, json: bool, as_transcript: bool) -> bool:
    """Print the session with this id, if the store can be read and has one."""
    with suppress(CapybaraError), read_store(store_location(ctx)) as store:
        if session := read_session(store, id, everything):
            if as_transcript:
                print_lines(session_transcript(store, session))
            else:
                print_session(store, session, json)
            return True
    return False
