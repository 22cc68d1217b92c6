"""Reads and writes mutes: known problems that lists, gates and webhooks ignore. Their findings are still stored."""

from typing import Any, NamedTuple

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database
from capybara_collector.store.opening import opened
from capybara_collector.store.schema import codec


class Mute(NamedTuple):
    """One muted problem, with the reason and the period."""

    fingerprint: str
    reason: str
    since_ns: int
    until_ns: int | None  # None is for good


def is_muted(now: int) -> str:
    """An SQL condition that is true if the finding aliased `f` is muted."""
    return f"f.fingerprint IN (SELECT fingerprint FROM mutes WHERE {_holds(now)})"


def in_force(db: Database, now: int) -> dict[str, Mute]:
    """The mutes that have not expired, by fingerprint, newest first."""
    rows = db.execute(f"SELECT {', '.join(Mute._fields)} FROM mutes WHERE {_holds(now)} ORDER BY since_ns DESC")
    return {row[0]: Mute(*row) for row in rows}


def save(location: Location, mute: Mute) -> None:
    """Store a mute, replacing any earlier one of the same problem."""
    replaced = ", ".join(f"{column} = excluded.{column}" for column in Mute._fields[1:])
    _write(location, f"INSERT INTO mutes VALUES (?, ?, ?, ?) ON CONFLICT (fingerprint) DO UPDATE SET {replaced}", mute)


def remove(location: Location, fingerprint: str) -> None:
    _write(location, "DELETE FROM mutes WHERE fingerprint = ?", (fingerprint,))


def _holds(now: int) -> str:
    return f"until_ns IS NULL OR until_ns > {now:d}"


def _write(location: Location, statement: str, values: tuple[Any, ...]) -> None:
    try:
        with opened(location, write=True) as db:
            db.execute(statement, codec.cleaned(values))
    except UnicodeEncodeError:
        raise CapybaraError("the reason is not valid UTF-8") from None
