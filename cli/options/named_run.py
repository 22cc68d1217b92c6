"""Resolves a command's RUN argument, in the store or among SDK captures that have not been imported."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import options, store_location
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.receivers.files import capture_folder
from capybara_collector.receivers.files.capture_folder import RUN_ID, Captured
from capybara_collector.store.location import is_missing
from capybara_collector.store.queries.run_ids import LATEST
from capybara_collector.store.reader import Reader, RunFilter, RunRow, read_store
from capybara_collector.store.retention import erasures

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, an id prefix, or `latest`.")]
OptionalRun = Annotated[str | None, typer.Argument(metavar="[RUN]", help="Only this run: id, id prefix or `latest`.")]


@contextmanager
def named_run(ctx: typer.Context, name: str, everything: bool = False) -> Iterator[tuple[Reader, RunRow]]:
    """Like `found_run`, but refuse a run that is too long to load whole."""
    with found_run(ctx, name, everything) as (store, row):
        yield store, store.whole(row)


@contextmanager
def found_run(ctx: typer.Context, name: str, everything: bool = False) -> Iterator[tuple[Reader, RunRow]]:
    """Yield the store that holds the named run, and the run.

    A capture that is not in the store is read into a temporary store. The real store is never created or changed, since
    its pipeline may redact more than the default one does.
    """
    location, given = store_location(ctx), options(ctx)
    captured = capture_folder.latest() if name == LATEST else capture_folder.find(name)
    with ExitStack() as stack:
        if not is_missing(location) or not (captured or RUN_ID.fullmatch(name)):
            try:
                store = stack.enter_context(read_store(location))
            except CapybaraError:
                if not captured or given.db:  # A capture does not need whatever capybara.db this folder has.
                    raise
                store = None
            if store and (row := _stored(store, name, everything, captured, is_chosen=given.db is not None)):
                yield store, row
                return
            if store and captured and erasures.erased(store.db, [captured.trace]):
                if name != LATEST:
                    raise CapybaraError(f"the run {name} was erased from {location}")
                yield store, store.resolve(name, everything)
                return
        if not captured:
            raise CapybaraError(
                f"there is no run {name}, in {location} or among the captures in {capture_folder.folder()}"
            )
        from capybara_collector.cli.pipelines.capture_store import temporary_store

        temporary = stack.enter_context(temporary_store(captured, given))
        yield temporary, temporary.resolve(captured.trace)


@contextmanager
def run_or_all(ctx: typer.Context, name: str | None, everything: bool = False) -> Iterator[tuple[Reader, int | None]]:
    """Yield the named run's store and key, or the store and None if no run is named."""
    if name is None:
        with read_store(store_location(ctx)) as store:
            yield store, None
    else:
        with found_run(ctx, name, everything) as (store, row):
            yield store, row.key


def stored_run(ctx: typer.Context, name: str) -> RunRow:
    """Return the named run from the real store, for commands that save results. A capture must be imported first."""
    location = store_location(ctx)
    if name == LATEST:
        with read_store(location) as store:
            return store.resolve(name)
    with named_run(ctx, name) as (store, row):
        if store.location != location:
            raise CapybaraError(
                f"the capture {name} is not in {location} yet. `capybara import {capture_folder.folder()}` stores it."
            )
        return row


def _stored(store: Reader, name: str, everything: bool, captured: Captured | None, is_chosen: bool) -> RunRow | None:
    """Return the stored run that `name` means, or None if it means the capture.

    A store named with -db (`is_chosen`) takes precedence over captures.
    """
    if not captured:
        if RUN_ID.fullmatch(name):
            return _with_id(store, name)
        return store.resolve(name, everything)
    if name == LATEST:
        newest = _found(store, name, everything)
        if newest and (is_chosen or newest.end_ns >= captured.end):
            return newest
    own = _found(store, captured.trace)
    # An import, or a capture folder that was deleted, may have left another run of this id.
    if not own and name != LATEST and (same_id := _with_id(store, name)):
        if is_chosen:
            return same_id
        render.remark(f"This is the capture {name}. The store's run of that id is {same_id.trace}.")
    return own


def _found(store: Reader, name: str, everything: bool = False) -> RunRow | None:
    with suppress(CapybaraError):
        return store.resolve(name, everything)
    return None


def _with_id(store: Reader, id: str) -> RunRow | None:
    session = RunFilter(everything=True, session=id.partition("r")[0])
    row = _found(store, id)
    if row is None and any(each.id == id for each in store.runs(session)):
        return store.resolve(id)  # There are several, and this lists them.
    return row
