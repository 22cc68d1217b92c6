"""The runs that a source must be able to replay, because only this disk has them until they are settled."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

from capybara_collector.pipeline.offsets import OffsetTracker, SourcePosition


class Leased:
    def __init__(self) -> None:
        self._runs: OrderedDict[bytes, tuple[OffsetTracker[Any], float]] = OrderedDict()  # the longest quiet first

    def hold(self, traces: Iterable[bytes], ticket: SourcePosition) -> None:
        for trace in map(bytes.fromhex, ticket.lease.hold(self, map(bytes.hex, traces), ticket)):
            if (earlier := self._runs.pop(trace, None)) and earlier[0] is not ticket.lease:
                earlier[0].release(self, trace.hex())
            self._runs[trace] = ticket.lease, time.monotonic()

    def quiet_for(self, seconds: float) -> dict[bytes, float]:
        """With when each was last seen."""
        horizon, seen = time.monotonic() - seconds, ((trace, at) for trace, (_, at) in self._runs.items())
        return dict(takewhile(lambda each: each[1] <= horizon, seen))

    def release(self, quiet: dict[bytes, float], settled: Iterable[bytes]) -> None:
        """Those that have not been seen again since they were `quiet`."""
        for trace in settled:
            if self._runs[trace][1] == quiet[trace]:
                self._runs.pop(trace)[0].release(self, trace.hex())

    def by_ticket(
        self, parcels: Mapping[tuple[bytes, bytes], bytes]
    ) -> list[tuple[SourcePosition | None, list[bytes]]]:
        """Parcels, given by trace and key, under the tickets to send them on with."""
        groups: dict[OffsetTracker[Any] | None, list[tuple[str, bytes]]] = defaultdict(list)
        for (trace, _), parcel in parcels.items():
            groups[self._runs[trace][0] if trace in self._runs else None].append((trace.hex(), parcel))
        return [
            (lease.ticket_for(dict(own)) if lease else None, [parcel for _, parcel in own])
            for lease, own in groups.items()
        ]
