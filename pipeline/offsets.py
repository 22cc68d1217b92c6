"""The contract between a receiver that commits offsets, such as Kafka's, and the components that keep data.

A component that keeps a run only on this machine's disk holds it in the batch's `Source`, and releases it once it
has been passed on. The receiver commits no offset that a held run would need for a replay.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from xxhash import xxh3_128_digest


class Source:
    """Where batches come from, as processors and exporters see it.

    This base class is a source that cannot replay, such as OTLP: it has this machine's clock, and holds do nothing.
    A source that can replay reads again, after a crash, whatever was still held or pinned.
    """

    can_replay = False
    ended = False  # its partitions have gone to another worker, which will finish what is held
    reachable_for = math.inf  # seconds without an outage

    @property
    def now(self) -> float:
        """The source's clock, in seconds. Everything written before this time has been passed on."""
        return time.monotonic()

    def __contains__(self, trace: str) -> bool:
        """Whether a run is held, or may still continue."""
        return False

    def hold(self, holder: Hashable, traces: Iterable[str], position: SourcePosition, linger: float) -> list[str]:
        """See `Batch.hold`."""
        return list(traces)

    def held_before(self, holder: Hashable, horizon: float) -> list[str]:
        """The runs that `holder` holds and has had no batch of since `horizon`, a `time.monotonic()`."""
        return []

    def release(self, holder: Hashable, trace: str) -> None:
        """Undo `Batch.hold` for one run."""

    def pin(self, position: SourcePosition) -> None:
        """Keep one batch replayable until `unpin`, however long that takes."""

    def unpin(self, position: SourcePosition) -> None:
        """Undo one `pin`."""

    def skip(self, seconds: float) -> None:
        """Move the clock on. It stands still while batches are refused, so a holder that is full must call this."""

    def position_of(self, traces: Iterable[str]) -> SourcePosition | None:
        """The position for a new batch that a processor makes from these runs."""
        return None


DIRECT = Source()  # of every batch that has no position


class SourcePosition(NamedTuple):
    """Where in a replayable source a batch came from."""

    source: Source
    checkpoint: int  # a replay from this one would produce the batch again
    time: float  # when the batch was written, on the source's clock
    # Context was exported before a rebalance. Processors see it, to know their runs whole; exporters do not.
    is_context: bool = False


class Pins:
    """Pins the position of each payload that waits in an exporter's queue, until it is sent."""

    def __init__(self) -> None:
        self._pins: dict[bytes, list[SourcePosition]] = defaultdict(list)

    def add(self, payload: bytes, position: SourcePosition) -> None:
        position.source.pin(position)
        self._pins[xxh3_128_digest(payload)].append(position)

    def replace(self, old: bytes, new: bytes | None) -> None:
        """Move a pin to a payload's rewritten form, or drop it if the payload was deleted."""
        if new is not None and (pins := self._pins.get(xxh3_128_digest(old))):
            self.add(new, pins[-1])
        self.remove(old)

    def remove(self, *payloads: bytes) -> None:
        """Drop one pin of each payload that has any. Equal payloads are interchangeable."""
        for key in map(xxh3_128_digest, payloads if self._pins else ()):
            if pins := self._pins.get(key):
                position = pins.pop()
                position.source.unpin(position)
                if not pins:
                    del self._pins[key]
