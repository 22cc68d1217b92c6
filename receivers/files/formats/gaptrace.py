"""Imports gaptrace's runs.db. Runs keep their ids; evaluation scores are not imported."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from capybara_collector.pipeline.jsontext import structure
from capybara_collector.receivers.files.batch_builder import BatchBuilder
from capybara_collector.receivers.files.formats.capture import read_capture
from capybara_collector.receivers.files.formats.databases import connect, has_column
from capybara_collector.receivers.files.formats.values import BadRecordError, problem_of, time_of

_RUNS = "SELECT session_id, run_seq, pipeline, created_at, run_data FROM runs ORDER BY session_id, run_seq"


def is_gaptrace_store(path: Path) -> bool:
    return has_column(path, "runs", "run_data")


def read_runs(path: Path, builder: BatchBuilder, report: Callable[[int, str], None]) -> Iterator[None]:
    """Add the database's runs to the builder, yielding after each. Raises sqlite3.Error."""
    with closing(connect(path)) as db:
        for row in db.execute(_RUNS):
            id, text = f"s{row['session_id']}r{row['run_seq']}", str(row["run_data"])
            builder.bytes_read += len(text)
            try:
                if not isinstance(run := structure(text), dict):
                    raise BadRecordError('"run_data" is not a JSON object')
                read_capture(run | {"capture": id, "end": _time(row), "pipeline": row["pipeline"]}, builder, "gaptrace")
            except Exception as error:
                report(0, f"run {id}: {problem_of(error)}")
            yield


def _time(row: sqlite3.Row) -> int:
    try:
        moment = datetime.fromisoformat(row["created_at"])
    except (ValueError, TypeError):
        raise BadRecordError('"created_at" is not a time') from None
    # gaptrace takes a time with no zone for UTC.
    return time_of({"created_at": moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()}, "created_at")
