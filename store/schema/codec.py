"""How values are laid out in the store's columns."""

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
    """What a span holds besides its outline and short attributes."""

    # A message is given by its body's id alone where its MessageOutline says the rest.
    inputs: list[int | Reference]
    outputs: list[int | Reference]
    status_message: str
    dropped_attributes: int
    long_attributes: dict[str, int]  # body ids
    events: int  # the id of a body that holds them as JSON, or 0
    links: int


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()

to_msgpack = msgspec.msgpack.Encoder().encode
to_json = msgspec.json.Encoder().encode
from_json = msgspec.json.Decoder().decode
_detail = msgspec.msgpack.Decoder(Detail).decode


def pack(data: bytes, worth_it: int) -> bytes:
    """Compressed, if it is `worth_it` bytes or longer."""
    return data if len(data) < worth_it else _zstd.compress(data)


def unpack(data: bytes) -> bytes:
    return _zstd.decompress(data) if data.startswith(_ZSTD_MAGIC) else data


def read_step(outline: bytes) -> Step:
    return STEP.decode(unpack(outline))


def read_detail(detail: bytes) -> Detail:
    return _detail(unpack(detail))


def read_signals(signals: bytes | None) -> dict[str, Any]:
    return msgspec.msgpack.decode(signals) if signals else {}


def text(value: str) -> str:
    """For a text column: SQLite's functions stop at a NUL, and PostgreSQL refuses it."""
    return value.replace("\0", "\ufffd")


def count(value: int) -> int:
    return value if value < _INT64_MAX else _INT64_MAX


def cleaned(row: Sequence[Any]) -> list[Any]:
    """`text` and `count` over a whole row, where speed does not matter."""
    return [text(v) if type(v) is str else count(v) if type(v) is int else v for v in row]
