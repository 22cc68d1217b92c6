"""Opens the store's file, and leaves alone any file that is not one."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ...pipeline.errors import CapybaraError
from ..database import AbandonedError, StoreError
from ..older import stand_ins
from ..schema import APPLICATION_ID, VERSION, Dialect, check_version, upgrade

BUSY_SECONDS = 1.0
_OPEN_SECONDS = 10.0
_ELSEWHERE = "Move it away, or name another file with -db, CAPYBARA_DB or the sqlite exporter's path."
_DIALECT = Dialect(
    serial="INTEGER PRIMARY KEY",
    text="TEXT",
    blob="BLOB",
    clustered="WITHOUT ROWID",
    additions={
        1: """
        CREATE TABLE body_keys (prefix BLOB NOT NULL, body BIGINT NOT NULL, PRIMARY KEY (prefix, body)) WITHOUT ROWID
        """
    },
)


def open_to_write(path: Path) -> sqlite3.Connection:
    """Create the store or bring it up to date. Raises CapybaraError, OSError or sqlite3.Error."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
    if not _stored_version(path):
        path.chmod(0o600)
    db = _connect(path, "mode=rw")
    try:
        _prepare(db)
    except BaseException:
        db.close()
        raise
    return db


def open_to_read(path: Path) -> sqlite3.Connection:
    if not (version := _stored_version(path) if path.exists() else 0):
        check_version(path, version)
    # SQLite cannot make its log in a read-only folder, and beside a read-only file it would leave one that no writer
    # can use. With no log there, nobody is writing.
    frozen = not _has_log(path) and not all(os.access(each, os.W_OK) for each in (path, path.resolve().parent))
    db = _connect(path, "immutable=1" if frozen else "mode=ro")
    for statement in stand_ins(_DIALECT, version):
        db.execute(statement)
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        interrupted = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT
        raise (AbandonedError if interrupted else StoreError)(str(error)) from error


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    db = sqlite3.connect(uri, timeout=BUSY_SECONDS, isolation_level=None, cached_statements=256, uri=True)
    db.execute("PRAGMA temp_store = MEMORY")
    return db


def _has_log(path: Path) -> bool:
    return Path(f"{path.resolve()}-wal").exists()


def _stored_version(path: Path) -> int:
    """0 for an empty file. Reads through SQLite, because closing the file ourselves would drop its locks."""
    if not path.is_file():
        raise CapybaraError(f"{path} is not a file. {_ELSEWHERE}")
    logged = _has_log(path)
    try:
        with closing(_connect(path, "immutable=1")) as db:
            db.execute("PRAGMA writable_schema = ON")  # else a checkpoint under way looks like damage
            db.execute("BEGIN")
            owner, version, changes = (pragma(db, n) for n in ("application_id", "user_version", "schema_version"))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        raise CapybaraError(f"{path} is not a database, and was left untouched. {_ELSEWHERE}") from None
    # SQLite takes any file of one byte for an empty one.
    size = path.stat().st_size
    if not (owner or version or changes or (logged and size) or size == 1):
        return 0
    if owner != APPLICATION_ID:
        raise CapybaraError(
            f"{path} belongs to another program (the Go capybara uses the same name), and was left untouched. "
            + _ELSEWHERE
        )
    if logged and version <= VERSION:
        with closing(_connect(path, "mode=ro")) as db:
            version = pragma(db, "user_version")
    if version > VERSION:
        check_version(path, version)
    return version


def _prepare(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _OPEN_SECONDS
    while True:
        try:
            # Before WAL mode, so that the file's own header says whose it is from the first commit on.
            if pragma(db, "user_version") < VERSION:
                _migrate(db)
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Another process is creating the store too, and SQLite does not wait to change the journal mode.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA cache_size = -8192")
    db.execute("PRAGMA wal_autocheckpoint = 4096")
    db.execute("PRAGMA journal_size_limit = 67108864")
    db.execute("PRAGMA secure_delete = ON")


def _migrate(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA page_size = 8192")
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    with transaction(db):
        for statement in upgrade(_DIALECT, pragma(db, "user_version")):
            db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {VERSION}")
