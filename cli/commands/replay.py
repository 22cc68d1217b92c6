"""`capybara replay`: runs an agent again against a recorded run."""

import asyncio
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from capybara_collector.cli import render
from capybara_collector.cli.agent.replay import replay_run
from capybara_collector.cli.options import ConfigOption, JsonOption, options
from capybara_collector.cli.options.agent_command import CommandArgument, launch_of
from capybara_collector.cli.options.named_run import named_run
from capybara_collector.cli.options.recorded_runs import recorded_runs
from capybara_collector.cli.render import styled
from capybara_collector.cli.render.diff_report import print_diff
from capybara_collector.cli.render.first_difference import first_difference
from capybara_collector.debugger.diff import diff_runs
from capybara_collector.debugger.recording import Recording
from capybara_collector.debugger.replay.player import Edit, Mode
from capybara_collector.debugger.replay.report import Replay, cautions
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.userfiles import read_text
from capybara_collector.report.json_documents import diff_document
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural
from capybara_collector.store.reader import read_store


def replay(
    ctx: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, an id prefix, `latest`, or a session's id.")],
    command: CommandArgument = None,
    span: Annotated[
        str | None, typer.Option(metavar="ID", help="The tool call to edit: its span id, call id or tool's name.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="A file with that call's new result.")] = None,
    live_model: Annotated[bool, typer.Option("--live-model", help="Call the real model on every turn.")] = False,
    run_tools: Annotated[
        bool,
        typer.Option("--run-tools", help="Really run tools that no SDK serves and, once live, calls not recorded."),
    ] = False,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Rerun your agent on a run's recorded model replies and tool results."""
    if (span is None) != (output is None):
        raise CapybaraError("--span and --output go together: the call to edit, and the file with its new result")
    with recorded_runs(ctx, run) as (_, _, recording):
        edit = Edit(recording.tool_use(span or ""), read_text(output).rstrip("\n")) if output else None
    mode = Mode(edit, live_model, run_tools)

    for caution in cautions(recording, mode, os.environ):
        render.remark(safe(caution))
    launch = launch_of(recording, command, "Run it?")
    if not launch.confirmed:
        why = "a command from a trace runs only if you confirm it at a terminal"
        why = why if launch.command else "the run names no command"
        raise CapybaraError(f"{why}; give the agent's command after --")
    stdout = sys.stderr.fileno() if json else None
    result = asyncio.run(
        replay_run(recording, mode, launch.command, options(ctx), config, cwd=launch.cwd, stdout=stdout)
    )
    _report(ctx, recording, result, json)
    raise typer.Exit(0 if not result.stop else 2 if result.stop.is_error else 1)


def _report(ctx: typer.Context, recording: Recording, result: Replay, json: bool) -> None:
    document: dict[str, Any] = asdict(result)
    document |= {"store": str(result.store), "final_answer": None, "findings": [], "diff": None}
    originals = [run.trace for run in recording.runs if not run.context]
    pairs = [(recording.trace, result.trace)] if result.trace else []
    if len(originals) == len(result.traces) > 1:
        pairs = list(zip(originals, result.traces, strict=True))
    for original, trace in pairs:
        with named_run(ctx, original, True) as (old_store, old), read_store(result.store) as store:
            row = store.resolve(trace)
            new = store.load(row.key)
            difference = diff_runs(old_store.load(old.key), new)
            findings = list(dict.fromkeys([*document["findings"], *row.findings]))
            document |= {"final_answer": new.answer(), "findings": findings}
            document["diff"] = diff_document(difference, old.id, row.id)
        if not (json or result.stop):
            render.print_lines([""])
            print_diff(difference)
            render.print_lines([f"Findings: {_listed(old.findings)} → {_listed(row.findings)}"])
    if json:
        render.print_json(document)
        return
    render.print_lines(["", *_summary(result)])
    render.print_lines(f"Stored as {trace[:8]}, a replay of {original[:8]}." for original, trace in pairs)
    if result.stop:
        render.print_lines([styled(f"Stopped: {safe(result.stop.reason)}.", "error")])
        render.print_lines(first_difference(result.stop.recorded, result.stop.given))


def _summary(result: Replay) -> Iterator[str]:
    served = f"{plural(result.recorded_turns, 'model call')} and {plural(len(result.served_tools), 'tool call')}"
    yield f"{served} came from the recording; {plural(result.live_turns, 'model call')} went live."
    if result.real_tools:
        yield styled(f"Left to run for real: {_listed(result.real_tools)}.", "warning")
    if result.swapped_tools:
        yield f"The new trace, and so its findings, has what {_listed(result.swapped_tools)} really returned."
        yield "The model was given the recorded or edited result in its place."


def _listed(names: list[str]) -> str:
    return safe(", ".join(names)) or "none"
