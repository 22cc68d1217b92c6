"""Reads and writes baseline files, which list the known problems that a CI gate ignores."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.userfiles import read_json
from capybara_collector.store.queries.findings import FindingRow
from capybara_collector.store.reader import Reader


class Entry(Struct, frozen=True, omit_defaults=True, order=True):
    """One accepted problem.

    Only the fingerprint is matched; the other fields help a reviewer. Entries from the Go capybara have a run and span
    instead.
    """

    type: str = ""
    service: str = ""
    tool: str = ""
    rule: str = ""
    fingerprint: str = ""
    run: str = ""
    span: str = ""


class Accepted(NamedTuple):
    """The fingerprints that a baseline accepts in a given store."""

    fingerprints: frozenset[str]
    unplaced: int  # entries that name an occurrence which the store does not have


class Baseline(Struct, frozen=True):
    """The contents of a baseline file."""

    version: Literal[1, 2]
    findings: list[Entry] | None  # Go writes an empty list as null.

    @classmethod
    def of(cls, findings: Iterable[FindingRow]) -> "Baseline":
        """Build a baseline from findings.

        It has no ids, times or summaries, so the same problems give the same file.
        """
        return cls(2, sorted({Entry(f.type, f.service, f.tool, f.rule, f.fingerprint) for f in findings}))

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        try:
            baseline = msgspec.convert(read_json(path), cls, strict=False)
        except msgspec.ValidationError as error:
            raise CapybaraError(f"{path} is not a baseline: {error}. --write-baseline makes one.") from None
        for number, entry in enumerate(baseline.findings or (), 1):
            if not (entry.fingerprint.strip() or (entry.run.strip() and entry.type.strip())):
                raise CapybaraError(f"{path}: entry {number} needs a fingerprint, or else a run and a type")
        return baseline

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    def accepted(self, store: Reader) -> Accepted:
        """Resolve the entries to fingerprints. An entry that names a run and span needs that finding in the store."""
        entries = self.findings or []
        fingerprints = {_plain(entry.fingerprint) for entry in entries if entry.fingerprint}
        named = {(_plain(e.run), _plain(e.span), _plain(e.type)) for e in entries if not e.fingerprint}
        placed = set()
        for finding in store.findings() if named else ():
            # The Go tool may have pinned it to another of the spans that show it, or to none.
            spans = (finding.span, finding.span_id, *finding.evidence, "")
            names = {(_plain(run), _plain(s), finding.type) for run in (finding.run, finding.trace) for s in spans}
            if matched := names & named:
                placed |= matched
                fingerprints.add(finding.fingerprint)
        return Accepted(frozenset(fingerprints), len(named - placed))


def _plain(text: str) -> str:
    return text.strip().lower()
