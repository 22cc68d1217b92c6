"""`capybara cost`: reports spending on model calls."""

from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption, options, store_location
from capybara_collector.cli.options.times import SinceOption
from capybara_collector.cli.pipelines import agent_logs
from capybara_collector.cli.render.cost_tables import print_costs
from capybara_collector.report import units
from capybara_collector.report.json_documents import token_counts
from capybara_collector.store.aggregate.costs import DIMENSIONS, Costs, Spend
from capybara_collector.store.reader import RunFilter, read_store


def cost(
    ctx: typer.Context,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help="Group by day, model, project, service or run (comma-separated)."),
    ] = None,
    since: SinceOption = None,
    model: Annotated[str | None, typer.Option(metavar="TEXT", help="Only models whose name contains TEXT.")] = None,
    project: Annotated[str | None, typer.Option(metavar="TEXT", help="Only projects whose name has TEXT.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this service.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only runs in this session.")] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this receiver, such as claude.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Show the N most expensive rows. The total covers all rows.")
    ] = None,
    sync: Annotated[
        bool, typer.Option("--sync", help="First read what is new in the logs of this machine's coding agents.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Show what model calls cost, by project, model, run or day."""
    dimensions = _dimensions(by or [])
    wanted = RunFilter(everything=True, model=model, source=source, service=service, session=session, since_ns=since)
    if sync:
        agent_logs.sync(store_location(ctx), options(ctx))
    gaps = agent_logs.gaps(store_location(ctx), wanted, is_synced=sync)
    ctx.call_on_close(gaps.warn)  # after the report, where it is seen
    with read_store(store_location(ctx)) as store:
        costs = Costs(store, wanted, project)
        total = costs.total()
        if json:
            groupings = [dimensions] if dimensions else [[each] for each in DIMENSIONS]
            groups = {",".join(each): list(map(_document, costs.by(each, limit))) for each in groupings}
            document = {"since": units.iso_time(since or 0), "total": _document(total), "by": groups, "logs": gaps}
            render.print_json(document)
            return
        if not total.calls:
            render.remark("No model calls match." if store.count_runs(RunFilter()) else "No model calls yet.")
            return
        print_costs(store, costs, total, dimensions, since, limit)


def _dimensions(typed: list[str]) -> list[str]:
    words = [word.removesuffix("s") for each in typed for word in each.lower().replace(",", " ").split()]
    if unknown := [word for word in words if word not in DIMENSIONS]:
        raise typer.BadParameter(f"expected {', '.join(DIMENSIONS)}, not {unknown[0]!r}", param_hint="--by")
    return list(dict.fromkeys(words))


def _document(spend: Spend) -> dict[str, Any]:
    figures = asdict(spend) | token_counts(spend)
    group = {key: value for key, value in figures.pop("group").items() if key in (*DIMENSIONS, "label")}
    return group | {"cost_usd": spend.cost_usd} | figures
