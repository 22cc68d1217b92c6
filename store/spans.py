"""Turns views into rows of `spans`, with their messages and long values set apart as bodies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from ..pipeline.model import Message
from . import codec
from .bodies import value_key
from .clauses import row_of
from .codec import Detail, Reference, pack, text, to_json, to_msgpack
from .database import Database, Row, greatest

if TYPE_CHECKING:
    from ..pipeline.view import View

_Lookup = Callable[[Message], int | Reference]

LONG_VALUE = 256  # bytes of JSON; a longer attribute is stored once, however many spans repeat it
_SHORT_ATTRIBUTES = 640  # a span's attributes are not looked through if together they are shorter
_PACK_FROM = 1024

_KEY = ("run", "span", "event")
_RANKED = ("end_ns", "tokens", "digest")
_REPLACED = (
    *_RANKED,
    *("start_ns", "parent", "own_id", "name", "kind", "failed", "service", "scope"),
    *("resource", "outline", "attributes", "detail", "key_mark"),
)
_NEW, _OLD = (row_of("excluded", _RANKED), row_of("spans", _RANKED))
# Signals agree only under one key. A worker that takes a run over sends it all again, and so makes it its own.
_REPLACE = f"""
    DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in _REPLACED)}
    WHERE {_NEW} > {_OLD} OR {_NEW} = {_OLD} AND excluded.key_mark NOT IN (0, spans.key_mark)
"""


class SpanRows:
    """Gathers the spans of one transaction. Rows refer to bodies by id, so they are finished in `write`."""

    def __init__(self) -> None:
        self._messages: dict[int, list[Message]] = defaultdict(list)  # by run
        self._values: dict[int, dict[bytes, bytes]] = defaultdict(dict)
        self._resources: dict[tuple[int, int], bytes] = {}
        self._spans: list[tuple[int, View, bytes, bytes, dict[str, bytes], bytes, bytes]] = []

    def add(self, run: int, view: View) -> None:
        messages = self._messages[run]
        messages += view.inputs
        messages += view.outputs
        if (resource := self._resources.get(shared := (run, id(view.resource)))) is None:
            resource = self._resources[shared] = self._set_apart(run, to_json(view.resource))
        attributes, long = to_json(view.attributes), {}
        if len(attributes) > _SHORT_ATTRIBUTES:
            for name, value in view.attributes.items():
                if len(json := to_json(value)) > LONG_VALUE:
                    long[name] = self._set_apart(run, json)
            if long:
                attributes = to_json({name: v for name, v in view.attributes.items() if name not in long})
        events = self._set_apart(run, to_json(view.events)) if view.events else b""
        links = self._set_apart(run, to_json(view.links)) if view.links else b""
        self._spans.append((run, view, resource, attributes, long, events, links))

    def write(self, db: Database, key_mark: int) -> None:
        messages = {run: dict.fromkeys(each) for run, each in self._messages.items()}
        bodies = {message.body.key: message.body for message in chain.from_iterable(messages.values())}
        values = {key: json for each in self._values.values() for key, json in each.items()}
        ids = db.bodies.store(bodies, values)
        uses = [(ids[message.body.key], run) for run, each in messages.items() for message in each]
        uses += [(ids[key], run) for run, each in self._values.items() for key in each]
        db.upsert("body_runs", ("body", "run"), uses, "body, run", "DO NOTHING")
        ids[b""] = 0
        whole, brief = _references(chain.from_iterable(messages.values()), ids)
        rows: list[Row] = []
        for run, view, resource, attributes, long, events, links in self._spans:
            step = view.step
            end, tokens, digest = step.precedence
            earlier = len(view.inputs) - len(step.inputs)
            detail = Detail(
                [*map(whole, view.inputs[:earlier]), *map(brief, view.inputs[earlier:])],
                [*map(brief, view.outputs)],
                view.status_message,
                view.dropped_attributes,
                {name: ids[key] for name, key in long.items()} if long else {},
                ids[events],
                ids[links],
            )
            row = (
                run,
                step.span,
                digest + 1 if step.event else 0,
                end,
                codec.count(tokens),
                digest,
                step.start,
                step.parent,
                text(step.own_id),
                text(step.name),
                step.kind,
                int(step.failed),
                text(step.service),
                text(step.scope),
                ids[resource],
                pack(to_msgpack(step), _PACK_FROM),
                attributes.decode(),
                pack(to_msgpack(detail), _PACK_FROM),
                key_mark,
            )
            rows.append(row)
        if len({row[1] for row in rows}) < len(rows):
            rows = greatest(rows, len(_KEY), len(_RANKED))
        db.upsert("spans", _KEY + _REPLACED, rows, ", ".join(_KEY), _REPLACE)

    def _set_apart(self, run: int, json: bytes) -> bytes:
        key = value_key(json)
        self._values[run][key] = json
        return key


def _references(messages: Iterable[Message], ids: Mapping[bytes, int]) -> tuple[_Lookup, _Lookup]:
    """Two look-ups of what stands for a message: one for where it has no cue, and one for where it has."""
    whole = {m: (ids[m.body.key], m.call_id, m.name, m.failed, m.score) for m in messages}
    brief = {m: reference[0] if m.score is None else reference for m, reference in whole.items()}
    return whole.__getitem__, brief.__getitem__
