"""Compresses and decompresses request bodies. Decompression stops at a size limit."""

import mmap
from collections.abc import Callable
from typing import Any, Literal

import cramjam
import zstandard
from isal import isal_zlib

from capybara_collector.pipeline.codec.problems import DecodeError, TooLargeError, UnsupportedError

Compression = Literal["gzip", "zstd", "zlib", "deflate", "snappy", "x-snappy-framed", "lz4", "none", ""]

MAX_FRAMES = 10_000

_GZIP_WINDOW = 31

# Each encoding's decompressor, and how much input it is fed at a time: what can inflate to 16 MiB at most.
_DECOMPRESSORS: dict[str, tuple[Callable[[], Any], int]] = {
    "gzip": (lambda: isal_zlib.decompressobj(_GZIP_WINDOW), 16384),
    "deflate": (isal_zlib.decompressobj, 16384),
    "zlib": (isal_zlib.decompressobj, 16384),
    "zstd": (lambda: zstandard.ZstdDecompressor().decompressobj(), 512),
}


_BLOCK_ENCODINGS = ("snappy", "x-snappy-framed", "lz4")
_SNAPPY_FRAME = b"\xff\x06\x00\x00sNaPpY"
_BLOCK_MAX_RATIO = 256

_COMPRESSORS: dict[str, Callable[[bytes], Any]] = {
    "gzip": lambda data: isal_zlib.compress(data, wbits=_GZIP_WINDOW),
    "zstd": lambda data: zstandard.compress(data, 1),
    "zlib": isal_zlib.compress,
    "deflate": isal_zlib.compress,
    "snappy": cramjam.snappy.compress_raw,
    "x-snappy-framed": cramjam.snappy.compress,
    "lz4": lambda data: cramjam.lz4.compress(data, 1),
}


def compress(compression: Compression, data: bytes) -> bytes:
    return bytes(_COMPRESSORS[compression](data)) if compression in _COMPRESSORS else data


def decompress(encoding: str, data: bytes, limit: int) -> bytes:
    """Decode a body by its HTTP Content-Encoding. Raises DecodeError, and TooLargeError past `limit` bytes."""
    if encoding in ("", "identity", "none"):
        if len(data) > limit:
            raise TooLargeError(limit)
        return data
    if encoding not in _COMPRESSORS:
        raise UnsupportedError(f"the content encoding must be one of {', '.join(_COMPRESSORS)}")
    try:
        if encoding in _BLOCK_ENCODINGS:
            return _expand(encoding, data, limit)
        return _inflate(encoding, memoryview(data), limit)
    except (isal_zlib.error, zstandard.ZstdError, cramjam.DecompressionError):  # type: ignore[misc]
        raise DecodeError(f"not valid {encoding} data") from None


def _expand(encoding: str, data: bytes, limit: int) -> bytes:
    """Decompress snappy or lz4 into a buffer of fixed size, whose pages cost nothing until they are written."""
    expand = cramjam.lz4.decompress_into if encoding == "lz4" else cramjam.snappy.decompress_into
    if encoding == "snappy" and data and not data.startswith(_SNAPPY_FRAME):
        if cramjam.snappy.decompress_raw_len(data) > limit:
            raise TooLargeError(limit)
        expand = cramjam.snappy.decompress_raw_into
    with mmap.mmap(-1, min(limit, len(data) * _BLOCK_MAX_RATIO) + 1) as buffer:
        try:
            size = expand(data, buffer)
        except cramjam.DecompressionError as error:
            if "whole buffer" in str(error):
                raise TooLargeError(limit) from None
            raise
        if size > limit:
            raise TooLargeError(limit)
        return buffer[:size]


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
