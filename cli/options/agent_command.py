"""Chooses the command that starts the agent. A command read from a trace is untrusted until the user confirms it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import checked
from capybara_collector.debugger.case_files import Launch
from capybara_collector.debugger.recording import Recording
from capybara_collector.debugger.replay.consent import WARNING, to_confirm
from capybara_collector.pipeline.durations import parse_duration
from capybara_collector.pipeline.errors import CapybaraError

CommandArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="The agent's command. Default: the recorded one, once confirmed."),
]


def _parse_timeout(text: str) -> float:
    seconds = float(text) if text.replace(".", "", 1).isdecimal() else parse_duration(text)
    if seconds <= 0:
        raise ValueError("a timeout must be above 0")
    return seconds


TimeoutOption = Annotated[
    float | None,
    typer.Option(
        parser=checked(_parse_timeout),
        metavar="TIME",
        help="End the command and its children after this long, such as 30s. For a case, the default is 2min.",
    ),
]
RunToolsOption = Annotated[
    bool, typer.Option("--run-tools", help="Let a case really run the tools that cannot be served from its recording.")
]

_LONGEST = 1000  # A longer one could scroll its own beginning off the screen.


def launch_of(recording: Recording, given: list[str] | None, question: str) -> Launch:
    """Return the command that the user gave, or else ask them to confirm the one recorded in the trace."""
    if given or not recording.command:
        return Launch(given or [], Path(), confirmed=bool(given))
    line, folder = to_confirm(recording)
    if len(line + folder) > _LONGEST:
        raise CapybaraError("the command in this trace is too long to confirm: give the agent's command after --")
    render.remark(f"The trace says that this command made it:\n  {line}\nin {folder or 'this folder'}")
    return Launch(recording.command, Path(recording.cwd), confirmed=_agrees(question))


def _agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print(f"{WARNING} {question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
