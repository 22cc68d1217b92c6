"""The state folder: queues, offsets and open runs, for one process at a time."""

import fcntl
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import IO, ClassVar
from urllib.parse import quote

from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.storage.damage import keep_damaged
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.pipeline.storage.private_files import sync, write_whole

# Raise it with any change to the files here that an earlier capybara would misread. Version 1 has no `version` file.
VERSION = 2

_KEY_BYTES = 32
_DELETION_SECONDS = 0.2  # for an `rm -r` to finish, which would fail on files that we wrote back under it

log = logging.getLogger("capybara.state")


class InUseError(CapybaraError):
    """Another process holds the state folder's lock."""


class State:
    """Nothing is created until a component asks for it. From then on, what is deleted of it is written back."""

    _locked: ClassVar[dict[Path, "State"]] = {}  # by this process

    def __init__(self, root: Path, key_dir: Path | None = None) -> None:
        """Temporary state names its store's lasting folder as `key_dir`, so that stored signals agree."""
        self.root = root
        self.key_dir = key_dir or root
        self._lock: IO[bytes] | None = None
        self._lock_path = root / "lock"
        self._turn = threading.RLock()
        self._files: dict[Path, bytes] = {}  # the version and the key, to write back
        self.restorers: set[Callable[[], None]] = set()  # each writes an open file back if it is gone
        # Each store enters its resolved location here when it is made, and its id once it is open. Offsets hold only
        # for the stores that they fed.
        self.store_ids: dict[Location, str] = {}
        # Those found to have lost writes, as by a restore, each with a random name for what it has held since.
        self.store_generations: dict[Location, str] = {}
        # Each store's way to list the model calls that it has from one source, as (trace, span, start, end).
        self.stored_calls: dict[Location, Callable[[str], list[tuple[str, str, int, int]]]] = {}
        self.key_mark = 0  # tells `key` from other keys, once it has been used

    @classmethod
    def holding(cls, folder: Path) -> "State | None":
        """The state that gave out this folder."""
        return cls._locked.get(folder.parent)

    @property
    def is_locked(self) -> bool:
        """Whether this process holds the folder."""
        return self._lock is not None

    def folder(self, name: str) -> Path:
        with self._turn:
            if self._lock is None:
                check_version(self.root)
                self._lock = _lock(_private_folder(self.root))
                self._locked[self.root] = self
                with _explained(self.root):
                    self._mark_version()
                if self.key_dir == self.root and (self.root / "key").exists():
                    _ = self.key
        return _private_folder(self.root / quote(name, safe=""))

    @property
    def stores_mark(self) -> bytes:
        """Changes when a store is another one. Exporters start first, so it is known when the others start."""
        return " ".join(sorted(self.store_ids.values())).encode()

    @property
    def deliveries_mark(self) -> bytes:
        """Changes when a store may lack what it was sent: it is another one, or was restored from a backup."""
        return b" ".join([self.stores_mark, *sorted(each.encode() for each in self.store_generations.values())])

    @cached_property
    def key(self) -> bytes:
        """The secret behind keyed hashes. It is kept out of the store, so a copy of that cannot test guesses."""
        check_version(self.key_dir)
        path = _private_folder(self.key_dir) / "key"
        with _explained(self.key_dir):
            content = _read_key(path) or _make_key(path)
        if self.key_dir == self.root:
            self._files[path] = content
        key = content[:_KEY_BYTES]
        self.key_mark = int.from_bytes(blake2b(key, digest_size=4).digest()) // 2 + 1
        return key

    def hold(self) -> None:
        """Take the lock again if its file is gone. Raises RetryableError if another process was first."""
        with self._turn:
            if self._lock and not _is_at(self._lock, self._lock_path):
                time.sleep(_DELETION_SECONDS)
                try:
                    check_version(self.root)
                    lock = _lock(_private_folder(self.root))
                    self._lock.close()
                    self._lock = lock
                    self._write_files_back()
                except CapybaraError as error:
                    raise RetryableError(f"the state folder was deleted or replaced while in use: {error}") from None
                log.warning("%s was deleted or replaced while in use, and has been taken again", self._lock_path)

    def restore_folder(self, folder: Path) -> None:
        """Make a component's folder again, before a file is written back to it. Raises RetryableError and OSError."""
        time.sleep(_DELETION_SECONDS)
        self.hold()
        folder.mkdir(0o700, exist_ok=True)
        sync(self.root)

    def restore(self) -> None:
        """Write back all that is open and no longer in its place. It blocks, and raises RetryableError."""
        if self._lock:
            self.hold()
            if any(_content(path) != content for path, content in list(self._files.items())):
                time.sleep(_DELETION_SECONDS)
                with self._turn:
                    self.hold()
                    self._write_files_back()
            for restore in list(self.restorers):
                restore()

    def close(self) -> None:
        with suppress(RetryableError):
            self.restore()
        with self._turn:
            if self._lock:
                self._locked.pop(self.root, None)
                self._lock.close()
                self._lock = None

    def _mark_version(self) -> None:
        path, content = self.root / "version", b"%d\n" % VERSION
        self._files[path] = content
        if (found := _content(path)) != content:
            if found is not None and not found.strip().isdigit():
                log.warning("%s is damaged, and is set aside as %s", path, keep_damaged(path).name)
            write_whole(path, content, durable=True)

    def _write_files_back(self) -> None:
        for path, content in list(self._files.items()) if self._lock else ():
            if (found := _content(path)) != content:
                try:
                    other = "" if found is None else f"; the file in its place is now {keep_damaged(path).name}"
                    write_whole(path, content, durable=True)
                except OSError as error:
                    raise RetryableError(f"cannot write {path} back: {error.strerror}") from None
                log.warning("%s was deleted or replaced while in use, and has been written back%s", path, other)


