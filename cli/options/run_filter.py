"""The options that choose runs, which `runs` and `search` share."""

from typing import Annotated

import typer

from capybara_collector.cli.options import AllOption, MutedOption
from capybara_collector.cli.options.times import parse_when
from capybara_collector.store.reader import RunFilter
from capybara_collector.store.write.summary import Status


def run_filter(
    finding: Annotated[str | None, typer.Option(metavar="TYPE", help="With a finding of this type, or `any`.")] = None,
    model: Annotated[str | None, typer.Option(metavar="TEXT", help="With this in a model name.")] = None,
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="As the root span says; open until it comes.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="From this receiver, such as otlp.")] = None,
    min_cost: Annotated[float | None, typer.Option(metavar="USD", help="That cost at least this much.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Of this service.")] = None,
    service_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Of this version of their service.")
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Of this session.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Of this user.")] = None,
    since: Annotated[
        int | None, typer.Option(parser=parse_when, metavar="WHEN", help="Active since then: 30m, 7d or 2026-03-01.")
    ] = None,
    until: Annotated[
        int | None, typer.Option(parser=parse_when, metavar="WHEN", help="That started before then.")
    ] = None,
    muted: MutedOption = False,
    everything: AllOption = False,
) -> RunFilter:
    return RunFilter(
        everything=everything,
        finding=finding,
        model=model,
        status=status,
        source=source,
        service=service,
        session=session,
        min_cost=min_cost,
        since_ns=since,
        hide_muted=not muted,
        until_ns=until,
        version=service_version,
        user=user,
    )
