"""`capybara check`: compares a run with a golden file, or runs one regression case or a folder of them."""

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, options
from capybara_collector.cli.options.agent_command import RunToolsOption, TimeoutOption
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.options.named_run import named_run
from capybara_collector.cli.passwords import without_password
from capybara_collector.cli.render.case_table import how_to_compare, print_cases, print_divergences
from capybara_collector.cli.render.gate_report import STDOUT, save_report
from capybara_collector.debugger.case_checks import CaseResult
from capybara_collector.debugger.case_files import cases_in, is_case, parse_case
from capybara_collector.debugger.golden import Divergence, Golden, check_run
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.userfiles import read_json
from capybara_collector.report import case_reports
from capybara_collector.store.queries.run_ids import LATEST

_TIME_LIMIT_SECONDS = 120.0


@with_csv
def check(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE|FOLDER", help="A golden file, a case, or a folder of cases.")],
    run_or_command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN | -- COMMAND...]", help="The run (default: latest), or the agent's command."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, max=64, metavar="N", help="Cases at once. Default: one a core.")
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="Run each case N times; all must pass.")] = 1,
    timeout: TimeoutOption = None,
    version: Annotated[
        str | None,
        typer.Option("--version", metavar="NAME", help="Store the results under this version."),
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Use the recorded replies even if a key is set.")] = False,
    run_tools: RunToolsOption = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML; - is stdout.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a summary table; - is stdout.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Check a run against a golden file, or run regression cases.

    Both kinds of file come from `capybara export`. For a golden, name the run to compare. For cases, give the command
    that starts your agent after `--`; it gets each question on stdin and in CAPYBARA_QUESTION. Exits 1 if a check
    fails, and otherwise 2 if one could not be judged.
    """
    if json + (junit == STDOUT) + (markdown == STDOUT) > 1:
        raise CapybaraError("--json, `--junit -` and `--markdown -` cannot share stdout")
    if any(str(each).startswith("--") for each in (junit, markdown, version)):
        raise CapybaraError("--junit and --markdown need a file, or - for stdout, and --version needs a name")
    is_folder = (file := file.expanduser()).is_dir()
    is_set = is_folder or repeat > 1 or bool(junit or markdown)
    if is_folder:
        cases = {str(path.relative_to(file).with_suffix("")): case for path, case in cases_in(file).items()}
    elif is_case(file, content := read_json(file)) or not content:
        cases = {file.stem: parse_case(file, content)}
    elif is_set or version:
        raise CapybaraError("--repeat, --version, --junit and --markdown are for cases, and this is a golden")
    else:
        return _conclude(*_compare(ctx, file, content, run_or_command or [LATEST]), json)
    if not run_or_command:
        raise CapybaraError("a case runs the agent: give its command after --")

    from capybara_collector.cli.agent.case_runner import CaseSettings
    from capybara_collector.cli.agent.case_set import check_cases

    limit, is_kept = timeout or _TIME_LIMIT_SECONDS, bool(is_folder or version or options(ctx).db)
    settings = CaseSettings(
        run_or_command, offline, run_tools, limit, jobs or os.cpu_count() or 1, version, shows_output=not is_set
    )
    results = check_cases(cases, repeat, settings, options(ctx), config, is_kept)
    if is_set:
        return _conclude_set(results, junit, markdown, json, is_kept)
    if (attempt := results[0].worst).error:
        raise CapybaraError(f"{file}: {attempt.error}")
    return _conclude(attempt.trace, attempt.divergences, json)


def _compare(ctx: typer.Context, file: Path, content: Any, words: list[str]) -> tuple[str, list[Divergence]]:
    try:
        golden = msgspec.convert(content, Golden)
    except msgspec.ValidationError as error:
        raise CapybaraError(f"{file} is not a golden from `capybara export`: {error}") from None
    if len(words) > 1:
        raise CapybaraError("a golden is compared with one run; `capybara exec -- COMMAND` makes one")
    with named_run(ctx, without_password(words[0])) as (store, row):
        return row.id, check_run(golden, store, row)


def _conclude(run: str | None, found: list[Divergence], json: bool) -> None:
    if json:
        render.print_json({"run": run, "passed": not found, "divergences": found}, rows=found)
    else:
        print_divergences(found)
    raise typer.Exit(1 if found else 0)


def _conclude_set(
    results: list[CaseResult], junit: Path | None, markdown: Path | None, json: bool, is_kept: bool
) -> None:
    statuses = {each.worst.status for each in results}
    version = max((attempt.version for each in results for attempt in each.attempts), key=bool) if is_kept else ""
    if json:
        rows = [*map(case_reports.case_document, results)]
        render.print_json({"passed": statuses == {"passed"}, "version": version or None, "cases": rows}, rows=rows)
    elif STDOUT not in (junit, markdown):
        print_cases(results)
    if junit:
        save_report(junit, case_reports.junit(results))
    if markdown:
        save_report(markdown, case_reports.markdown(results))
    if version:
        render.remark(how_to_compare(version))
    raise typer.Exit(1 if "failed" in statuses else 2 if "error" in statuses else 0)
