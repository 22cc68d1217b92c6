"""Parses the store location that a user typed, and names what is kept beside the store."""

import re
from contextlib import suppress
from pathlib import Path

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import MALFORMED, Dsn, Location, state_dir_of

_NO_PATH = r"(?i).*://|.*:[^/]*@|\s*postgres(?:ql)?:|(?:.*[\s;])?(?:host|hostaddr|dbname|password)\s*="


def names_a_server(text: str) -> bool:
    """Also where it is mistyped: as a file's name, its password would be printed."""
    return bool(re.match(_NO_PATH, text))


def parse_location(text: str, origin: str) -> Location:
    """`origin` is the option or variable that gave it."""
    if not names_a_server(text):
        return Path(text).expanduser()
    with suppress(ValueError):
        return Dsn(text)
    raise CapybaraError(f"{origin}: {MALFORMED}")


def spelled(location: Location) -> str:
    """What `parse_location` reads back. It may hold a password."""
    return location.secret if isinstance(location, Dsn) else str(location)


def is_missing(location: Location) -> bool:
    """Only a file can be seen to be, without opening it."""
    return isinstance(location, Path) and not location.exists()


def verdicts_folder(store: Location) -> Path:
    return state_dir_of(store) / "judges"
