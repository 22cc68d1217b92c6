"""Makes a long history of Claude Code logs from copies of real ones, each with its own ids, dates and projects."""

import re
from datetime import date, timedelta
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

_ID = re.compile(rb"\b[0-9a-f]{8}(?=(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|(?<=msg_|req_)\w{8}|(?<=toolu_)\w{8}")
_DAY = re.compile(rb'(?<="timestamp":")\d{4}-\d\d-\d\d')


def make(projects: Path, logs: Path, megabytes: float) -> int:
    """Fill the folder with about that many megabytes, and return the number of copies."""
    originals = {path.relative_to(logs): path.read_bytes() for path in logs.rglob("*") if path.is_file()}
    copies = max(round(megabytes * 1e6 / sum(map(len, originals.values()))), 1)
    for name, data in originals.items():
        pieces = re.split(b"(%s|%s)" % (_ID.pattern, _DAY.pattern), data)
        for copy in range(copies):
            changed = cache(partial(_changed, copy))
            path = projects / f"{copy}{_ID.sub(lambda id: changed(id[0]), bytes(name)).decode()}"  # noqa: B023
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"".join(changed(piece) if n % 2 else piece for n, piece in enumerate(pieces)))
    return copies


def _changed(copy: int, id_or_day: bytes) -> bytes:
    if b"-" in id_or_day:
        return str(date.fromisoformat(id_or_day.decode()) - timedelta(days=copy)).encode()
    return sha256(b"%d %s" % (copy, id_or_day)).hexdigest()[:8].encode()
