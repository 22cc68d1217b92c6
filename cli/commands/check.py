"""`capybara check`: compares a run with a golden file, or runs a regression case."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, options
from capybara_collector.cli.options.named_run import named_run
from capybara_collector.cli.passwords import without_password
from capybara_collector.cli.render import styled
from capybara_collector.cli.render.first_difference import first_difference
from capybara_collector.debugger.cases import Case
from capybara_collector.debugger.golden import Divergence, Golden, check_run
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.userfiles import read_json
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural
from capybara_collector.store.queries.run_ids import LATEST

_Kept = TypeVar("_Kept", Golden, Case)


def check(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A golden file or a regression case.")],
    run_or_command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN | -- COMMAND...]", help="The run (default: latest), or the agent's command."),
    ] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Check a run against a golden file, or run a regression case.

    Both kinds of file come from `capybara export`. For a golden, name the run to compare. For a case, give the command
    that starts your agent after `--`. Exits 1 if the check fails.
    """
    content = read_json(file)
    if isinstance(content, dict) and "recording" in content:
        run, found = _try_case(ctx, _parsed(content, Case, file), run_or_command, config)
    else:
        run, found = _compare(ctx, _parsed(content, Golden, file), run_or_command or [LATEST])
    if json:
        render.print_json({"run": run, "passed": not found, "divergences": found})
    else:
        for each in found:
            render.print_lines([f"{styled(each.kind, 'error')}: {safe(each.subject, 300)}"])
            render.print_lines(first_difference(each.expected, each.actual))
        render.print_lines([f"Failed: {plural(len(found), 'divergence')}." if found else "Passed."])
    raise typer.Exit(1 if found else 0)


def _parsed(content: Any, kind: type[_Kept], file: Path) -> _Kept:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise CapybaraError(f"{file} is not a {kind.__name__.lower()} from `capybara export`: {error}") from None


def _compare(ctx: typer.Context, golden: Golden, words: list[str]) -> tuple[str | None, list[Divergence]]:
    if len(words) > 1:
        raise CapybaraError("a golden is compared with one run; `capybara exec -- COMMAND` makes one")
    with named_run(ctx, without_password(words[0])) as (store, row):
        return row.id, check_run(golden, store, row)


def _try_case(
    ctx: typer.Context, case: Case, command: list[str] | None, config: str | None
) -> tuple[str | None, list[Divergence]]:
    import asyncio

    from capybara_collector.cli.agent.replay import try_case

    if not command:
        raise CapybaraError("a case runs the agent: give its command after --")
    replay, found = asyncio.run(try_case(case, command, options(ctx), config))
    return replay.trace, found
