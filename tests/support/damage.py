"""Functions that corrupt a file. Each takes its bytes and a random generator, and returns the damaged bytes."""

import mmap

PAGE = mmap.PAGESIZE


def _overwritten(data, start, new):
    return data[:start] + new + data[start + len(new) :]


def _some_page(data, rng):
    return rng.randrange(2, len(data) // PAGE) * PAGE


def _flipped(data, rng):
    data = bytearray(data)
    for _ in range(len(data) // PAGE // 4 + 1):
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(data)


DAMAGE = {
    "emptied": lambda data, rng: b"",
    "cut anywhere": lambda data, rng: data[: rng.randrange(len(data))],
    "cut at a page": lambda data, rng: data[: _some_page(data, rng)],
    "zeroed": lambda data, rng: bytes(len(data)),
    "overwritten": lambda data, rng: rng.randbytes(len(data)),
    "first page zeroed": lambda data, rng: _overwritten(data, 0, bytes(PAGE)),
    "first two pages zeroed": lambda data, rng: _overwritten(data, 0, bytes(2 * PAGE)),
    "one page zeroed": lambda data, rng: _overwritten(data, _some_page(data, rng), bytes(PAGE)),
    "pages overwritten": lambda data, rng: _overwritten(data, _some_page(data, rng), rng.randbytes(5 * PAGE)),
    "bytes flipped": _flipped,
}
