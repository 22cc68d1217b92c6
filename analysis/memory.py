"""What detectors carry from one run to later ones."""

from collections.abc import Callable

from msgspec import Struct

Subject = tuple[str, ...]

_MAX_LESSONS = 32


class MemoryEntry(Struct, array_like=True, frozen=True, gc=False):
    trace: str
    time: int  # when its run began
    value: bytes


class Memory:
    """For each subject, the latest runs that changed what is known of it, in the order that they were judged.

    A run recalls only runs that began before it, and never itself, so judging it again gives the same findings.
    Values are kept on disk: like signals, they must hold no content.
    """

    def __init__(self, load: Callable[[Subject], list[MemoryEntry]] = lambda _: []) -> None:
        self._load = load
        self._lessons: dict[Subject, list[MemoryEntry]] = {}
        self._trace, self._time = "", 0
        self.changed: dict[Subject, list[MemoryEntry]] = {}

    def turn_to(self, trace: str, time: int) -> None:
        """Name the run that is about to be judged."""
        self._trace, self._time = trace, time

    def recall(self, subject: Subject) -> bytes:
        """What earlier runs taught; empty if nothing."""
        latest, value = -1, b""
        for lesson in self._of(subject):
            if lesson.trace == self._trace:
                break
            if latest <= lesson.time <= self._time:
                latest, value = lesson.time, lesson.value
        return value

    def teach(self, subject: Subject, value: bytes) -> None:
        """What later runs are to recall. It costs a write only where it differs from what this run recalls."""
        old = self._of(subject)
        own = MemoryEntry(self._trace, self._time, value)
        if own.trace in [lesson.trace for lesson in old]:
            new = [own if lesson.trace == own.trace else lesson for lesson in old]
        elif value != self.recall(subject):
            new = [*old, own]
        else:
            return
        if len(new) > _MAX_LESSONS:
            new.remove(min(new, key=lambda lesson: lesson.time))
        if new != old:
            self._lessons[subject] = self.changed[subject] = new

    def saved(self) -> None:
        """`changed` is now where `load` reads, as may be what other processes have learned."""
        self._lessons, self.changed = {}, {}

    def _of(self, subject: Subject) -> list[MemoryEntry]:
        if (lessons := self._lessons.get(subject)) is None:
            lessons = self._lessons[subject] = self._load(subject)
        return lessons
