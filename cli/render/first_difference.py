"""Shows two texts around the first place where they differ."""

from collections.abc import Iterator

from rapidfuzz.distance import Prefix

from capybara_collector.cli.render import styled
from capybara_collector.report.safe_text import safe

_BEFORE = 60
_LENGTH = 300


def first_difference(old: str | None, new: str | None) -> Iterator[str]:
    if old is None and new is None:
        return
    start = max(Prefix.similarity(old or "", new or "") - _BEFORE, 0)
    for label, text, style in (("recorded:", old, "error"), ("now:     ", new, "added")):
        shown = "(nothing)" if text is None else ("…" if start else "") + safe(text[start:], _LENGTH)
        yield styled(f"  {label} {shown}", style)
