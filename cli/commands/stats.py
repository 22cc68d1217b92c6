"""`capybara stats`: measures groups of runs."""

from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption, store_location
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.options.grouping import ZoneOption, split_keys
from capybara_collector.cli.options.groups import option_group
from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.cli.render.stats_table import print_stats
from capybara_collector.cli.render.tables import row_limit
from capybara_collector.report.stats_documents import group_document
from capybara_collector.report.stats_text import why_no_groups
from capybara_collector.store.aggregate import stats as aggregate
from capybara_collector.store.aggregate.stats import Order
from capybara_collector.store.queries.keys import NOT_UPGRADED, checked_keys
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.reader import RunFilter, read_store

_FOR_SPARKLINES = 2000  # groups, which reach further back than the table's rows


@with_csv
@option_group("wanted", run_filter)
def stats(
    ctx: typer.Context,
    *,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Group by hour, day, week, month, service, version, environment, prompt_version, model, agent, tool, "
            "finding, tag, user, session or any attribute (comma-separated).",
        ),
    ] = None,
    wanted: RunFilter,
    sort: Annotated[
        Order | None, typer.Option(case_sensitive=False, help="What to rank groups by. Default: time, or else runs.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Show N groups. Default: 50 in a table, all with --json.")
    ] = None,
    zone: ZoneOption = None,
    json: JsonOption = False,
) -> None:
    """Show runs, failures, findings, scores, cost and latency, by group."""
    with read_store(store_location(ctx)) as store:
        checked_keys(store, [key for key, _ in wanted.where])
        keys, rows = checked_keys(store, split_keys(by)), row_limit(limit, json)
        is_over_time = not (json or sort) and any(key in PERIODS for key in keys)
        most = max(rows or 0, _FOR_SPARKLINES) if is_over_time else rows
        found = aggregate.stats(store, wanted, keys, most, sort, zone)
        if not (found.groups or found.more):
            render.remark(why_no_groups(store, wanted, found))
        elif store.lacks_dimensions:
            render.remark(NOT_UPGRADED)
    if render.AS_CSV.get():  # in which an empty cell would read as unknown
        none = dict.fromkeys(sorted({kind for group in found.groups for kind in group.findings}), 0)
        render.print_json_list(group_document(each) | {"findings": none | each.findings} for each in found.groups)
    elif json:
        render.print_json_list(map(group_document, found.groups))
    else:
        print_stats(found, rows, is_over_time)
