"""Values that show whether they are still as they were written. Version 1 of the state folder had no checksums."""

from collections.abc import Callable

import zstandard
from xxhash import xxh3_64_digest

_CHECKSUM_MARKER = b"\xc1"  # begins no MessagePack
_CONTENT_OFFSET = 9
_LARGEST = 2**31


class DamagedError(Exception):
    """A value on disk is not as it was written."""


def add_checksum(packed: bytes) -> bytes:
    """MessagePack, after its checksum."""
    return b"".join([_CHECKSUM_MARKER, xxh3_64_digest(packed), packed])


def strip_checksum(value: bytes, check_old: Callable[[bytes], object] = len) -> bytes:
    """Raises DamagedError. A value with no checksum is given to `check_old`, which may raise too."""
    if not value.startswith(_CHECKSUM_MARKER):
        check_old(value)
        return value
    if xxh3_64_digest(packed := value[_CONTENT_OFFSET:]) != value[1:_CONTENT_OFFSET]:
        raise DamagedError
    return packed


class Frames:
    """Compresses values, with a checksum. For one thread."""

    def __init__(self) -> None:
        self.pack = zstandard.ZstdCompressor(1, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def unpack(self, frame: bytes, check_old: Callable[[bytes], object]) -> bytes:
        """Raises DamagedError, also if the frame has no checksum and `check_old` raises on its content."""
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
