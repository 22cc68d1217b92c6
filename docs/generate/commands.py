"""The command reference, from the commands' docstrings and their options' help."""

from collections.abc import Iterator
from typing import Any

from capybara_collector.cli.main import all_commands
from docs.generate.markdown import NOTICE, ROOT, described, link, table

PAGE = ROOT / "docs/cli.md"
EXITS = (
    "Exit status 0 is success, 1 a failed gate or an erasure that is still pending, and 2 any error."
    " A command that Ctrl-C or a closed pipe cuts short exits with 128 plus the signal's number."
)


def reference() -> str:
    root = all_commands()
    sections = [part for name, command in root.commands.items() for part in _section(name, command)]
    index = [
        (link(f"`{name}`", PAGE, PAGE, f"capybara {name}"), _paragraphs(name, command)[0])
        for name, command in root.commands.items()
    ]
    opening = [NOTICE, "# Command reference", *_paragraphs("capybara", root), _parameters("capybara", root), EXITS]
    return "\n\n".join([*opening, table(["Command", "Does"], index), *sections]) + "\n"


def _section(name: str, command: Any) -> Iterator[str]:
    options = ["[OPTIONS]"] * any(each.param_type_name == "option" for each in command.params)
    arguments = [_spelling(each) for each in command.params if each.param_type_name == "argument"]
    yield f"## `capybara {name}`"
    yield f"```\n{' '.join(['capybara', name, *options, *arguments])}\n```"
    yield from _paragraphs(name, command)
    if command.params:
        yield _parameters(name, command)


def _paragraphs(name: str, command: Any) -> list[str]:
    return [" ".join(each.split()) for each in described(f"the command {name}", command.help).split("\n\n")]


def _parameters(name: str, command: Any) -> str:
    return table(["Takes", "Meaning"], [(f"`{_spelling(each)}`", _meaning(name, each)) for each in command.params])


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(
            parameter.metavar or (parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]")
        )
    choices = "|".join(getattr(parameter.type, "choices", ()))
    value = "" if parameter.is_flag else parameter.metavar or choices or parameter.name.upper()
    return f"{', '.join(sorted(parameter.opts + parameter.secondary_opts, key=len))} {value}".strip()


def _meaning(command: str, parameter: Any) -> str:
    text = described(f"{_spelling(parameter)} of {command}", parameter.help)
    if parameter.envvar:
        return f"{text} Default: `${parameter.envvar}`."
    return f"{text} Default: `{parameter.default}`." if parameter.default else text
