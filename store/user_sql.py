"""Runs a query that a user or a coding agent wrote. It can only read the store, within limits of time and size."""

from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import QueryInterruptedError, QueryLimits, Row, StoreError
from capybara_collector.store.opening import opened

VIEWS = ("v_runs", "v_spans", "v_model_calls", "v_tool_calls", "v_findings", "v_scores")
MOST_ROWS = 1000
LONGEST_VALUE = 2000

_SECONDS = 5
_GRACE_SECONDS = 2
_MOST_COLUMNS = 64
_LONGEST_QUERY = 20_000
_TOO_SLOW = f"the query was stopped after {_SECONDS} s"


class Result(NamedTuple):
    """A query's columns and first rows. There is one row, or character, over a limit if more were left out."""

    columns: list[str]
    rows: list[Row]


def run_query(location: Location, query: str, rows: int) -> Result:
    """Return up to `rows` rows of one SELECT. Raises CapybaraError."""
    if len(query) > _LONGEST_QUERY or "\0" in query:
        raise CapybaraError(f"a query may have at most {_LONGEST_QUERY:,} characters, and no NUL")
    limits = QueryLimits(_SECONDS, min(rows, MOST_ROWS + 1), _MOST_COLUMNS, LONGEST_VALUE + 1)
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(_query(location, query, limits))
        except Exception as error:
            outcome.set_exception(error)

    # A database cannot be interrupted within one call of a function, so the caller does not rely on that.
    Thread(target=run, daemon=True).start()
    try:
        return outcome.result(_SECONDS + _GRACE_SECONDS)
    except TimeoutError:
        raise CapybaraError(_TOO_SLOW) from None


def view_columns(location: Location) -> str:
    """Name the store's SQL dialect, and the columns of each view."""
    dialect = "SQLite" if isinstance(location, Path) else "PostgreSQL"
    lines = [f"{view}({', '.join(run_query(location, f'SELECT * FROM {view} LIMIT 0', 1).columns)})" for view in VIEWS]
    notes = "Join on run and span_id. Times are Unix nanoseconds, flags are 0 or 1, and attributes is JSON text."
    return "\n".join([f"{dialect}. {notes}", *lines])


def _query(location: Location, query: str, limits: QueryLimits) -> Result:
    with opened(location) as db:
        try:
            return Result(*db.query_untrusted(query, limits))
        except QueryInterruptedError:
            raise CapybaraError(_TOO_SLOW) from None
        except StoreError as error:
            raise CapybaraError(f"the query was refused: {error}") from None
