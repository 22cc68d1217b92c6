"""Reads and writes mutes: known problems that lists, gates and webhooks ignore. Their findings are still stored."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple, Protocol

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database
from capybara_collector.store.opening import opened
from capybara_collector.store.schema import codec

_SEPARATOR = "\t"


class Scope(NamedTuple):
    """All the findings of a type, tool or service, or of a combination. An empty field matches any."""

    type: str = ""
    tool: str = ""
    service: str = ""

    @property
    def key(self) -> str:
        """What a mute of this scope holds in place of a fingerprint."""
        return "".join(_SEPARATOR + name for name in self)


class Mute(NamedTuple):
    """One muted problem or scope, with the reason and the period."""

    fingerprint: str  # or a scope's key
    reason: str
    since_ns: int
    until_ns: int | None  # None is for good
    author: str = ""

    @property
    def scope(self) -> Scope | None:
        return Scope(*self.fingerprint.split(_SEPARATOR, 3)[1:]) if self.fingerprint.startswith(_SEPARATOR) else None


class _Finding(Protocol):
    @property
    def fingerprint(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def tool(self) -> str: ...
    @property
    def service(self) -> str: ...


def mute_of(mutes: Mapping[str, Mute], finding: _Finding) -> Mute | None:
    """The mute that hides this finding, if any. `mutes` is what `in_force` returns."""
    scopes = product((finding.type, ""), (finding.tool, ""), (finding.service, ""))
    keys = (finding.fingerprint, *(Scope(*names).key for names in scopes))
    return next((mutes[key] for key in keys if key in mutes), None)


def is_muted(now: int) -> str:
    """An SQL condition that is true if the finding aliased `f` is muted."""
    muted = f"SELECT fingerprint FROM mutes WHERE ({_holds(now)})"
    scopes = f"{muted} AND SUBSTR(fingerprint, 1, 1) = '{_SEPARATOR}'"
    fields = product(*((f"f.{name}", "''") for name in Scope._fields))
    keys = ", ".join(" || ".join(f"'{_SEPARATOR}' || {field}" for field in each) for each in fields)
    # The first EXISTS is evaluated once, so that no keys are built unless some scope is muted.
    return f"(f.fingerprint IN ({muted}) OR EXISTS ({scopes}) AND EXISTS ({scopes} AND fingerprint IN ({keys})))"


def in_force(db: Database, now: int) -> dict[str, Mute]:
    """The mutes that have not expired, by fingerprint, newest first."""
    rows = db.execute(f"SELECT * FROM mutes WHERE {_holds(now)} ORDER BY since_ns DESC")  # version 1 has no author
    return {row[0]: Mute(*row) for row in rows}


def finding_scopes(db: Database) -> list[Scope]:
    """Each combination of type, tool and service that a stored finding has."""
    return [Scope(*row) for row in db.execute("SELECT DISTINCT type, tool, service FROM findings")]


def save(location: Location, mute: Mute) -> None:
    """Store a mute, replacing any earlier one of the same problem."""
    replaced = ", ".join(f"{column} = excluded.{column}" for column in Mute._fields[1:])
    _write(
        location, f"INSERT INTO mutes VALUES (?, ?, ?, ?, ?) ON CONFLICT (fingerprint) DO UPDATE SET {replaced}", mute
    )


def remove(location: Location, fingerprint: str) -> None:
    _write(location, "DELETE FROM mutes WHERE fingerprint = ?", (fingerprint,))


def _holds(now: int) -> str:
    return f"until_ns IS NULL OR until_ns > {now:d}"


def _write(location: Location, statement: str, values: tuple[Any, ...]) -> None:
    try:
        with opened(location, write=True) as db:
            db.execute(statement, codec.cleaned(values))
    except UnicodeEncodeError:
        raise CapybaraError("the reason or author is not valid UTF-8") from None