def restore_all() -> None:
    """`restore` for each state folder that this process holds. A failure is left for the next write to report."""
    for state in list(State._locked.values()):
        with suppress(RetryableError):
            state.restore()


def check_version(root: Path) -> None:
    """Raises CapybaraError for a state folder that a newer capybara wrote."""
    stated = (_content(root / "version") or b"").strip()[:20]
    if stated.isdigit() and int(stated) > VERSION:
        raise CapybaraError(
            f"the state folder {root} is version {int(stated)}, and this capybara reads up to version {VERSION}. "
            "Upgrade capybara, or give this one another store (-db) or service.state_dir."
        )


def status_of(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_at(file: IO[bytes], path: Path) -> bool:
    status = status_of(path)
    return bool(status and os.path.samestat(status, os.fstat(file.fileno())))


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _read_key(path: Path) -> bytes | None:
    """None if it is missing, cut short or zeroed."""
    with suppress(FileNotFoundError):
        if len(content := path.read_bytes()) >= _KEY_BYTES and any(content[:_KEY_BYTES]):
            return content
    return None


def _make_key(path: Path) -> bytes:
    """Commands share the key without the folder's lock, so they take turns here."""
    turn = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not (key := _read_key(path)):
            if path.exists():
                message = "%s is damaged, and is set aside as %s; with a new key, hashes will not match earlier ones"
                log.warning(message, path, keep_damaged(path).name)
            write_whole(path, key := secrets.token_bytes(_KEY_BYTES), durable=True)
        path.with_suffix(".lock").unlink(missing_ok=True)  # whoever comes next finds the key
        return key
    finally:
        os.close(turn)


@contextmanager
def _explained(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CapybaraError(f"cannot use {error.filename or root}: {error.strerror}") from None


def _private_folder(path: Path) -> Path:
    try:
        if not path.is_dir():
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(OSError):  # not every folder can be synced
                sync(path.parent)
    except OSError as error:
        raise CapybaraError(f"cannot create the state folder {path}: {error.strerror}") from error
    return path


def _lock(root: Path) -> IO[bytes]:
    with _explained(root):
        file = os.fdopen(os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o600), "rb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InUseError(
            f"another capybara is using the state folder {root}. "
            "Stop it, or give this one another store (-db) or service.state_dir."
        ) from None
    return file
