"""The little Markdown that the references need."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = "uv run python -m docs.generate"
NOTICE = f"<!-- Written by `{COMMAND}`. Change the code, not this file. -->"


class UndescribedError(Exception):
    """A command, option, component or key says nothing of itself."""


def described(what: str, text: str | None) -> str:
    if not text:
        raise UndescribedError(f"{what} has no description")
    return text


def marked(kind: str) -> re.Pattern[str]:
    """Finds the generated parts of a page. Its groups are the opening line, what that names, and the closing line."""
    return re.compile(rf"^(<!-- {kind} of (\S+) -->\n).*?^(<!-- end of {kind} -->)", re.MULTILINE | re.DOTALL)


def filled(text: str, parts: re.Pattern[str], content: Callable[[str], str]) -> str:
    return parts.sub(lambda part: f"{part[1]}{content(part[2])}\n{part[3]}", text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def link(text: str, source: Path, target: Path, heading: str = "") -> str:
    path = "" if source == target else os.path.relpath(target, source.parent)
    return f"[{text}]({path}{'#' * bool(heading)}{anchor(heading)})"


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
