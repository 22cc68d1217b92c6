"""Reads a file of any known format into an outbox. Formats are told by their content, never by a name."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...pipeline.errors import PermanentError
from .formats import otlp, replay, span_lines
from .formats.claude import Transcript, is_log_line
from .formats.values import BadRecordError, Record
from .outbox import Outbox
from .records import Cursor, Stream, UnreadableError, records

EXPECTED = (
    "not a known format. Expected span-per-line JSONL, agent-replay JSON, OTLP as JSON or as the Collector's "
    "file exporter writes it, a Claude Code log, or a Go capybara database"
)
# A file is given up as foreign when this many records from its start are of no known format.
_PATIENCE = 100

# Takes a line's number, or 0 for the whole file, and what is wrong there.
Report = Callable[[int, str], None]


class FileReader:
    """One file, over any number of reads. `path` is None for standard input."""

    def __init__(self, path: Path | None, outbox: Outbox, report: Report) -> None:
        self.cursor = Cursor()
        self._path = path
        self._outbox = outbox
        self._report = report
        self._format: Callable[[Record], None] | None = None
        self._transcript: Transcript | None = None
        self._doubts: list[tuple[int, str]] = []

    def read(self, stream: Stream, finished: bool) -> Iterator[None]:
        """Reads on from the cursor. It pauses whenever the outbox is full, with all before the cursor in it."""
        cursor, outbox = self.cursor, self._outbox
        offset = cursor.offset
        for line, record in records(stream, cursor, finished):
            cursor.records += 1
            try:
                self._read_record(record)
            except PermanentError as error:
                if self._format or isinstance(error, UnreadableError):
                    self._report(line, str(error))
                else:
                    self._doubts.append((line, str(error)))
                    if len(self._doubts) >= _PATIENCE:
                        break
            outbox.bytes_read += cursor.offset - offset
            offset = cursor.offset
            if outbox.is_full:
                self._send_changes()
                yield
        self._send_changes()
        if self._doubts:
            self._report(0, f"{EXPECTED} (line {self._doubts[0][0]}: {self._doubts[0][1]})")
            self._doubts.clear()

    def _send_changes(self) -> None:
        if self._transcript:
            self._transcript.send_changes(self._outbox)

    def _read_record(self, record: Any) -> None:
        if isinstance(record, BadRecordError):
            raise record
        if isinstance(record, bytes):
            otlp.read_protobuf(record, self._outbox)
            self._recognised(self._read_otlp)
        elif not isinstance(record, dict):
            raise BadRecordError("not a JSON object")
        else:
            self._recognised(self._format_of(record))(record)

    def _recognised(self, read: Callable[[Record], None]) -> Callable[[Record], None]:
        self._format = read
        while self._doubts:
            self._report(*self._doubts.pop(0))
        return read

    def _format_of(self, record: Record) -> Callable[[Record], None]:
        """Each record speaks for itself, as files get joined. One that is unclear is held to the format before it."""
        if "run" in record and "span" in record:
            return self._read_span
        if is_log_line(record):
            return self._read_log_line
        if not record.keys().isdisjoint(otlp.JSON_KEYS):
            return self._read_otlp
        if "agent_name" in record:
            return self._read_replay
        if self._format:
            return self._format
        if "run" in record or "span" in record:
            return self._read_span
        if "steps" in record and ("started_at" in record or "session_id" in record):
            return self._read_replay
        raise BadRecordError('no "run" and "span", "agent_name", "resourceSpans" or "sessionId"')

    def _read_span(self, record: Record) -> None:
        self._outbox.add(span_lines.ORIGIN, span_lines.read_span(record, self.cursor.records))

    def _read_otlp(self, record: Record) -> None:
        otlp.read_json(record, self._outbox)

    def _read_replay(self, record: Record) -> None:
        replay.read_trace(record, self._outbox)

    def _read_log_line(self, record: Record) -> None:
        self._transcript = self._transcript or Transcript(self._path)
        self._transcript.read(record)
