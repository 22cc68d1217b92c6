"""Passes requests from `prune` to a running pipeline, as files in its state folder."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from capybara_collector.pipeline.erasure.contracts import Matches, Wanted
from capybara_collector.pipeline.erasure.manifest import FOLDER
from capybara_collector.pipeline.storage.private_files import write_whole

_ASKED, _TAKEN, _ANSWERED = ".asked", ".taken", ".answered"
_ABANDONED_SECONDS = 24 * 3600


class Request(msgspec.Struct):
    """Asks to find the `wanted` runs; or, without those, to erase `traces` and all that the stores have deleted."""

    wanted: Wanted | None = None
    traces: list[str] = []


class Answer(msgspec.Struct):
    """The reply to a `Request`. `pending` says, in sentences, what could not be searched or erased."""

    matches: Matches = set()
    pending: list[str] = []


class RequestFile:
    """One request on disk. The file's suffix is its status: asked, taken or answered."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def post(cls, root: Path, request: Request) -> "RequestFile":
        path = root / FOLDER / f"{time.time_ns()}-{os.getpid()}{_ASKED}"
        write_whole(path, msgspec.json.encode(request))
        return cls(path)

    @classmethod
    def take_all(cls, root: Path) -> Iterator[tuple["RequestFile", Request]]:
        """Claim the waiting requests, oldest first. Also deletes files that killed commands left long ago."""
        for path in sorted((root / FOLDER).glob("*-*.*")):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                if path.suffix == _ASKED:
                    content = path.rename(path.with_suffix(_TAKEN)).read_bytes()
                    yield cls(path), msgspec.json.decode(content, type=Request)
                elif time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    @property
    def is_waiting(self) -> bool:
        return self._path.exists()

    @property
    def is_taken(self) -> bool:
        return self._path.with_suffix(_TAKEN).exists()

    def write_answer(self, answer: Answer) -> None:
        try:
            if self.is_taken:
                write_whole(self._path.with_suffix(_ANSWERED), msgspec.json.encode(answer))
        finally:
            self._path.with_suffix(_TAKEN).unlink(missing_ok=True)

    def read_answer(self) -> Answer | None:
        with suppress(FileNotFoundError):
            return msgspec.json.decode(self._path.with_suffix(_ANSWERED).read_bytes(), type=Answer)
        return None

    def remove(self) -> None:
        for suffix in (_ASKED, _TAKEN, _ANSWERED):
            self._path.with_suffix(suffix).unlink(missing_ok=True)
