"""The interfaces that erasure needs from components that keep runs, and from stores that log deletions."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct, field

from capybara_collector.pipeline.model import Step

IdKind = Literal["user", "session", "run"]

# Pairs of an id's digest and the trace id of a run that has that id.
Matches = set[tuple[str, str]]

# A step has one user, but its span may know that person in several ways: `user.email`, `enduser.id`, `metadata.userId`.
_USER_KEY = re.compile(r"(?:^|\.)(?:end)?user[._]?(?:id|e-?mail|hash|account_uuid|pseudo\.id)$", re.IGNORECASE)


def users_in(attributes: Mapping[str, Any]) -> set[str]:
    """The values of the attributes that identify a user."""
    return {str(value) for key, value in attributes.items() if type(value) in (str, int) and _USER_KEY.search(key)}


class Wanted(Struct):
    """A query for runs by user, session or run id. It holds salted digests, so it can be saved without the ids."""

    salt: bytes = field(default_factory=lambda: os.urandom(16))
    digests: set[str] = set()

    def digest(self, kind: IdKind, id: str) -> str:
        return blake2b(f"{kind} {id}".encode(errors="replace"), salt=self.salt, digest_size=16).hexdigest()

    def matches(self, trace: str, steps: Iterable[Step], users: Iterable[str] = ()) -> Matches:
        """Match one run against the query: by its trace id, its steps' users and sessions, and the other `users`."""
        ids: set[tuple[IdKind, str]] = {("run", trace)}
        ids.update(("user", user) for user in users)
        for step in steps:
            ids.update((("user", step.user), ("session", step.session)))
        return {(digest, trace) for kind, id in ids if id and (digest := self.digest(kind, id)) in self.digests}


class Erasure(NamedTuple):
    """The runs to remove, by trace id in hex. Even an empty one must purge the bytes of runs deleted earlier."""

    erased: frozenset[str] = frozenset()  # on request: removed everywhere
    pruned: frozenset[str] = frozenset()  # by age or size: copies that are still queued for sending stay

    @property
    def traces(self) -> frozenset[str]:
        return self.erased | self.pruned


class KeptRuns(Protocol):
    """Finds and erases runs in one component's files. Its methods raise CapybaraError or OSError."""

    async def find(self, wanted: Wanted) -> Matches: ...

    async def erase(self, erasure: Erasure) -> None:
        """Return once no byte of the runs is left in the component's files."""


class BlockingRuns(Protocol):
    """The blocking form of `KeptRuns`, for a file that only one thread may use."""

    def find(self, wanted: Wanted) -> Iterator[Matches]:
        """Yield matches in short steps, between which the file may be written."""

    def erase(self, erasure: Erasure) -> None: ...


async def _call_here(work: Callable[[], Any]) -> Any:
    return work()


class OnThread:
    """Adapts `BlockingRuns` to `KeptRuns`. `call` runs work on their thread, and `lock` is held while erasing."""

    def __init__(
        self,
        *files: BlockingRuns,
        call: Callable[[Callable[[], Any]], Awaitable[Any]] = _call_here,
        lock: AbstractAsyncContextManager[Any] | None = None,
    ) -> None:
        self._files, self._call, self._lock = files, call, lock or nullcontext()

    async def find(self, wanted: Wanted) -> Matches:
        found: Matches = set()
        steps = (matches for file in self._files for matches in file.find(wanted))
        while (matches := await self._call(lambda: next(steps, None))) is not None:
            found |= matches
        return found

    async def erase(self, erasure: Erasure) -> None:
        def erase_all() -> None:
            for file in self._files:
                file.erase(erasure)

        async with self._lock:
            await self._call(erase_all)


class Subscriber(NamedTuple):
    """A state folder that reads a store's deletion log, and removes the same runs."""

    id: str
    host: str
    folder: str


class UnreadDeletions(NamedTuple):
    """The deletions that a subscriber has not acknowledged, up to the one numbered `last`."""

    erasure: Erasure
    last: int


class ErasureLog(Protocol):
    """A store's log of the runs that were deleted from it. Its methods raise CapybaraError."""

    async def erased(self) -> list[str]:
        """Every run that was erased on request."""

    async def erase(self, traces: list[str]) -> None:
        """Delete these runs, and never store them again."""

    async def unread(self, subscriber: Subscriber, pruned_before: int) -> UnreadDeletions | None:
        """The subscriber's unacknowledged deletions. Runs pruned after `pruned_before` may wait for a later call."""

    async def acknowledge(self, subscriber: Subscriber, last: int) -> None: ...
