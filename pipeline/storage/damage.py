"""Quarantines damaged state files: each is kept as NAME.damaged-TIME, for the user to inspect."""

import logging
import os
import sqlite3
import time
from pathlib import Path

_MARK = ".damaged-"

log = logging.getLogger("capybara.state")


def is_damage(error: Exception) -> bool:
    """Whether an error from SQLite means that the file is damaged.

    Our statements are fixed, so a plain SQL error means a damaged schema.
    """
    codes = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in codes


def damaged_name(path: Path) -> Path:
    return path.with_name(f"{path.name}{_MARK}{time.time_ns()}")


def keep_damaged(path: Path) -> Path:
    """Hard-link a file that is about to be replaced under its quarantine name, so that its path is never missing."""
    kept = damaged_name(path)
    try:
        os.link(path, kept)
    except OSError:  # a folder, or a file system without hard links
        path.rename(kept)
    return kept


def delete_damaged(folder: Path, name: str = "*") -> None:
    """Delete a folder's quarantined files. Erasure and redaction cannot edit them, so they are removed whole."""
    for path in folder.glob(f"{name}{_MARK}*"):
        if path.is_file():
            path.unlink()
            log.warning("deleted %s, as it may hold what had to be erased or redacted", path)
