"""Files of the state folder that cannot be used are kept beside it, as NAME.damaged-TIME, for their owner to see."""

import logging
import os
import sqlite3
import time
from pathlib import Path

_MARK = ".damaged-"

log = logging.getLogger("capybara.state")


def is_damage(error: Exception) -> bool:
    """Of an error from a SQLite file. Our statements are fixed, so a plain error means a damaged schema."""
    codes = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in codes


def damaged_name(path: Path) -> Path:
    return path.with_name(f"{path.name}{_MARK}{time.time_ns()}")


def keep_damaged(path: Path) -> Path:
    """Give a file that is about to be replaced a second name, so that its own is never missing."""
    kept = damaged_name(path)
    try:
        os.link(path, kept)
    except OSError:  # a folder, or a file system without hard links
        path.rename(kept)
    return kept


def delete_damaged(folder: Path, name: str = "*") -> None:
    """Nothing can be erased from such a file, so it goes whole."""
    for path in folder.glob(f"{name}{_MARK}*"):
        if path.is_file():
            path.unlink()
            log.warning("deleted %s, as it may hold what had to be erased or redacted", path)
