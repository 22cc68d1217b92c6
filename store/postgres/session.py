"""Connects to PostgreSQL, and creates or migrates the store's schema. Another program's schema is never changed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.adapt import Buffer, Loader
from psycopg.conninfo import conninfo_to_dict
from xxhash import xxh32_intdigest

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import MALFORMED, Dsn
from capybara_collector.store.database import StoreError
from capybara_collector.store.schema.tables import (
    APPLICATION_ID,
    VERSION,
    Dialect,
    check_version,
    temporary_tables,
    upgrade,
)

Connection = psycopg.Connection[Any]

SCHEMA = "capybara"
WORDS = "array_to_tsvector(string_to_array(words, ' '))"
# Large values are compressed already, and rows that fit a page are quickest left in it.
TOAST = "toast_tuple_target = 8160"

_LABEL = "capybara store, schema "  # the comment on `meta`, which a dump keeps
_OLDEST_SERVER = 14
_DIALECT = Dialect(
    serial="BIGSERIAL PRIMARY KEY",
    text='TEXT COLLATE "C"',  # compared by bytes, as SQLite does, whatever the database's language
    blob="BYTEA",
    clustered="",
    additions={
        1: f"""
        ALTER TABLE bodies ADD words TEXT COLLATE "C", ADD UNIQUE (key), ALTER text SET STORAGE EXTERNAL, SET ({TOAST});
        ALTER TABLE spans ALTER outline SET STORAGE EXTERNAL, ALTER detail SET STORAGE EXTERNAL, SET ({TOAST});
        CREATE INDEX bodies_by_word ON bodies USING gin ({WORDS}) WHERE words IS NOT NULL;
        """
    },
)
# Unless the DSN says otherwise. Without them, a server that vanishes would be waited for for hours.
_DEFAULTS = {
    "fallback_application_name": "capybara",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_SETTINGS = f"SET search_path = {SCHEMA}; SET jit = off; SET work_mem = '32MB'"
# A writer looks rows up by key, so it must not cache the scan plans that suited its tables while they were small.
# The timeout frees the locks of a writer that has frozen.
_WRITER_SETTINGS = """
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET idle_in_transaction_session_timeout = '2min';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_USE_ANOTHER = "Name another database with -db, CAPYBARA_DB or the postgres exporter's dsn."


class LockedError(StoreError):
    """Another session kept a lock for too long."""


class _SumLoader(Loader):
    """Reads NUMERIC as int, since the server returns sums of integers in that type."""

    def load(self, data: Buffer) -> int:
        return int(bytes(data))


def connect(dsn: Dsn, write: bool, timeout: float) -> Connection:
    """Open a configured connection. A writer migrates the schema, and waits `timeout` seconds for locks."""
    try:
        given = conninfo_to_dict(dsn.secret)
    except (psycopg.Error, UnicodeError):  # their messages quote the DSN
        raise CapybaraError(f"libpq cannot read the DSN of {dsn}: {MALFORMED}") from None
    parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
    with translated():
        db = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **parameters)
        try:
            db.adapters.register_loader("numeric", _SumLoader)
            _check_server(db, dsn)
            db.execute(_SETTINGS)
            version = _stored_version(db, dsn)
            if write:
                if version < VERSION:
                    _migrate(db, dsn)
                db.execute(f"SET lock_timeout = {timeout * 1000:.0f}; {_WRITER_SETTINGS}")
            elif not version:
                check_version(dsn, version)
            else:
                # A session that may make no temporary table can still read all that the store has.
                with suppress(psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction):
                    for statement in temporary_tables(_DIALECT, version):
                        db.execute(statement)
        except BaseException:
            db.close()
            raise
    return db


def locking(name: str, shared: bool = False) -> str:
    """The statement that takes a lock until the transaction ends."""
    return f"SELECT pg_advisory_xact_lock{'_shared' * shared}({APPLICATION_ID}, {xxh32_intdigest(name.encode()) >> 1})"


@contextmanager
def translated() -> Iterator[None]:
    """Turn the driver's errors into StoreError. The cause is dropped, because its details quote rows."""
    try:
        yield
    except psycopg.DataError as error:  # even its first line may quote a value
        raise StoreError(f"the server refused a value ({type(error).__name__})") from None
    except psycopg.errors.LockNotAvailable:
        raise LockedError("another session holds a lock (lock timeout)") from None
    except psycopg.Error as error:
        first_line = (error.diag.message_primary or str(error)).partition("\n")[0]
        raise StoreError(re.sub(r"^connection (failed|is bad): |(?<= ) +", "", first_line)) from None


def _check_server(db: Connection, dsn: Dsn) -> None:
    if (version := db.info.server_version // 10_000) < _OLDEST_SERVER:
        raise CapybaraError(f"{dsn} is on PostgreSQL {version}, and the store needs {_OLDEST_SERVER} or later.")
    if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
        raise CapybaraError(
            f"{dsn} has the encoding {encoding}, and the store needs UTF8. "
            "Make a database with: createdb --encoding=UTF8 --template=template0 NAME"
        )


def _stored_version(db: Connection, dsn: Dsn) -> int:
    """The store's schema version, or 0 if the schema is missing or empty."""
    query = f"""
        SELECT c.relname, CASE c.relname WHEN 'meta' THEN obj_description(c.oid, 'pg_class') END,
            has_schema_privilege(n.oid, 'USAGE')
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = '{SCHEMA}'
        ORDER BY c.relname = 'meta' DESC LIMIT 1
    """
    if not (row := db.execute(query).fetchone()):
        return 0
    _, comment, may_use = row
    if not (label := re.fullmatch(rf"{_LABEL}(\d+)", comment or "")):
        raise CapybaraError(
            f"the schema {SCHEMA} in {dsn} belongs to another program, and was left untouched. {_USE_ANOTHER}"
        )
    if not may_use:  # which the server would report as tables that do not exist
        raise CapybaraError(f"the user of {dsn} has no USAGE on the schema {SCHEMA}.")
    if (version := int(label[1])) > VERSION:
        check_version(dsn, version)
    return version


def _migrate(db: Connection, dsn: Dsn) -> None:
    db.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    db.execute(locking("schema"))
    # A schema that was made for us needs no right to make one, which IF NOT EXISTS would still ask for.
    if not db.execute(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'").fetchone():
        db.execute(f"CREATE SCHEMA {SCHEMA}")
    for statement in upgrade(_DIALECT, _stored_version(db, dsn)):
        db.execute(statement)
    db.execute(f"COMMENT ON TABLE meta IS '{_LABEL}{VERSION}'")
    db.execute("COMMIT")
