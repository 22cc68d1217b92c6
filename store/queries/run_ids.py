"""Resolves and shortens the run ids that users type. A name from `short_id` matches that run alone."""

import re

from capybara_collector.store.database import Database

LATEST = "latest"

_SHORTEST = 8
_KEPT_WHOLE = 20
# An id that needs no quoting in a shell, and cannot be taken for an option.
_PASTEABLE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@+/%-]*")
_CAPTURE = re.compile(r"s\d+r\d+")  # a whole id: s2r3 is not short for s2r30
_LAST_CHARACTER = "\U0010ffff"


def matching(db: Database, name: str, limit: int) -> list[int]:
    """The keys of the runs whose id is `name`, or else of those whose id or trace id starts with it."""
    if not name:
        return []
    lower = name.lower()
    own = "SELECT id FROM runs WHERE own_id <> '' AND own_id BETWEEN ? AND ?"
    trace = "SELECT id FROM runs WHERE trace BETWEEN ? AND ?"
    # Hex may be typed in either case; in any other id, case matters.
    spellings = dict.fromkeys([name, lower, name.upper()] if re.fullmatch("[0-9a-f-]+", lower) else [name])
    begins = [(trace, lower, lower + _LAST_CHARACTER), *((own, each, each + _LAST_CHARACTER) for each in spellings)]
    for queries in ([(trace, lower, lower)], [(own, name, name)], [] if _CAPTURE.fullmatch(name) else begins):
        keys = {key for query, *ends in queries for (key,) in db.execute(f"{query} LIMIT {limit}", ends)}
        if keys:
            return sorted(keys)[:limit]
    return []


def short_id(db: Database, key: int, own_id: str, trace: str) -> str:
    """A short name that is unique in the store and safe to paste."""
    for full in [own_id, trace] if _PASTEABLE.fullmatch(own_id) else [trace]:
        lengths = range(_SHORTEST, len(full), 4) if len(full) > _KEPT_WHOLE else ()
        for name in [*(full[:length] for length in lengths), full]:
            if name != LATEST and matching(db, name, 2) == [key]:
                return name
    return trace
