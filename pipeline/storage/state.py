"""The state folder: queues, offsets and open runs, for one process at a time."""

import fcntl
import os
import secrets
import tempfile
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import IO
from urllib.parse import quote

from ..errors import CapybaraError
from .location import Location

_KEY_BYTES = 32


class State:
    """Nothing is created until a component asks for it."""

    def __init__(self, root: Path, key_dir: Path | None = None) -> None:
        """Temporary state names its store's lasting folder as `key_dir`, so that stored signals agree."""
        self.root = root
        self.key_dir = key_dir or root
        self._lock: IO[bytes] | None = None
        # Each store enters its resolved location here when it is made, and its id once it is open. Offsets hold only
        # for the stores that they fed.
        self.store_ids: dict[Location, str] = {}
        self.key_mark = 0  # tells `key` from other keys, once it has been used

    def folder(self, name: str) -> Path:
        if self._lock is None:
            self._lock = _lock(_private_folder(self.root))
        return _private_folder(self.root / quote(name, safe=""))

    @property
    def stores_mark(self) -> bytes:
        """Changes when a store is another one. Exporters start first, so it is known when the others start."""
        return " ".join(sorted(self.store_ids.values())).encode()

    @cached_property
    def key(self) -> bytes:
        """The secret behind keyed hashes. It is kept out of the store, so a copy of that cannot test guesses."""
        path = _private_folder(self.key_dir) / "key"
        if not path.exists():
            # A link puts the key in place whole, and only if no other process was first.
            with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(secrets.token_bytes(_KEY_BYTES))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        key = path.read_bytes()[:_KEY_BYTES]
        self.key_mark = int.from_bytes(blake2b(key, digest_size=4).digest()) // 2 + 1
        return key

    def close(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None


def _private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CapybaraError(f"cannot create the state folder {path}: {error.strerror}") from error
    return path


def _lock(root: Path) -> IO[bytes]:
    file = os.fdopen(os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o600), "rb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise CapybaraError(
            f"another capybara is using the state folder {root}. "
            "Stop it, or give this one another store (-db) or service.state_dir."
        ) from None
    return file
