"""Options and arguments shared by several commands. The submodules parse the more complex ones."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.location import parse_location

T = TypeVar("T")

AUTHOR_VARIABLE = "CAPYBARA_AUTHOR"

ConfigOption = Annotated[
    str | None,
    typer.Option("--config", "-c", metavar="FILE", help="A YAML file or a bundled name. Default: default."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
LimitOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Show the newest N. Default: 50 in a table, all with --json.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Include traces with no agent, model or tool span.")]
AuthorOption = Annotated[
    str, typer.Option(metavar="NAME", envvar=AUTHOR_VARIABLE, help="Who to record. Default: $CAPYBARA_AUTHOR.")
]
MutedOption = Annotated[bool, typer.Option("--muted", help="Include the findings of muted problems.")]


@dataclass(frozen=True)
class Options:
    """The global options, which every command accepts."""

    db: Location | None = None
    no_content: bool = False
    otlp: str | None = None
    state_dir: Path | None = None  # for a command whose store is temporary


def options(ctx: typer.Context) -> Options:
    return ctx.find_object(Options) or Options()


def default_store() -> Location:
    return parse_location(os.environ.get("CAPYBARA_DB") or "capybara.db", "CAPYBARA_DB")


def store_location(ctx: typer.Context) -> Location:
    """Return the store to use: `-db`, or else CAPYBARA_DB, or else capybara.db."""
    return options(ctx).db or default_store()


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap an option's parser, so that the user sees the message of its ValueError."""

    def parser(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser
