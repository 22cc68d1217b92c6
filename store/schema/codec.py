"""Encodes and decodes the values in the store's columns."""

import threading
from collections.abc import Sequence
from typing import Any

import msgspec
import zstandard

from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.storage.formats import STEP
from capybara_collector.pipeline.view import MessageRow

# No UTF-8 text or MessagePack array starts like this, so packed and plain values need no flag.
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_INT64_MAX = 2**63 - 1

Reference = MessageRow[int]  # a message that names its body by id


class Detail(msgspec.Struct, array_like=True, gc=False):
    """The column `spans.detail`: what a span holds besides its step and short attributes."""

    # A message is given by its body's id alone where its MessageOutline says the rest.
    inputs: list[int | Reference]
    outputs: list[int | Reference]
    status_message: str
    dropped_attributes: int
    long_attributes: dict[str, int]  # body ids
    events: int  # the id of a body that holds them as JSON, or 0
    links: int


class _Zstd(threading.local):
    """A compressor and a decompressor for each thread, since they are not thread-safe."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()

to_msgpack = msgspec.msgpack.Encoder().encode
to_json = msgspec.json.Encoder().encode
from_json = msgspec.json.Decoder().decode
_detail = msgspec.msgpack.Decoder(Detail).decode


def pack(data: bytes, min_size: int) -> bytes:
    """Compress the data if it is at least `min_size` bytes long."""
    return data if len(data) < min_size else _zstd.compress(data)


def unpack(data: bytes) -> bytes:
    return _zstd.decompress(data) if data.startswith(_ZSTD_MAGIC) else data


def read_step(outline: bytes) -> Step:
    return STEP.decode(unpack(outline))


def read_detail(detail: bytes) -> Detail:
    return _detail(unpack(detail))


def read_signals(signals: bytes | None) -> dict[str, Any]:
    return msgspec.msgpack.decode(signals) if signals else {}


def text(value: str) -> str:
    """Replace NULs, for a text column: SQLite's functions stop at one, and PostgreSQL refuses it."""
    return value.replace("\0", "\ufffd")


def count(value: int) -> int:
    """Clamp a count to what a BIGINT column holds."""
    return value if value < _INT64_MAX else _INT64_MAX


def cleaned(row: Sequence[Any]) -> list[Any]:
    """Apply `text` and `count` to a whole row. Use it where speed does not matter."""
    return [text(v) if type(v) is str else count(v) if type(v) is int else v for v in row]
