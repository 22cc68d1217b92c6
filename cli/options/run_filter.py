"""The run filter options, shared by every command that filters runs."""

from typing import Annotated, Any

import typer

from capybara_collector.cli.options import AllOption, MutedOption, checked
from capybara_collector.cli.options.times import parse_when
from capybara_collector.store.queries.run_filter import ScoreCondition, parse_where
from capybara_collector.store.reader import RunFilter
from capybara_collector.store.write.summary import Status


def run_filter(
    finding: Annotated[str | None, typer.Option(metavar="TYPE", help="Only runs with this finding, or `any`.")] = None,
    model: Annotated[str | None, typer.Option(metavar="TEXT", help="Only runs whose model name contains TEXT.")] = None,
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="Only runs with this status (open: no root span yet).")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs from this receiver, e.g. otlp.")] = None,
    min_cost: Annotated[float | None, typer.Option(metavar="USD", help="Only runs that cost at least this.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this service.")] = None,
    service_version: Annotated[str | None, typer.Option(metavar="VERSION", help="Only this service version.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only runs in this session.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only runs by this user.")] = None,
    environment: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs in this environment.")] = None,
    where: Annotated[
        list[Any] | None,
        typer.Option(
            parser=checked(parse_where),
            metavar="KEY=VALUE",
            help="Only runs with this attribute, metadata or tag=TAG.",
        ),
    ] = None,
    score: Annotated[
        list[Any] | None,
        typer.Option(parser=checked(ScoreCondition.parse), metavar="TEST", help="Only runs scored so: 'helpful<0.5'."),
    ] = None,
    since: Annotated[
        int | None, typer.Option(parser=parse_when, metavar="WHEN", help="Only runs active since: 30m, 7d, 2026-03-01.")
    ] = None,
    until: Annotated[
        int | None, typer.Option(parser=parse_when, metavar="WHEN", help="Only runs that started before this time.")
    ] = None,
    muted: MutedOption = False,
    replays: Annotated[bool, typer.Option("--replays", help="Count replays too, in totals and findings.")] = False,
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
        environment=environment,
        where=tuple(where or ()),
        scores=tuple(score or ()),
        count_replays=replays,
    )
