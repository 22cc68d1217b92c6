"""The detectors' memory: what they learn from one run and apply to later ones."""

from collections.abc import Callable

from msgspec import Struct

Subject = tuple[str, ...]

MAX_ENTRIES = 32


class MemoryEntry(Struct, array_like=True, frozen=True, gc=False):
    """The value that one run taught for a subject."""

    trace: str
    time: int  # when its run began
    value: bytes


class Memory:
    """Keeps values that detectors learn, by subject, such as a tool's result shape.

    Each subject has an entry for each of the latest runs that changed it, in the order that they were judged.
    A run recalls only runs that began before it, and never itself, so judging it again gives the same findings.
    Values are kept on disk: like signals, they must hold no content.
    """

    def __init__(self, load: Callable[[Subject], list[MemoryEntry]] = lambda _: []) -> None:
        self._load = load
        self._cache: dict[Subject, list[MemoryEntry]] = {}
        self._trace, self._time = "", 0
        self.changed: dict[Subject, list[MemoryEntry]] = {}

    def begin_run(self, trace: str, time: int) -> None:
        """Name the run that is about to be judged."""
        self._trace, self._time = trace, time

    def recall(self, subject: Subject) -> bytes:
        """The value that earlier runs taught for a subject, or empty bytes."""
        latest, value = -1, b""
        for entry in self._entries(subject):
            if entry.trace == self._trace:
                break
            if latest <= entry.time <= self._time:
                latest, value = entry.time, entry.value
        return value

    def teach(self, subject: Subject, value: bytes) -> None:
        """Set the value that later runs will recall. It is stored only if it differs from what this run recalls."""
        old = self._entries(subject)
        own = MemoryEntry(self._trace, self._time, value)
        if own.trace in [entry.trace for entry in old]:
            new = [own if entry.trace == own.trace else entry for entry in old]
        elif value != self.recall(subject):
            new = [*old, own]
        else:
            return
        if len(new) > MAX_ENTRIES:
            new.remove(min(new, key=lambda entry: entry.time))
        if new != old:
            self._cache[subject] = self.changed[subject] = new

    def saved(self) -> None:
        """Call once `changed` is on disk. It clears the cache, so that what other processes learned is seen too."""
        self._cache, self.changed = {}, {}

    def _entries(self, subject: Subject) -> list[MemoryEntry]:
        if (entries := self._cache.get(subject)) is None:
            entries = self._cache[subject] = self._load(subject)
        return entries
