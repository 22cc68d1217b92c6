"""What the scanner asks of a way to find secrets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from capybara_collector.analysis.secrets.escapes import Unescaped


class Secret(NamedTuple):
    """A secret that is known by its form, and so is worth a finding."""

    kind: str
    head: str  # the fixed prefix, with nothing of the secret part: safe to show
    text: str  # all of it: hash it, never keep it


class Match(NamedTuple):
    """A stretch of unescaped text to mask."""

    start: int
    end: int
    kind: str
    leaks: tuple[Secret, ...] = ()


@dataclass(frozen=True, eq=False)
class Rule:
    """`find` runs only on text in which hyperscan has matched one of the `candidates`."""

    find: Callable[[Unescaped], Iterator[Match]]
    candidates: tuple[str, ...]
    gates: tuple[str, ...] = ()  # for slow candidates, quick expressions: unless one matches, they are not looked for
