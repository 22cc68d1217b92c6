"""Reads a file of any known format into a BatchBuilder. The format is detected from the content, never the name."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from capybara_collector.pipeline.errors import PermanentError
from capybara_collector.pipeline.jsontext import TOO_DEEP, is_too_deep
from capybara_collector.receivers.files.batch_builder import BatchBuilder
from capybara_collector.receivers.files.deduplication import LineDeduplicator
from capybara_collector.receivers.files.formats import capture, databases, gaptrace, go_store, otlp, replay, span_lines
from capybara_collector.receivers.files.formats.claude.transcript import Transcript, is_log_line
from capybara_collector.receivers.files.formats.values import BadRecordError, Record, problem_of
from capybara_collector.receivers.files.records import Cursor, Stream, UnreadableError, records

EXPECTED = (
    "span-per-line JSONL, agent-replay JSON, OTLP/JSON, the output of the Collector's file exporter, "
    "a Claude Code log, a RAG capture, a gaptrace runs.db or a Go capybara database"
)
# A file is rejected when this many records at its start are of no known format.
_MAX_UNRECOGNISED = 100

# Takes a line's number, or 0 for the whole file, and what is wrong there.
ReportProblem = Callable[[int, str], None]


class UnknownFormatError(PermanentError):
    """The file is in none of the formats that can be read."""

    def __init__(self, found: str) -> None:
        super().__init__(f"not a known format ({found}). Expected {EXPECTED}.")


class FileReader:
    """Reads one file, and can continue as it grows. `path` is None for standard input."""

    def __init__(
        self,
        path: Path | None,
        builder: BatchBuilder,
        report: ReportProblem,
        deduplicator: LineDeduplicator | None = None,
    ) -> None:
        self.cursor = Cursor()
        self._path = path
        self._builder = builder
        self._report = report
        self._deduplicator = deduplicator
        self._format: Callable[[Record], None] | None = None
        self._transcript: Transcript | None = None
        self._unrecognised: list[tuple[int, str]] = []

    @property
    def needs_replay(self) -> bool:
        """Whether resuming needs the earlier lines, as it does for a Claude Code log."""
        return self._transcript is not None

    def resume(self, stream: Stream, cursor: Cursor, replay_lines: bool) -> Iterator[None]:
        """Continue from a saved cursor. With `replay_lines`, first re-read the lines before it, sending nothing."""
        if replay_lines:
            for _, record in records(stream, self.cursor, finished=False):
                if self.cursor.offset > cursor.offset:
                    break
                if isinstance(record, dict) and is_log_line(record) and not is_too_deep(record):
                    with suppress(Exception):  # it was reported then
                        self._recognised(self._read_log_line)(record)
                    assert self._transcript
                    self._transcript.forget_changes()
                yield
            stream.seek(0)
        self.cursor = Cursor(cursor.offset, cursor.line, cursor.records)

    def read(self, stream: Stream, finished: bool) -> Iterator[None]:
        """Read from the cursor, yielding whenever the builder is full. The builder then has all before the cursor.

        A `finished` stream is never resumed, so spans that may still change are kept back until its end. Raises
        UnknownFormatError.
        """
        is_database = stream.peek(len(databases.MAGIC)).startswith(databases.MAGIC)
        try:
            for _ in self._read_database() if is_database else self._read_records(stream, finished):
                if self._builder.is_full:
                    self._send_changes(hold_open=finished)
                    yield
        except (UnknownFormatError, OSError):
            raise
        except Exception as error:
            self._report(self.cursor.line + 1, f"the rest cannot be read: {problem_of(error)}")
        self._send_changes(hold_open=False)

    def _read_database(self) -> Iterator[None]:
        if self._path is None:
            self._report(0, "a database cannot be read from a pipe: give its path")
            return
        try:
            if go_store.is_go_store(self._path):
                yield from go_store.read_spans(self._path, self._builder, self._report)
            elif gaptrace.is_gaptrace_store(self._path):
                yield from gaptrace.read_runs(self._path, self._builder, self._report)
            else:
                raise UnknownFormatError("a SQLite database of another kind")
        except sqlite3.Error as error:
            self._report(0, f"cannot read the database: {error}")

    def _read_records(self, stream: Stream, finished: bool) -> Iterator[None]:
        cursor, offset = self.cursor, self.cursor.offset
        is_known = cursor.records > 0
        for line, record in records(stream, cursor, finished):
            cursor.records += 1
            try:
                self._read_record(record)
            except Exception as error:
                if is_known or self._format or isinstance(error, UnreadableError):
                    self._report(line, problem_of(error))
                else:
                    self._unrecognised.append((line, problem_of(error)))
                    if len(self._unrecognised) >= _MAX_UNRECOGNISED:
                        break
            self._builder.bytes_read += cursor.offset - offset
            offset = cursor.offset
            yield
        if self._unrecognised:
            errors, self._unrecognised, self.cursor = self._unrecognised, [], Cursor()
            raise UnknownFormatError("line {}: {}".format(*errors[0]))

    def _send_changes(self, hold_open: bool) -> None:
        if self._transcript:
            for problem in self._transcript.send_changes(self._builder, hold_open):
                self._report(0, f"a span was left out: {problem}")

    def _read_record(self, record: Any) -> None:
        if isinstance(record, dict):
            read = self._recognised(self._format_of(record))
            if read != self._read_otlp and is_too_deep(record):  # OTLP's decoder leaves out only the span at fault
                raise BadRecordError(TOO_DEEP)
            read(record)
        elif isinstance(record, bytes):
            otlp.read_protobuf(record, self._builder)
            self._recognised(self._read_otlp)
        else:
            raise record if isinstance(record, BadRecordError) else BadRecordError("not a JSON object")

    def _recognised(self, read: Callable[[Record], None]) -> Callable[[Record], None]:
        self._format = read
        while self._unrecognised:
            self._report(*self._unrecognised.pop(0))
        return read

    def _format_of(self, record: Record) -> Callable[[Record], None]:
        """The reader for a record.

        Detected per record, as files get concatenated; an unclear one uses the last format.
        """
        if "run" in record and "span" in record:
            return self._read_span
        if capture.is_capture(record):
            return self._read_capture
        if is_log_line(record):
            return self._read_log_line
        if not record.keys().isdisjoint(otlp.JSON_KEYS):
            return self._read_otlp
        if "agent_name" in record:
            return self._read_replay
        if self._format:
            return self._format
        if ("run" in record or "span" in record) and ("kind" in record or "start" in record):
            return self._read_span
        if "steps" in record and ("started_at" in record or "session_id" in record):
            return self._read_replay
        raise BadRecordError('no "run" and "span", "agent_name", "resourceSpans" or "sessionId"')

    def _read_span(self, record: Record) -> None:
        self._builder.add(span_lines.ORIGIN, span_lines.read_span(record, self.cursor.records))

    def _read_capture(self, record: Record) -> None:
        capture.read_capture(record, self._builder)

    def _read_otlp(self, record: Record) -> None:
        otlp.read_json(record, self._builder)

    def _read_replay(self, record: Record) -> None:
        replay.read_trace(record, self._builder)

    def _read_log_line(self, record: Record) -> None:
        self._transcript = self._transcript or Transcript(self._path, self._deduplicator)
        self._transcript.read(record)
