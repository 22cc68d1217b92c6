"""Renders messages and JSON values as detail pane entries."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from capybara_collector.pipeline import jsontext
from capybara_collector.pipeline.model import Message
from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.schema.words import unescaped
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry
from capybara_collector.viewer.tui.styled_text import Part

_FIRST_MEMBERS = 50
_MORE_MEMBERS = 2000
_OPEN_MEMBERS = 12  # a nested value with more starts folded
_OPEN_DEPTH = 2
_STRING_LINES = 12
_ROLE_STYLES = {"user": "accent", "assistant": "llm", "call": "tool", "result": "tool", "document": "retrieval"}
_FOLDED_ROLES = ("system", "tools", "thinking", "media")


def conversation(messages: Sequence[Message], tools: Mapping[str, str], folded: bool = False) -> Iterator[Entry]:
    """Yield an entry per message, skipping the blank text that models send before tool calls.

    `tools` maps call ids to tool names.
    """
    for message in messages:
        if not (len(messages) > 1 and message.role == "assistant" and (message.body.text or "").isspace()):
            entry = _message(message, message.name or tools.get(message.call_id, ""), folded)
            yield from (entry,) if folded else (entry, BLANK)


def _message(message: Message, name: str, folded: bool) -> Entry:
    role, text = message.role, message.body.text
    head: list[Part] = [(role, "bold error" if message.failed else f"bold {_ROLE_STYLES.get(role, 'dim')}")]
    name = name or (message.call_id if role == "document" else "")
    head += [(f" {safe(name, 80)}", "")] * bool(name) + [(" failed", "error")] * message.failed
    if message.score is not None:
        head.append((f" score {message.score:.3g}", "dim"))
    if text is None:
        return Entry([*head, (f"  {labels.NOT_KEPT}", "dim")])
    shown = not folded and role not in _FOLDED_ROLES
    return Entry(head, value=text, holds=lambda: body(text), open=shown, hint=safe(text, 200))


def body(text: str) -> list[Entry]:
    if parsed := jsontext.structure(text):
        return list(members(parsed))
    return [Entry(text=text) if text.strip() else Entry(text="(empty)", style="dim")]


def members(value: dict[str, Any] | list[Any], depth: int = 0, start: int = 0) -> Iterator[Entry]:
    end = start + (_MORE_MEMBERS if start else _FIRST_MEMBERS)
    pairs: Iterable[tuple[Any, Any]] = value.items() if isinstance(value, dict) else enumerate(value)
    for key, each in islice(pairs, start, end):
        yield member(key, each, depth + (len(value) > _OPEN_MEMBERS))
    if len(value) > end:
        more = [(f"{len(value) - end:,} more", "accent")]
        yield Entry(more, value=value, holds=lambda: members(value, depth, end), indents=False)


def member(key: str | int, value: Any, depth: int = 0) -> Entry:
    name = (safe(key, 200), "llm") if isinstance(key, str) else (str(key), "dim")
    inner = jsontext.structure(value) if isinstance(value, str) else value
    if inner and isinstance(inner, dict | list):
        keys = ", ".join(islice(inner, 12)) if isinstance(inner, dict) else ""
        hint = f"{{{safe(keys, 200)}}}" if keys else f"[{units.plural(len(inner), 'item')}]"
        shown = depth < _OPEN_DEPTH and len(inner) <= _OPEN_MEMBERS
        return Entry([name], value=value, holds=lambda: members(inner, depth + 1), open=shown, hint=hint)
    if isinstance(value, str) and value.strip():
        return Entry([name, (": ", "dim")], value, most=_STRING_LINES)
    return Entry([name, (": ", "dim")], repr(value) if isinstance(value, float) else jsontext.dumps(value), "retrieval")


def unfold_to(entries: list[Entry], pattern: re.Pattern[str]) -> None:
    """Expand the entries that lead to the first few matches of `pattern`."""
    stack, left = entries[::-1], _FIRST_MEMBERS
    while stack and left:
        entry = stack.pop()
        if pattern.search(unescaped(copied(entry))):
            entry.open, left = True, left - 1
            stack += reversed(entry.children)


def copied(entry: Entry) -> str:
    """Return the text to put on the clipboard for an entry."""
    if entry.value is None:
        return entry.text or "".join(text for text, _ in entry.head).strip()
    return entry.value if isinstance(entry.value, str) else jsontext.dumps(entry.value)
