"""Content encodings. Decompression stops at a limit, however much the data would inflate to."""

from collections.abc import Callable
from typing import Any, Literal

import zstandard
from isal import isal_zlib

from .damage import DecodeError, TooLargeError, UnsupportedError

Compression = Literal["gzip", "zstd", "none"]

MAX_FRAMES = 10_000

_GZIP_WINDOW = 31

# Each encoding's decompressor, and how much input it is fed at a time: what can inflate to 16 MiB at most.
_DECOMPRESSORS: dict[str, tuple[Callable[[], Any], int]] = {
    "gzip": (lambda: isal_zlib.decompressobj(_GZIP_WINDOW), 16384),
    "deflate": (isal_zlib.decompressobj, 16384),
    "zlib": (isal_zlib.decompressobj, 16384),
    "zstd": (lambda: zstandard.ZstdDecompressor().decompressobj(), 512),
}


def compress(compression: Compression, data: bytes) -> bytes:
    if compression == "gzip":
        return isal_zlib.compress(data, wbits=_GZIP_WINDOW)
    return zstandard.compress(data, 1) if compression == "zstd" else data


def decompress(encoding: str, data: bytes, limit: int) -> bytes:
    """`encoding` is as in HTTP's Content-Encoding. Raises DecodeError, and TooLargeError past `limit` bytes."""
    if encoding in ("", "identity", "none"):
        if len(data) > limit:
            raise TooLargeError(limit)
        return data
    if encoding not in _DECOMPRESSORS:
        raise UnsupportedError(f"the content encoding must be one of {', '.join(_DECOMPRESSORS)}")
    try:
        return _inflate(encoding, memoryview(data), limit)
    except (isal_zlib.error, zstandard.ZstdError):  # type: ignore[misc]
        raise DecodeError(f"not valid {encoding} data") from None


def _inflate(encoding: str, data: memoryview, limit: int) -> bytes:
    start_frame, step = _DECOMPRESSORS[encoding]
    parts: list[bytes] = []
    size = position = 0
    for _ in range(MAX_FRAMES):
        if position == len(data):
            return b"".join(parts)
        frame = start_frame()
        while not frame.eof:
            if not (piece := data[position : position + step]):
                raise DecodeError(f"the {encoding} data is cut short")
            position += len(piece)
            parts.append(frame.decompress(piece))
            size += len(parts[-1])
            if size > limit:
                raise TooLargeError(limit)
        position -= len(frame.unused_data)
    raise DecodeError(f"the {encoding} data has too many frames: the limit is {MAX_FRAMES}")
