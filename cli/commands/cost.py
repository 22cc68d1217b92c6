"""`capybara cost`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from ...store.costs import DIMENSIONS, Costs, Spend
from ...store.reader import Reader, RunFilter, read_store
from ...viewer import units
from ...viewer.text import safe, wrapped
from .. import render
from ..options import store_location
from ..options.times import parse_when
from ..render import Cell, Column, JsonOption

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


def cost(
    ctx: typer.Context,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help="day, model, project, service or run; several with commas between."),
    ] = None,
    since: Annotated[
        int | None,
        typer.Option(parser=parse_when, metavar="WHEN", help="Calls made since then: 30m, 7d or 2026-03-01."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="TEXT", help="Calls with this in the model's name.")] = None,
    project: Annotated[str | None, typer.Option(metavar="TEXT", help="Runs with this in the project's name.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Runs of this service.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Runs of this session.")] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Runs from this receiver, such as claude.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the dearest N rows. The total stays whole.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show what the model calls cost, where and why."""
    dimensions = _dimensions(by or [])
    wanted = RunFilter(everything=True, model=model, source=source, service=service, session=session, since_ns=since)
    with read_store(store_location(ctx)) as store:
        costs = Costs(store, wanted, project)
        total = costs.total()
        if json:
            groupings = [dimensions] if dimensions else [[each] for each in DIMENSIONS]
            groups = {",".join(each): list(map(_document, costs.by(each, limit))) for each in groupings}
            document = {"since": units.iso_time(since or 0), "total": _document(total), "by": groups}
            render.print_json([render.to_json(document)])
            return
        if not total.calls:
            render.remark("No model calls match." if store.count_runs(RunFilter()) else "No model calls yet.")
            return
        if dimensions:
            rows = render.TABLE_ROWS if limit is None else limit
            render.print_lines(_table(store, costs, dimensions, total, rows, with_total=True))
        else:
            render.print_lines(_overview(store, costs, total, since, _OVERVIEW_ROWS if limit is None else limit))
        if total.unpriced_calls:
            render.print_lines(["", *wrapped(_unpriced(costs, total), render.screen_width())])


def _dimensions(typed: list[str]) -> list[str]:
    words = [word.removesuffix("s") for each in typed for word in each.lower().replace(",", " ").split()]
    if unknown := [word for word in words if word not in DIMENSIONS]:
        raise typer.BadParameter(f"expected {', '.join(DIMENSIONS)}, not {unknown[0]!r}", param_hint="--by")
    return list(dict.fromkeys(words))


def _document(spend: Spend) -> dict[str, Any]:
    figures = asdict(spend)
    group = {key: value for key, value in figures.pop("group").items() if key in (*DIMENSIONS, "label")}
    return group | {"cost_usd": spend.cost_usd} | figures


def _overview(store: Reader, costs: Costs, total: Spend, since: int | None, rows: int) -> Iterator[str]:
    period = f" since {units.local_time(since)}" if since else ""
    extent = f"{units.plural(total.calls, 'call')} in {units.plural(total.runs, 'run')}{period}"
    yield f"{render.styled(_cost(total), 'bold')} for {extent}"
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
    return render.table(columns, rows)


def _table(
    store: Reader, costs: Costs, dimensions: Sequence[str], total: Spend, limit: int, with_total: bool = False
) -> list[str]:
    found = costs.by(dimensions, limit + 1)
    rows = [
        [
            *(_name(store, spend, each) for each in dimensions),
            *_figures(spend, total),
            safe(spend.group.get("label", "")),
        ]
        for spend in found[:limit]
    ]
    if with_total:
        rows.append([("total", "bold"), *[""] * (len(dimensions) - 1), *_figures(total, total), ""])
    names = [Column(each.upper(), shrinks_to=0 if each in ("day", "run") else 24) for each in dimensions]
    lines = render.table([*names, *_FIGURES, Column("LABEL", shrinks_to=16)], rows)
    if len(found) > limit:
        more = "--limit shows more" if with_total else f"--by {dimensions[0]} shows more"
        lines.insert(limit + 1, render.styled(f"… {more}", "dim"))
    return lines


def _name(store: Reader, spend: Spend, dimension: str) -> Cell:
    group = spend.group
    if dimension == "run":
        return store.short_id(group["run_key"], group["own_id"], group["trace"])
    return safe(group[dimension]) or ("(none)", "dim")


def _figures(spend: Spend, total: Spend) -> list[Cell]:
    return [
        _cost(spend),
        _share(spend.priced_usd, total),
        f"{spend.calls:,}",
        units.amount(spend.tokens_in),
        units.amount(spend.tokens_out),
        _part(spend.cache_read_usd) if total.cache_read_usd else "",
        _part(spend.cache_write_usd) if total.cache_write_usd else "",
        _part(spend.subagent_usd) if total.subagent_usd else "",
    ]


def _cost(spend: Spend) -> str:
    return units.cost(spend.cost_usd, spend.priced_usd, spend.unpriced_calls)


def _part(usd: float) -> str:
    return units.dollars(usd) if usd else "-"


def _share(usd: float, total: Spend) -> str:
    return f"{usd / total.priced_usd:.0%}" if usd else "-"


def _unpriced(costs: Costs, total: Spend) -> str:
    models = [safe(each.group["model"], 60) or "no model named" for each in costs.by(["model"]) if each.unpriced_calls]
    listed = ", ".join(models[:_OVERVIEW_ROWS]) + (" and more" if len(models) > _OVERVIEW_ROWS else "")
    return (
        f"The dollars leave out {units.plural(total.unpriced_calls, 'unpriced call')} ({listed}). "
        "A price needs token counts and a known model; add your own rates in pricing.json."
    )
