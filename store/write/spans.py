"""Turns records into rows of `spans`, with their messages and long values set apart as bodies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from capybara_collector.pipeline.storage.formats import STEP
from capybara_collector.store.database import Database, Row, greatest
from capybara_collector.store.queries.clauses import row_of
from capybara_collector.store.schema import codec
from capybara_collector.store.schema.bodies import value_key
from capybara_collector.store.schema.codec import Detail, Reference, pack, text, to_json, to_msgpack
from capybara_collector.store.write.batch import SpanRecord, WriteBatch
from capybara_collector.store.write.delta import DeltaDecoder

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

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def write_spans(
    db: Database, deliveries: Sequence[WriteBatch], runs: Mapping[str, int], key_mark: int, decoder: DeltaDecoder
) -> None:
    """`runs` has the key of each trace's run."""
    parts = [_Rows(delivery, runs) for delivery in deliveries]
    bodies = {body.key: body for delivery in deliveries for body in delivery.bodies}
    ids = db.bodies.store(bodies, {key: json for part in parts for key, json in part.values.items()})
    uses = [(ids[key], run) for part in parts for run, keys in part.uses.items() for key in keys]
    db.upsert("body_runs", ("body", "run"), uses, "body, run", "DO NOTHING")
    ids[b""] = 0
    rows = [row for part in parts for row in part.finished(ids, key_mark, decoder)]
    if len({row[1] for row in rows}) < len(rows):
        rows = greatest(rows, len(_KEY), len(_RANKED))
    db.upsert("spans", _KEY + _REPLACED, rows, ", ".join(_KEY), _REPLACE)


class _Rows:
    """Those of one delivery. They refer to bodies by id, so they are finished once those are stored."""

    def __init__(self, delivery: WriteBatch, runs: Mapping[str, int]) -> None:
        self.values: dict[bytes, bytes] = {}  # JSON, by key
        self.uses: dict[int, set[bytes]] = defaultdict(set)  # the keys of each run's bodies
        self._messages = delivery.messages
        self._resources = [*map(self._set_apart, delivery.resources)]
        self._drafts: list[tuple[int, SpanRecord, bytes, dict[str, bytes], bytes, bytes]] = []
        key_at = [key for key, *_ in delivery.messages].__getitem__
        for record in delivery.records:
            run = runs[record.trace]
            used = self.uses[run]
            used.update(map(key_at, record.inputs), map(key_at, record.outputs), (self._resources[record.resource],))
            attributes, long = self._without_long(record.attributes)
            events, links = self._set_apart(record.events), self._set_apart(record.links)
            used.update(filter(None, (*long.values(), events, links)))
            self._drafts.append((run, record, attributes, long, events, links))

    def finished(self, ids: Mapping[bytes, int], key_mark: int, decoder: DeltaDecoder) -> Iterator[Row]:
        whole = [(ids[key], call_id, name, failed, score) for key, call_id, name, failed, score in self._messages]
        whole_at = whole.__getitem__
        for run, record, attributes, long, events, links in self._drafts:
            step = record.step
            end, tokens, digest = step.precedence
            inputs = [*map(whole_at, record.inputs)]
            if record.link:
                inputs = decoder.lengthen(record.trace, record.link, inputs)
            earlier = len(inputs) - len(step.inputs)
            detail = Detail(
                inputs[:earlier] + _brief(inputs[earlier:]),
                _brief(map(whole_at, record.outputs)),
                record.status_message,
                record.dropped_attributes,
                {name: ids[key] for name, key in long.items()} if long else {},
                ids[events],
                ids[links],
            )
            yield (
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
                ids[self._resources[record.resource]],
                pack(STEP.encode(step), _PACK_FROM),
                attributes.decode(),
                pack(to_msgpack(detail), _PACK_FROM),
                key_mark,
            )

    def _without_long(self, attributes: bytes) -> tuple[bytes, dict[str, bytes]]:
        """The short ones, and the key of each that was set apart."""
        if len(attributes) <= _SHORT_ATTRIBUTES:
            return attributes, {}
        members = _members(attributes)
        long = {name: self._set_apart(bytes(json)) for name, json in members.items() if len(json) > LONG_VALUE}
        return to_json({name: json for name, json in members.items() if name not in long}) if long else attributes, long

    def _set_apart(self, json: bytes) -> bytes:
        if not json:
            return b""
        self.values[key := value_key(json)] = json
        return key


def _brief(messages: Iterable[Reference]) -> list[int | Reference]:
    """Where the step has a message's outline, that says all but its score."""
    return [each[0] if each[-1] is None else each for each in messages]
