"""The `capybara` command: the table of commands, the options that they share, and how errors end it."""

import ast
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from capybara_collector.cli.arguments import arrange, find_command
from capybara_collector.cli.options import Options
from capybara_collector.pipeline import runtime
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.private_files import tighten_umask
from capybara_collector.store.location import parse_location

# name: "module:function". Only the command that is run is imported.
COMMANDS = {
    "demo": "demo:demo",
    "init": "init:init",
    "run": "run:run",
    "view": "view:view",
    "import": "import_:import_",
    "watch": "watch:watch",
    "runs": "runs:runs",
    "show": "show:show",
    "explain": "explain:explain",
    "blame": "blame:blame",
    "diff": "diff:diff",
    "search": "search:search",
    "findings": "findings:findings",
    "exec": "exec_:exec_",
    "serve": "serve:serve",
    "replay": "replay:replay",
    "export": "export:export",
    "check": "check:check",
    "mute": "mute:mute",
    "cost": "cost:cost",
    "coverage": "coverage:coverage",
    "analyse": "analyse:analyse",
    "faithfulness": "judges:faithfulness",
    "toolcheck": "judges:toolcheck",
    "relevance": "judges:relevance",
    "eval": "eval:eval_",
    "prune": "prune:prune",
    "backup": "backup:backup",
    "resend": "resend:resend",
    "validate": "validate:validate",
    "print-config": "print_config:print_config",
    "components": "components:components",
    "schema": "schema:schema",
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("capybara", version("capybara-collector"))
        raise typer.Exit


def root(
    ctx: typer.Context,
    db: Annotated[
        str | None,
        typer.Option(metavar="STORE", help="A file, or a postgresql:// URL. Default: $CAPYBARA_DB, else capybara.db."),
    ] = None,
    no_content: Annotated[
        bool, typer.Option("--no-content", help="Drop prompts, answers and tool data in every pipeline.")
    ] = False,
    otlp: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where to listen for OTLP over HTTP.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """A collector and debugger for AI-agent traces.

    With no command, it runs the default pipeline and the terminal interface.
    Options work with one dash or two, before or after the command.
    """
    ctx.obj = Options(None if db is None else parse_location(db, "-db"), no_content, otlp)
    if ctx.invoked_subcommand is None:
        from capybara_collector.cli.interface import collect_and_browse

        collect_and_browse(ctx)


def main() -> None:
    tighten_umask()
    runtime.tune()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            gc.freeze()  # or leaving would search every module and cache for cycles
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        _leave_closed_pipe()
    except SystemExit as ending:
        # Typer exits 1 on a closed pipe, which here would mean a failed gate.
        if isinstance(ending.__context__, BrokenPipeError):
            _leave_closed_pipe()
        raise
    except (CapybaraError, OSError) as error:
        _fail(str(error))
    except Exception as error:
        if isinstance(error, UnicodeEncodeError) and error.encoding == sys.getfilesystemencoding() != "utf-8":
            _fail(f"{error.object!r} cannot be written in this locale, which is {error.encoding}: set PYTHONUTF8=1")
        _fail("".join(traceback.format_exception(error)).rstrip())


def _fail(message: str) -> NoReturn:
    """Every line starts with our name: the message may quote a trace, and CI systems obey lines such as `::error::`."""
    from capybara_collector.pipeline.telemetry.logs import printable

    with suppress(OSError):
        for line in message.split("\n"):
            print("capybara:", printable(line), file=sys.stderr)
    sys.exit(2)


def _dispatch(words: list[str]) -> None:
    shared = typer.main.get_group(_app({}))
    name, words = find_command(words, shared.params, COMMANDS)
    if name == "help":
        name, words = find_command([*words, "--help"], shared.params, COMMANDS)
    if name in COMMANDS:
        group = typer.main.get_group(_app({name: _load(name)}))
        own = group.commands[name].params
    else:
        group, own = typer.main.get_group(_app({each: _stand_in(each) for each in COMMANDS})), []
    group.main(arrange(name, words, shared.params, own), prog_name="capybara")


def all_commands() -> Any:
    """The whole command line as Typer has it, with every command imported."""
    return typer.main.get_group(_app({name: _load(name) for name in COMMANDS}))


def _app(commands: dict[str, Callable[..., Any]]) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
    app.callback(invoke_without_command=True, context_settings=settings)(root)
    for name, function in commands.items():
        summary = (function.__doc__ or "").partition("\n")[0]  # Typer's own is cut off at the end of the line.
        epilog = "`capybara --help` lists the options that all commands share."
        app.command(name, short_help=summary, epilog=epilog)(function)
    return app


def _load(name: str) -> Callable[..., Any]:
    module, _, function = COMMANDS[name].partition(":")
    command: Callable[..., Any] = getattr(import_module(f".commands.{module}", __package__), function)
    return command


def _stand_in(name: str) -> Callable[[], None]:
    """Lists a command in the help, by a docstring that is read from its source without running it."""

    def listed() -> None: ...

    module, _, function = COMMANDS[name].partition(":")
    for node in ast.parse((Path(__file__).with_name("commands") / f"{module}.py").read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.name == function:
            listed.__doc__ = ast.get_docstring(node)
    return listed


def _leave_closed_pipe() -> NoReturn:
    os._exit(128 + signal.SIGPIPE)  # A normal exit would flush again, and complain.
