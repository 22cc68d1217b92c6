"""The runs that are not known to be worth keeping, on disk, and the ids of those that are.

Every method blocks, and all must be called from one thread.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.erasure.contracts import Erasure, Matches, Wanted
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.storage.checksums import Frames, add_checksum, strip_checksum
from capybara_collector.pipeline.storage.lmdb_environment import LmdbEnvironment, bytes_used
from capybara_collector.processors.sample.serialisation import unpack, views_in
from capybara_collector.processors.sample.settings import SampleSettings

# A run stands in one of these lines, by time. In the last two, the time is that from which it may be forgotten.
_WAITING, _OWED, _PASSED_OVER, _KEPT = b"w", b"o", b"p", b"k"
_TRACE_BYTES = 16
_TRACE_AT = 9  # in a place: after the line and the time
RUNS_AT_ONCE = 500
_SEARCHED_AT_ONCE = 50
_BYTES_AT_ONCE = 4 * 2**20


class Piece(NamedTuple):
    """One run's part of a batch."""

    key: bytes  # the same if it is sent again
    parcel: bytes
    items: int
    dollars: float
    has_root: bool


@dataclass
class Arrival:
    reasons: dict[bytes, str]  # to keep a run, by trace
    pieces: dict[bytes, Piece]  # of the other runs
    # The answer:
    known: set[bytes] = field(default_factory=set)  # the runs among `pieces` that were kept already
    newly_kept: list[str] = field(default_factory=list)  # their reasons
    refused: bool = False


class Decisions(NamedTuple):
    costly: int
    passed_over: int
    items: int  # of the runs passed over


class _Run(msgspec.Struct, array_like=True, gc=False):
    place: bytes = b""
    items: int = 0  # since it was last passed over
    dollars: float = 0.0  # summed over spans, so never less than its cost
    has_root: bool = False

    @property
    def is_kept(self) -> bool:
        return self.place[:1] in (_OWED, _KEPT)


_decode = msgspec.msgpack.Decoder(_Run).decode


