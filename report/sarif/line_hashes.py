"""Computes `primaryLocationLineHash`, GitHub's fingerprint of a source line. Its upload action warns of any other."""

import re

_WINDOW = 100  # UTF-16 code units
_BASE = 37
_END_OF_FILE = "\uffff"


def line_hash(source: bytes, line: int) -> str | None:
    """Hash the text from a line's start on, less spaces and tabs, and number the repeats. None past the last line."""
    text = re.sub(r"[ \t]", "", re.sub(r"\r\n?", "\n", source.decode(errors="replace"))) + _END_OF_FILE
    starts = [0, *(found.end() for found in re.finditer("\n", text))][:line]
    if len(starts) < line:
        return None
    windows = [text[start : start + _WINDOW].encode("utf-16-be")[: 2 * _WINDOW] for start in starts]
    padded = windows[-1].ljust(2 * _WINDOW, b"\0")
    value = 0
    for at in range(0, len(padded), 2):
        value = (value * _BASE + int.from_bytes(padded[at : at + 2])) % 2**64
    return f"{value:x}:{windows.count(windows[-1])}"
