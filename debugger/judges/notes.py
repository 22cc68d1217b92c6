"""Keeps a judge's verdicts in the store, as findings."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from ...pipeline.errors import CapybaraError
from ...pipeline.model import Finding
from ...store.findings import FindingFilter
from ...store.reader import read_store
from ...store.writer import Delivery, Writer

_PATIENCE_MS = 20_000


def record(store: Path, type_: str, notes: Sequence[Finding]) -> None:
    """A note that is `withdrawn` stands for a pass. Only what differs from the store is written."""
    with read_store(store) as reader:
        held = {finding.id: finding.summary for finding in reader.findings(wanted=FindingFilter(type=type_))}
    # Calls with no span of their own may share a note, and then one failure outweighs the passes.
    latest = {note.id: note for note in sorted(notes, key=lambda note: (not note.withdrawn, note.summary))}
    changed = [note for id, note in latest.items() if held.get(id) != (None if note.withdrawn else note.summary)]
    if not changed:
        return
    revision = time.time_ns() // 1000
    try:
        with closing(Writer(store)) as writer:
            writer.db.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}")
            writer.write([Delivery("judge", [], [replace(note, revision=revision) for note in changed])])
    except sqlite3.Error as error:
        raise CapybaraError(f"cannot write to the store {store}: {error}") from error