class RunBuffer:
    def __init__(self, folder: Path, settings: SampleSettings) -> None:
        self._settings = settings
        self._disk = LmdbEnvironment(folder, "the runs held for sampling")
        self._tables = self._runs, self._lines, self._parcels = [
            self._disk.table(name) for name in ("runs", "lines", "parcels")
        ]
        self._frames = Frames()
        self._repairs = 0
        self.size = 0  # in bytes, as of the last write

    def admit(self, arrivals: list[Arrival]) -> None:
        with self._disk.writing() as txn:
            # Reasons first, and whether or not there is room: making room must not cost a run that has one.
            for arrival in arrivals:
                for trace, reason in arrival.reasons.items():
                    if not (run := self._read(txn, trace)).is_kept:
                        arrival.newly_kept.append(reason)
                    self._keep(txn, trace, run)
            for arrival in arrivals:
                self._add(txn, arrival)
            self.size = bytes_used(txn, self._tables)

    def decide(self, quiet_for: float | None) -> Decisions:
        """Some of the runs that have been quiet so long, or of all."""
        costly = passed_over = items = 0
        with self._disk.writing() as txn:
            for trace in self._line(txn, _WAITING, quiet_for):
                run = self._read(txn, trace)
                if self._is_costly(txn, trace, run):
                    costly += 1
                    self._keep(txn, trace, run)
                else:
                    passed_over, items, run.items = passed_over + 1, items + run.items, 0
                    self._move(txn, trace, run, _PASSED_OVER, 0 if run.has_root else self._settings.open_wait)
        return Decisions(costly, passed_over, items)

    def owed(self) -> dict[tuple[bytes, bytes], bytes]:
        """Some of the parcels of kept runs, by trace and key. They stay until they are `released`."""
        parcels: dict[tuple[bytes, bytes], bytes] = {}
        room = _BYTES_AT_ONCE
        with self._disk.writing() as txn:  # which writes only if it meets damage
            for trace in self._line(txn, _OWED):
                damaged, before = [], len(parcels)
                for key, value in self._rows(txn, trace):
                    if (parcel := self._parcel(value)) is None:
                        damaged.append(key)
                        continue
                    parcels[trace, key] = parcel
                    if (room := room - len(parcel)) < 0:
                        return parcels
                for key in damaged:
                    txn.delete(key, db=self._parcels)
                if len(parcels) == before:
                    self._keep(txn, trace, self._read(txn, trace))
        return parcels

    def parcels_after(self, key: bytes) -> dict[bytes, bytes | None]:
        """The next few of all that it holds, by key. None stands for one that is damaged."""
        parcels: dict[bytes, bytes | None] = {}
        room = _BYTES_AT_ONCE
        with self._disk.reading() as txn:
            cursor = txn.cursor(self._parcels)
            for own, value in islice(cursor, RUNS_AT_ONCE) if cursor.set_range(key + b"\0") else ():
                parcels[own] = parcel = self._parcel(value)
                if (room := room - len(parcel or b"")) < 0:
                    break
        return parcels

    def replace(self, parcels: dict[bytes, bytes | None]) -> None:
        """Those that it still holds. None deletes one."""
        with self._disk.writing() as txn:
            for key, parcel in parcels.items():
                if txn.delete(key, db=self._parcels) and parcel:
                    txn.put(key, self._frames.pack(parcel), db=self._parcels)

    def compact(self) -> None:
        self._disk.compact()

    def released(self, keys: list[tuple[bytes, bytes]]) -> None:
        with self._disk.writing() as txn:
            for _, key in keys:
                txn.delete(key, db=self._parcels)
            for trace in {trace for trace, _ in keys}:
                self._keep(txn, trace, self._read(txn, trace))

    def settled(self, traces: Iterable[str]) -> set[str]:
        """Those of these runs that wait neither for a decision nor to be forwarded."""
        with self._disk.reading() as txn:
            return {t for t in traces if self._read(txn, bytes.fromhex(t)).place[:1] not in (_WAITING, _OWED)}

    def expire(self) -> bool:
        """Forget some of the runs whose late window is over. True if there may be more."""
        with self._disk.writing() as txn:
            if (repairs := self._disk.repairs) != self._repairs:
                self._mend(txn)
            old = [t for line in (_PASSED_OVER, _KEPT) for t in self._line(txn, line, self._settings.late_window)]
            for trace in old:
                self._forget(txn, trace)
            self.size = bytes_used(txn, self._tables)
        self._repairs = repairs
        return len(old) >= RUNS_AT_ONCE

    def find(self, wanted: Wanted) -> Iterator[Matches]:
        with self._disk.reading() as txn:
            traces = list(txn.cursor(self._runs).iternext(values=False))
        for start in range(0, len(traces), _SEARCHED_AT_ONCE):
            found: Matches = set()
            with self._disk.reading() as txn:
                for trace in traces[start : start + _SEARCHED_AT_ONCE]:
                    found |= wanted.matches(trace.hex(), self._steps(txn, trace))
            yield found

    def erase(self, erasure: Erasure) -> None:
        """A pruned run stays while it may yet be sent on, since a store can come before this."""
        with self._disk.writing() as txn:
            for trace in erasure.traces:
                if trace in erasure.erased or self._read(txn, bytes.fromhex(trace)).place.startswith(_PASSED_OVER):
                    self._forget(txn, bytes.fromhex(trace))
            self.size = bytes_used(txn, self._tables)
        self._disk.compact()

    def close(self) -> None:
        self._disk.close()

    def _add(self, txn: Any, arrival: Arrival) -> None:
        runs = {trace: self._read(txn, trace) for trace in arrival.pieces}
        arrival.known = {trace for trace, run in runs.items() if run.is_kept}
        # Out of the lines that room is made from, before it is made.
        for trace, run in runs.items():
            if run.is_kept:
                self._keep(txn, trace, run)
            elif run.place.startswith(_PASSED_OVER):
                self._move(txn, trace, run, _WAITING)
        if len(arrival.known) < len(runs) and not self._make_room(txn):
            arrival.refused = True
            return
        for trace, piece in arrival.pieces.items():
            if not (run := runs[trace]).is_kept:
                if txn.put(trace + piece.key, self._frames.pack(piece.parcel), overwrite=False, db=self._parcels):
                    run.items += piece.items
                    run.dollars += piece.dollars
                    run.has_root |= piece.has_root
                self._move(txn, trace, run, _WAITING)

    def _make_room(self, txn: Any) -> bool:
        while bytes_used(txn, self._tables) >= self._settings.max_disk_mib * 2**20:
            if not (spare := self._line(txn, _PASSED_OVER, 0, 8) or self._line(txn, _KEPT, 0, 8)):
                return False
            for trace in spare:
                self._forget(txn, trace)
        return True

    def _is_costly(self, txn: Any, trace: bytes, run: _Run) -> bool:
        least = self._settings.min_cost_usd * (1 - 1e-9)  # sums of floats fall a hair short
        if run.dollars < least:
            return False
        return Run(self._steps(txn, trace)).totals.priced_usd >= least

    def _steps(self, txn: Any, trace: bytes) -> list[Step]:
        parcels = filter(None, (self._parcel(value) for _, value in self._rows(txn, trace)))
        return [view.step for parcel in parcels for view in views_in(parcel)]

    def _parcel(self, value: bytes) -> bytes | None:
        return self._disk.decoded(lambda frame: self._frames.unpack(frame, lambda old: unpack([old], None)), value)

    def _mend(self, txn: Any) -> None:
        """After rows were lost: put each run back in its line, or have it wait if it is not known which that was."""
        keys = (key for table in (self._runs, self._parcels) for key in txn.cursor(table).iternext(values=False))
        placed = {place[_TRACE_AT:] for place in txn.cursor(self._lines).iternext(values=False)}
        for trace in {key[:_TRACE_BYTES] for key in keys} - placed:
            if (run := self._read(txn, trace)).place:
                txn.put(run.place, b"", db=self._lines)
            else:
                self._move(txn, trace, _Run(dollars=math.inf), _WAITING)

    def _keep(self, txn: Any, trace: bytes, run: _Run) -> None:
        if next(self._rows(txn, trace), None):
            self._move(txn, trace, run, _OWED)
        else:
            self._move(txn, trace, run, _KEPT, self._settings.open_wait)

    def _move(self, txn: Any, trace: bytes, run: _Run, line: bytes, ahead: float = 0) -> None:
        if run.place:
            txn.delete(run.place, db=self._lines)
        run.place = line + _stamp(ahead) + trace
        txn.put(run.place, b"", db=self._lines)
        txn.put(trace, add_checksum(msgspec.msgpack.encode(run)), db=self._runs)

    def _forget(self, txn: Any, trace: bytes) -> None:
        for key in [key for key, _ in self._rows(txn, trace)]:
            txn.delete(key, db=self._parcels)
        if place := self._read(txn, trace).place:
            txn.delete(place, db=self._lines)
        txn.delete(trace, db=self._runs)

    def _read(self, txn: Any, trace: bytes) -> _Run:
        return self._disk.decoded(lambda row: _decode(strip_checksum(row)), txn.get(trace, db=self._runs)) or _Run()

    def _line(self, txn: Any, line: bytes, age: float | None = None, most: int = RUNS_AT_ONCE) -> list[bytes]:
        """The first runs of a line, of those whose time is at least `age` ago."""
        end, cursor = line + (b"\xff" * 8 if age is None else _stamp(-age)), txn.cursor(self._lines)
        places = cursor.iternext(values=False) if cursor.set_range(line) else ()
        return [
            place[_TRACE_AT:] for place in [*islice(takewhile(end.__gt__, places), most)] if self._stands(txn, place)
        ]

    def _stands(self, txn: Any, place: bytes) -> bool:
        """Whether a run is in this place. Only damage makes the two disagree, and that is mended here."""
        trace = place[_TRACE_AT:]
        if not (run := self._read(txn, trace)).place:
            run = _Run(place, dollars=math.inf)  # so that its cost is worked out from its parcels
            txn.put(trace, add_checksum(msgspec.msgpack.encode(run)), db=self._runs)
        if run.place != place:
            txn.delete(place, db=self._lines)
            txn.put(run.place, b"", db=self._lines)
        return run.place == place

    def _rows(self, txn: Any, trace: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = txn.cursor(self._parcels)
        if cursor.set_range(trace):
            yield from takewhile(lambda row: row[0].startswith(trace), cursor)


def _stamp(ahead: float) -> bytes:
    return min(max(time.time_ns() + int(ahead * 1e9), 0), 2**63).to_bytes(8)
