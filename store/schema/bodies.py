"""Encodes and reads rows of `bodies`, each a message or a long attribute. Each database deduplicates them itself."""

from collections.abc import Iterable, Mapping

from xxhash import xxh3_128_digest

from capybara_collector.pipeline.model import Body
from capybara_collector.store.database import Database
from capybara_collector.store.schema import codec

COLUMNS = ("key", "role", "signals", "text")
DELETE_UNUSED = """
    DELETE FROM bodies WHERE id IN {rows} AND NOT EXISTS (SELECT 1 FROM body_runs WHERE body = bodies.id)
    RETURNING id, key
"""

_ATTRIBUTE = "attribute"  # the role of a JSON value that is no message
_ATTRIBUTE_SEED = 2**32
_PACK_FROM = 256


def value_key(json: bytes) -> bytes:
    """The deduplication key of a JSON value."""
    return xxh3_128_digest(json, _ATTRIBUTE_SEED)


def body_row(
    key: bytes, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]
) -> tuple[tuple[bytes, str, bytes, bytes | None], str | None]:
    """The COLUMNS of the body or JSON value that has this key, and the text to search, if any."""
    if (body := bodies.get(key)) is None:
        return (key, _ATTRIBUTE, b"", codec.pack(values[key], _PACK_FROM)), None
    packed = None if body.text is None else codec.pack(body.text.encode(), _PACK_FROM)
    return (key, body.role, codec.to_msgpack(body.signals), packed), None if body.role == "media" else body.text


def read_bodies(db: Database, ids: Iterable[int]) -> dict[int, Body]:
    rows = db.select("SELECT id, key, role, signals, text FROM bodies WHERE id IN {rows}", list(ids))
    return {
        id: Body(role, None if text is None else codec.unpack(text).decode(), key, codec.read_signals(signals))
        for id, key, role, signals, text in rows
    }
