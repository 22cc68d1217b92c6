"""Lets options be written as Go programs take them: with one dash or two, before or after the command."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import repeat
from typing import Any

from capybara_collector.cli.passwords import without_password

# No error quotes these, and they must arrive whole: addresses, prose, and the user's own program.
_WHOLE_OPTIONS = ("--db", "--url", "--reason")
_WHOLE_ARGUMENTS = ("text", "command", "run_or_command")


def find_command(words: list[str], shared: Sequence[Any], commands: Container[str]) -> tuple[str | None, list[str]]:
    """The word that stands where the command should, if any, and the other words."""
    takes_value = _takes_value(shared)
    previous = ""
    for position, word in enumerate(words):
        if word == "--":
            break
        if takes_value.get(previous):
            previous = ""
            continue
        # An option of the command itself is not known yet, and may take this word as its value.
        may_be_value = previous.startswith("-") and "=" not in previous and previous not in takes_value
        if word in commands or not (word.startswith("-") or may_be_value):
            return word, words[:position] + words[position + 1 :]
        previous = _spelling(word, takes_value)
    return None, words


def arrange(command: str | None, words: list[str], shared: Sequence[Any], own: Sequence[Any]) -> list[str]:
    """The words as Typer wants them: shared options, the command, the rest. What follows `--` keeps its place.

    Any password is taken out of those that an error may quote.
    """
    shared_options, own_options = _takes_value(shared), _takes_value(own)
    takes_value = {"--help": False} | shared_options | own_options
    before: list[str] = []
    after = [without_password(command)] if command is not None else []
    remaining, cleaners = iter(words), _cleaners(own)
    for word in remaining:
        if word == "--":
            after += [word, *(next(cleaners)(each) for each in remaining)]
            break
        word = _spelling(word, takes_value)
        name = word.partition("=")[0]
        side = before if name in shared_options and name not in own_options else after
        if not word.startswith("-"):
            clean = next(cleaners)
        else:
            clean = str if name in _WHOLE_OPTIONS and name in takes_value else without_password
        side.append(clean(word))
        if takes_value.get(word):
            if (value := next(remaining, None)) is None:
                return side  # Last, so that Typer reports the missing value and takes no other word for it.
            side.append(clean(value))
    return before + after


def _cleaners(parameters: Sequence[Any]) -> Iterator[Callable[[str], str]]:
    """One for each word that is no option, in order."""
    for each in parameters:
        if each.name in _WHOLE_ARGUMENTS:
            yield from repeat(str)
        elif each.param_type_name == "argument":
            yield without_password
    yield from repeat(without_password)


def _takes_value(parameters: Sequence[Any]) -> dict[str, bool]:
    options = [each for each in parameters if each.param_type_name == "option"]
    return {name: not (each.is_flag or each.count) for each in options for name in (*each.opts, *each.secondary_opts)}


def _spelling(word: str, known: Container[str]) -> str:
    name, equals, value = word.partition("=")
    if f"-{name}" in known:
        return f"-{word}"
    if equals and len(name) == 2 and name in known:  # -c=FILE
        return name + value
    return word
