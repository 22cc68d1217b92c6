"""Prints the tables of `capybara cost`."""

from collections.abc import Iterator, Sequence

from capybara_collector.cli.render import print_lines, screen_width, styled
from capybara_collector.cli.render.tables import TABLE_ROWS, Cell, Column, table
from capybara_collector.report import units
from capybara_collector.report.safe_text import safe, wrapped
from capybara_collector.store.aggregate.costs import Costs, Spend
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.reader import Reader

_OVERVIEW_ROWS = 4
_FIGURES = (
    Column("COST", right=True),
    Column("SHARE", right=True, optional=1),
    Column("CALLS", right=True, optional=3),
    Column("IN", right=True, optional=2),
    Column("OUT", right=True, optional=2),
    Column("CACHE READ", right=True),
    Column("CACHE WRITE", right=True),
    Column("SUBAGENTS", right=True),
)


def print_costs(
    store: Reader, costs: Costs, total: Spend, dimensions: list[str], since: int | None, limit: int | None
) -> None:
    """Print one table grouped by `dimensions`, or an overview if there are none."""
    if dimensions:
        rows = TABLE_ROWS if limit is None else limit
        print_lines(_table(store, costs, dimensions, total, rows, with_total=True))
    else:
        print_lines(_overview(store, costs, total, since, _OVERVIEW_ROWS if limit is None else limit))
    if total.unpriced_calls:
        print_lines(["", *wrapped(_unpriced(costs, total), screen_width())])


def _overview(store: Reader, costs: Costs, total: Spend, since: int | None, rows: int) -> Iterator[str]:
    period = f" since {units.local_time(since)}" if since else ""
    extent = f"{units.plural(total.calls, 'call')} in {units.plural(total.runs, 'run')}{period}"
    yield f"{styled(units.cost(total), 'bold')} for {extent}"
    yield ""
    yield from _causes(total)
    has_projects = any(spend.group["project"] for spend in costs.by(["project"], 2))
    for dimension in ("project" if has_projects else "service", "model", "run"):
        yield ""
        yield from _table(store, costs, [dimension], total, rows)


def _causes(total: Spend) -> list[str]:
    uncached = total.tokens_in - total.tokens_cache_read - total.tokens_cache_write
    parts = [
        ("cache reads", total.cache_read_usd, total.tokens_cache_read),
        ("cache writes", total.cache_write_usd, total.tokens_cache_write),
        ("uncached input", total.input_usd, uncached),
        ("output", total.output_usd, total.tokens_out),
    ]
    if (unsplit := total.priced_usd - sum(usd for _, usd, _ in parts)) >= 0.00005:
        parts.append(("reported as a whole", unsplit, 0))
    parts.sort(key=lambda part: -part[1])
    parts.append(("of all this, subagents", total.subagent_usd, total.subagent_tokens))
    columns = (Column("SPENT ON"), *(Column(title, right=True) for title in ("COST", "SHARE", "TOKENS")))
    rows = [[name, _part(usd), _share(usd, total), units.amount(n)] for name, usd, n in parts if usd or n]
    return table(columns, rows)


def _table(
    store: Reader, costs: Costs, dimensions: Sequence[str], total: Spend, limit: int, with_total: bool = False
) -> list[str]:
    found = costs.by(dimensions, limit + 1)
    rows = []
    for spend in found[:limit]:
        keys = [_name(store, spend, each) for each in dimensions]
        rows.append([*keys, *_figures(spend, total), safe(spend.group.get("label", ""))])
    if with_total:
        rows.append([("total", "bold"), *[""] * (len(dimensions) - 1), *_figures(total, total), ""])
    names = [Column(safe(each).upper(), shrinks_to=0 if each in (*PERIODS, "run") else 24) for each in dimensions]
    lines = table([*names, *_FIGURES, Column("LABEL", shrinks_to=16)], rows)
    if len(found) > limit:
        more = "--limit shows more" if with_total else f"--by {dimensions[0]} shows more"
        lines.insert(limit + 1, styled(f"… {more}", "dim"))
    return lines


def _name(store: Reader, spend: Spend, dimension: str) -> Cell:
    group = spend.group
    if dimension == "run":
        return store.short_id(group["run_key"], group["own_id"], group["trace"])
    return safe(group[dimension]) or ("(none)", "dim")


def _figures(spend: Spend, total: Spend) -> list[Cell]:
    return [
        units.cost(spend),
        _share(spend.priced_usd, total),
        f"{spend.calls:,}",
        units.tokens(spend, spend.tokens_in),
        units.tokens(spend, spend.tokens_out),
        _part(spend.cache_read_usd) if total.cache_read_usd else "",
        _part(spend.cache_write_usd) if total.cache_write_usd else "",
        _part(spend.subagent_usd) if total.subagent_usd else "",
    ]


def _part(usd: float) -> str:
    return units.dollars(usd) if usd else "-"


def _share(usd: float, total: Spend) -> str:
    return units.share(usd / total.priced_usd) if usd else "-"


def _unpriced(costs: Costs, total: Spend) -> str:
    models = [safe(each.group["model"], 60) or "no model named" for each in costs.by(["model"]) if each.unpriced_calls]
    listed = ", ".join(models[:_OVERVIEW_ROWS]) + (" and more" if len(models) > _OVERVIEW_ROWS else "")
    return (
        f"The dollars leave out {units.plural(total.unpriced_calls, 'unpriced call')} ({listed}). "
        "`capybara show` says why. For an unknown model, add its rates to pricing.json and run `capybara analyse`."
    )
