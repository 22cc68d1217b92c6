"""Recorded text, made safe to show: nothing in it can drive a terminal or reorder what is around it."""

import re

from rich.cells import cell_len, chop_cells, set_cell_size

from ..pipeline.logs import printable


def safe(text: str, length: int = 800) -> str:
    """The start of the text on one line, with whatever is not printable spelled out."""
    return spelled_out(" ".join(text[:length].split()) + ("…" if len(text) > length else ""))


def spelled_out(line: str) -> str:
    return line if line.isprintable() else printable(line)


def width_of(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def cut(line: str, width: int) -> str:
    return line if width_of(line) <= width else set_cell_size(line, max(width - 1, 0)).rstrip() + "…"


def wrapped(text: str, width: int) -> list[str]:
    """A text's lines, safe, and broken between words where they can be."""
    lines = []
    for paragraph in text.strip().expandtabs(4).splitlines():
        line = ""
        for word in re.findall(" *[^ ]+", spelled_out(paragraph)):
            if line and width_of(line + word) > width:
                lines.append(line)
                line, word = "", word.lstrip()
            *full, line = chop_cells(line + word, width)
            lines += full
        lines.append(line)
    return lines
