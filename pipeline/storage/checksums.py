"""Checksums and compression for values in the state folder. Values written by version 1 have no checksum."""

from collections.abc import Callable

import zstandard
from xxhash import xxh3_64_digest

_CHECKSUM_MARKER = b"\xc1"  # no MessagePack value starts with this byte
_CONTENT_OFFSET = 9
_LARGEST = 2**31


class DamagedError(Exception):
    """A stored value failed its checksum, or cannot be decoded."""


def add_checksum(packed: bytes) -> bytes:
    """Prefix a MessagePack value with a marker byte and its checksum."""
    return b"".join([_CHECKSUM_MARKER, xxh3_64_digest(packed), packed])


def strip_checksum(value: bytes, check_old: Callable[[bytes], object] = len) -> bytes:
    """Verify and remove a value's checksum.

    Raises DamagedError. A version 1 value, which has none, is passed to `check_old`, which may raise too.
    """
    if not value.startswith(_CHECKSUM_MARKER):
        check_old(value)
        return value
    if xxh3_64_digest(packed := value[_CONTENT_OFFSET:]) != value[1:_CONTENT_OFFSET]:
        raise DamagedError
    return packed


class Frames:
    """Compresses values into zstd frames with a checksum. Use it from one thread."""

    def __init__(self) -> None:
        self.pack = zstandard.ZstdCompressor(1, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def unpack(self, frame: bytes, check_old: Callable[[bytes], object]) -> bytes:
        """Decompress a frame. Raises DamagedError, also if it has no checksum and `check_old` raises on its content."""
        try:
            stated = zstandard.get_frame_parameters(frame)
            if stated.content_size > _LARGEST:
                raise DamagedError
            content = self._decompress(frame)
            if not stated.has_checksum:
                check_old(content)
        except Exception:
            raise DamagedError from None
        return content
