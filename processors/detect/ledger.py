"""The steps and verdicts of recent runs, on disk. It holds outlines and signals, never content.

Every method blocks, and all must be called from one thread.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import msgspec

from ...pipeline.errors import RetryableError
from ...pipeline.model import Step
from .verdict import Verdict

encode = msgspec.msgpack.Encoder().encode
_decode_steps = msgspec.msgpack.Decoder(list[Step]).decode
_decode_verdict = msgspec.msgpack.Decoder(Verdict).decode

_STAMP = 8  # bytes of a time in nanoseconds, which makes keys unique and orders them
_REMAP_AFTER = 8 * 2**20
_EXPIRIES_AT_ONCE = 2000


class Record(NamedTuple):
    steps: list[Step]
    stamp: bytes  # of its latest write
    verdict: Verdict


class Ledger:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Twice the room, so that expiry starts long before a write would be refused.
        self._env = lmdb.open(str(folder), map_size=2 * max_bytes, max_dbs=4, mode=0o600, readahead=False)
        self._steps = self._env.open_db(b"steps")  # trace + stamp: the run's steps in one batch
        self._unjudged = self._env.open_db(b"unjudged")  # trace: the stamp of its latest steps
        self._verdicts = self._env.open_db(b"verdicts")  # trace
        self._ages = self._env.open_db(b"ages")  # stamp + trace, for each time that it was closed
        self._clock = 0
        self._mapped = 0

    def add(self, batches: list[Mapping[str, bytes]]) -> None:
        """Each batch maps traces to their encoded steps."""
        with self._writing() as txn:
            for batch in batches:
                self._clock = max(self._clock + 1, time.time_ns())
                stamp = self._clock.to_bytes(_STAMP)
                runs = [(bytes.fromhex(trace), steps) for trace, steps in batch.items()]
                txn.cursor(self._steps).putmulti([(trace + stamp, steps) for trace, steps in runs])
                txn.cursor(self._unjudged).putmulti([(trace, stamp) for trace, _ in runs])
                self._mapped += sum(map(len, batch.values()))
        if self._mapped > _REMAP_AFTER:
            # Pages once read would otherwise count as this process's memory for good.
            self._env.set_mapsize(self._env.info()["map_size"])
            self._mapped = 0

    def unjudged(self, most: int | None = None) -> list[str]:
        with self._env.begin(self._unjudged) as txn:
            keys = txn.cursor().iternext(values=False)
            return [bytes(key).hex() for key in islice(keys, most)]

    def read(self, traces: Iterable[str]) -> dict[str, Record]:
        records = {}
        with self._env.begin() as txn:
            for trace in traces:
                key = bytes.fromhex(trace)
                rows = list(self._rows(txn, key))
                verdict = txn.get(key, db=self._verdicts)
                records[trace] = Record(
                    [step for _, steps in rows for step in _decode_steps(steps)],
                    rows[-1][0][-_STAMP:] if rows else b"",
                    _decode_verdict(verdict) if verdict else Verdict(),
                )
        return records

    def record(self, verdicts: Mapping[str, Verdict], closed: Mapping[str, bytes]) -> None:
        """Save verdicts, and close each run that has had no steps since the stamp given."""
        with self._writing() as txn:
            for trace, verdict in verdicts.items():
                txn.put(bytes.fromhex(trace), encode(verdict), db=self._verdicts)
            for trace, stamp in closed.items():
                key = bytes.fromhex(trace)
                if txn.get(key, db=self._unjudged) == stamp:
                    txn.delete(key, db=self._unjudged)
                    txn.put(stamp + key, b"", db=self._ages)

    def expire(self, window: float) -> bool:
        """Forget some of the closed runs that are older than `window` or past the size. True if more remain."""
        horizon = max(time.time_ns() - int(window * 1e9), 0).to_bytes(_STAMP)
        with self._writing() as txn:
            crowded = self._size(txn) > self._max_bytes
            oldest = islice(txn.cursor(self._ages).iternext(values=False), _EXPIRIES_AT_ONCE)
            old = [age for age in map(bytes, oldest) if crowded or age < horizon]
            for age in old:
                stamp, trace = age[:_STAMP], age[_STAMP:]
                txn.delete(age, db=self._ages)
                keys = [key for key, _ in self._rows(txn, trace)]
                if keys and keys[-1] == trace + stamp:
                    for key in keys:
                        txn.delete(key, db=self._steps)
                    txn.delete(trace, db=self._verdicts)
        return len(old) == _EXPIRIES_AT_ONCE

    def close(self) -> None:
        self._env.close()

    def _rows(self, txn: Any, trace: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = txn.cursor(self._steps)
        if cursor.set_range(trace):
            yield from takewhile(lambda row: row[0].startswith(trace), cursor)

    def _size(self, txn: Any) -> int:
        stats = [txn.stat(table) for table in (self._steps, self._verdicts, self._ages)]
        return sum(s["psize"] * (s["leaf_pages"] + s["branch_pages"] + s["overflow_pages"]) for s in stats)

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        try:
            with self._env.begin(write=True) as txn:
                yield txn
        except lmdb.Error as error:
            raise RetryableError(f"cannot write the state of open runs: {error}") from error
