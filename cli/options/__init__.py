"""What commands take. Here are the plain options that many share; the modules beside this one read the others."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.location import parse_location

ConfigOption = Annotated[
    str | None,
    typer.Option("--config", "-c", metavar="FILE", help="A YAML file, or the name of a bundled one. Default: default."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
LimitOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Only the newest N. Default: 50 in a table, all with --json.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Include traces with no agent, model or tool span.")]
MutedOption = Annotated[bool, typer.Option("--muted", help="Include the findings of muted problems.")]


@dataclass(frozen=True)
class Options:
    db: Location | None = None
    no_content: bool = False
    otlp: str | None = None
    state_dir: Path | None = None  # for a command whose store is temporary


def options(ctx: typer.Context) -> Options:
    return ctx.find_object(Options) or Options()


def default_store() -> Location:
    return parse_location(os.environ.get("CAPYBARA_DB") or "capybara.db", "CAPYBARA_DB")


def store_location(ctx: typer.Context) -> Location:
    """`-db`, else CAPYBARA_DB, else capybara.db."""
    return options(ctx).db or default_store()
