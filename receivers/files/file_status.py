"""Looks up the identity, size and modification time of files."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple


class FileStatus(NamedTuple):
    """A file's identity, size and modification time, which show whether it has changed."""

    inode: int
    size: int
    modified: int  # in nanoseconds: the latest among the file and its parts, such as a database's log


Files = dict[str, FileStatus]


def statuses(paths: Iterable[str], main_file: Callable[[str], str]) -> Files:
    """The status of each path's main file. Folders and missing files are left out."""
    files: Files = {}
    for path in paths:
        if (part := _status(path)) is None:
            continue
        main = main_file(path)
        if whole := files.get(main) or (part if main == path else _status(main)):
            files[main] = whole._replace(modified=max(whole.modified, part.modified))
    return files


def _status(path: str) -> FileStatus | None:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return FileStatus(status.st_ino, status.st_size, status.st_mtime_ns)
    return None
