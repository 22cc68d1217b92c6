"""Aligns two runs call by call, and reports their differences."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from capybara_collector.analysis.calls.counting import Totals
from capybara_collector.debugger.alignment import matching_blocks
from capybara_collector.debugger.call_records import CallRecord, call_records, text_of
from capybara_collector.pipeline.jsontext import structure
from capybara_collector.pipeline.model import Body, Message
from capybara_collector.store.queries.stored_run import StoredRun

Status = Literal["same", "changed", "removed", "added"]

_sorted_json = msgspec.json.Encoder(order="sorted").encode
# What is compared of each kind of call: a field's name, its side, and the roles of its messages.
_FIELDS = {
    "llm": (("prompt", "inputs", ("system", "user")), ("reply", "outputs", ("assistant",))),
    "tool": (("arguments", "inputs", ("call",)), ("result", "outputs", ("result",))),
    "retrieval": (("query", "inputs", ("input",)),),
}


class Change(Struct):
    """One field that differs between two paired calls."""

    field: str  # model, status, prompt, reply, arguments, result or query
    before: str | None  # None where the text was dropped
    after: str | None


class Chunk(Struct):
    """A retrieved chunk, with its rank in each run."""

    id: str
    text: str | None
    before: int | None  # its rank, from 1; None where it was not retrieved
    after: int | None


class Chunks(Struct):
    """The chunks that a retrieval gained, lost or reordered."""

    gained: list[Chunk]
    lost: list[Chunk]
    reordered: list[Chunk]


class Row(Struct):
    """One row of a diff: a pair of calls, or a call that only one run made."""

    status: Status
    a: CallRecord | None
    b: CallRecord | None
    changes: list[Change] = []
    chunks: Chunks | None = None

    @property
    def call(self) -> CallRecord:
        call = self.b or self.a
        assert call
        return call


class Diff(Struct):
    """The result of comparing two runs."""

    rows: list[Row]
    first_divergence: int | None  # an index into `rows`. Tokens, cost and time alone are no divergence
    a: Totals
    b: Totals


class _Keyed(NamedTuple):
    call: CallRecord
    place: Hashable  # what it is and who made it
    request: Hashable  # the same, with what it asked


def diff_runs(a: StoredRun, b: StoredRun) -> Diff:
    """Compare two runs. Calls with the same request are paired first, then the remaining calls of the same name."""
    left, right = _in_structural_order(a), _in_structural_order(b)
    rows = []
    for equal, lefts, rights in _blocks(left, right, "request"):
        for paired, olds, news in [(True, lefts, rights)] if equal else _blocks(lefts, rights, "place"):
            if paired:
                rows += [_compared(old.call, new.call) for old, new in zip(olds, news, strict=True)]
            else:
                rows += [Row("removed", old.call, None) for old in olds]
                rows += [Row("added", None, new.call) for new in news]
    first = next((index for index, row in enumerate(rows) if row.status != "same"), None)
    return Diff(rows, first, a.run.totals, b.run.totals)


def _in_structural_order(stored: StoredRun) -> list[_Keyed]:
    """Order calls by the span tree rather than by time, so that parallel calls have a stable order."""
    position = {step.span: index for index, step in enumerate(stored.run.tree.top_down)}

    def place(call: CallRecord) -> tuple[int, int]:
        if call.stand_in and call.asked_by:
            return position[call.asked_by], 1
        return position[call.step.span], -call.is_history

    calls = sorted(call_records(stored), key=place)
    ordered: list[_Keyed] = []
    for asker, group in groupby(map(_keyed, calls), lambda each: each.call.asked_by):
        ordered += sorted(group, key=lambda each: repr(each.request) if asker else "")
    return ordered


def _keyed(call: CallRecord) -> _Keyed:
    if call.kind == "llm":
        place: Hashable = (call.kind, call.agent)
        asked = [message for message in call.outputs if message.role == "call"] or call.outputs
        return _Keyed(call, place, (place, *sorted((message.name, _identity(message)) for message in asked)))
    place = (call.kind, call.agent, call.name)
    return _Keyed(call, place, (place, tuple(map(_identity, call.inputs))))


def _identity(message: Message) -> bytes:
    """Return a comparison key for a message, which ignores JSON formatting and key order."""
    parsed = structure(message.body.text or "")
    return _text_key(message.body) if parsed is None else _sorted_json(parsed)


def _text_key(body: Body) -> bytes:
    """Hash the stored text. A masked body's own key depends on the secret, which a replay sees only as a mask."""
    return body.key if body.text is None else Body.key_of(body.role, body.text)


def _blocks(
    left: Sequence[_Keyed], right: Sequence[_Keyed], key: str
) -> Iterator[tuple[bool, Sequence[_Keyed], Sequence[_Keyed]]]:
    """Align two lists by the field `key`, and yield alternating unequal and equal stretches."""
    a, b = ([getattr(each, key) for each in side] for side in (left, right))
    i = j = 0
    for start_a, start_b, size in matching_blocks(a, b):
        yield False, left[i:start_a], right[j:start_b]
        i, j = start_a + size, start_b + size
        yield True, left[start_a:i], right[start_b:j]


def _compared(a: CallRecord, b: CallRecord) -> Row:
    changes = []
    if a.name != b.name:
        changes.append(Change("model", a.name, b.name))
    if (before := _status(a)) != (after := _status(b)):
        changes.append(Change("status", before, after))
    for field, side, roles in _FIELDS[a.kind]:
        old, new = ([m for m in getattr(call, side) if m.role in roles] for call in (a, b))
        same = [m.body.key for m in old] == [m.body.key for m in new]
        if not same and list(map(_identity, old)) != list(map(_identity, new)):
            changes.append(Change(field, _shown(old), _shown(new)))
    chunks = _chunks(a.outputs, b.outputs) if a.kind == "retrieval" else None
    return Row("changed" if changes or chunks else "same", a, b, changes, chunks)


def _status(call: CallRecord) -> str:
    return "failed" if call.failed else "cut off" if call.kind == "llm" and call.step.finish == "length" else "ok"


def _shown(messages: list[Message]) -> str | None:
    return None if any(message.body.text is None for message in messages) else text_of(messages)


def _chunks(before: Sequence[Message], after: Sequence[Message]) -> Chunks | None:
    def ranked(documents: Sequence[Message]) -> dict[Hashable, tuple[int, Message]]:
        # By text, because some stores give new ids each time; by id where there is no text.
        ranks: dict[Hashable, tuple[int, Message]] = {}
        for rank, each in enumerate(documents, 1):
            ranks.setdefault((_text_key(each.body), each.call_id if each.body.text == "" else ""), (rank, each))
        return ranks

    def chunk(key: Hashable) -> Chunk:
        message = (new.get(key) or old[key])[1]
        before, after = (side[key][0] if key in side else None for side in (old, new))
        return Chunk(message.call_id, message.body.text, before, after)

    old, new = ranked(before), ranked(after)
    kept_before, kept_after = [key for key in old if key in new], [key for key in new if key in old]
    moved = [now for was, now in zip(kept_before, kept_after, strict=True) if was != now]
    gained, lost = [key for key in new if key not in old], [key for key in old if key not in new]
    return Chunks(*(list(map(chunk, keys)) for keys in (gained, lost, moved))) if gained or lost or moved else None
