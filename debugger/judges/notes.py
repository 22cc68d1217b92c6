"""Saves a judge's verdicts in the store, as findings of severity `note`."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.opening import opened
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.reader import read_store
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.writer import Writer


def record(store: Location, type_: str, notes: Sequence[Finding]) -> None:
    """Write the notes that differ from what is stored. A `withdrawn` note means that the case passed."""
    with read_store(store) as reader:
        stored = {finding.id: finding.summary for finding in reader.findings(wanted=FindingFilter(type=type_))}
    # Calls with no span of their own may share a note, and then one failure outweighs the passes.
    latest = {note.id: note for note in sorted(notes, key=lambda note: (not note.withdrawn, note.summary))}
    changed = [note for id, note in latest.items() if stored.get(id) != (None if note.withdrawn else note.summary)]
    if not changed:
        return
    revision = time.time_ns() // 1000
    with opened(store, write=True) as db:
        Writer(db).write([WriteBatch.of("judge", [], [replace(note, revision=revision) for note in changed])])
