"""`capybara export`: saves a run as a regression case, a golden file or a web page."""

from pathlib import Path
from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import AllOption, JsonOption
from capybara_collector.cli.options.agent_command import CommandArgument, launch_of
from capybara_collector.cli.options.named_run import RunArgument, named_run
from capybara_collector.debugger.cases import TESTS_FOLDER, case_files, case_of, short_name
from capybara_collector.debugger.golden import golden_of, indented_json
from capybara_collector.debugger.recording import record
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.private_files import write_files
from capybara_collector.report.safe_text import safe
from capybara_collector.store.reader import Reader, RunRow
from capybara_collector.viewer.web import page


def export(
    ctx: typer.Context,
    run: RunArgument,
    command: CommandArgument = None,
    golden: Annotated[bool, typer.Option("--golden", help="Write a golden file for `capybara check`.")] = False,
    html: Annotated[bool, typer.Option("--html", help="Write a self-contained web page.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The output directory, or file for a page or golden. Default: capybara_tests, or . for a page.",
        ),
    ] = None,
    everything: AllOption = False,
    json: JsonOption = False,
) -> None:
    """Save a run as a pytest case, a golden file or a web page.

    By default it writes a pytest case, which runs your agent on the recorded tool results and fails if the run's
    findings come back.
    """
    if golden + html + bool(command) > 1:
        raise CapybaraError("choose one: --golden, --html, or a pytest case with its command")
    path = (output or (Path() if html else TESTS_FOLDER)).expanduser()
    with named_run(ctx, run, everything) as (store, row):
        if html:
            files = {_place(path, page.file_name(row.trace), ".html", ".htm"): page.run_page(store, row)}
        elif golden:
            files = {_place(path, f"golden_{short_name(row)}.json", ".json"): indented_json(golden_of(store, row))}
        else:
            files = _case(store, row, command, path)
    write_files(files)
    if json:
        render.print_json({"run": row.id, "files": list(map(str, files))})
    else:
        render.print_lines(map(str, files))


def _place(path: Path, name: str, *suffixes: str) -> Path:
    """Return `path` if it names a file with one of `suffixes`, or else the file `name` inside it."""
    if path.suffix.lower() in suffixes and not path.is_dir():
        return path
    if path.exists() and not path.is_dir():
        raise CapybaraError(f"{path} is neither a directory nor an {suffixes[0]} file")
    return path / name


def _case(store: Reader, row: RunRow, command: list[str] | None, folder: Path) -> dict[Path, bytes]:
    recording = record(store.load(row.key), row.trace)
    case = case_of(store, row, recording)
    launch = launch_of(recording, command, "Let the test run it?")
    if not launch.confirmed:
        render.remark("The test fails until it has a command: fill in its COMMAND, or export again with `-- COMMAND`.")
    if case.fail_on:
        render.remark(f"The test fails for as long as the agent shows {safe(', '.join(case.fail_on))}.")
    else:
        render.remark("This run has no finding that the agent could fix, so the test only guards against new ones.")
    return case_files(short_name(row), case, launch, folder)
