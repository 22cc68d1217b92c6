"""Full-text search. The index knows only which words a body has, so a phrase is checked against the text."""

import re
from collections.abc import Iterator

from msgspec import Struct

from capybara_collector.store.database import Database
from capybara_collector.store.schema.words import unescaped, words_of

_EXCERPT_MARGIN = 60


class Hit(Struct, frozen=True):
    """A run that contains the phrase, with an excerpt around it."""

    run: int  # `RunRow.key`
    role: str
    excerpt: str


def search(db: Database, phrase: str) -> Iterator[Hit]:
    """Yield each run that has these words in this order, in any case, newest text first. The last word is a prefix."""
    if not (words := words_of(phrase)):
        return
    pattern = re.compile(r"[\W_]*".join(map(re.escape, words)))
    seen = set()
    for body, role, stored in db.bodies.candidates(words):
        text = unescaped(stored)
        if match := pattern.search(text.lower()):
            excerpt = text[max(match.start() - _EXCERPT_MARGIN, 0) : match.end() + _EXCERPT_MARGIN]
            for (run,) in db.execute("SELECT run FROM body_runs WHERE body = ? ORDER BY run DESC", [body]):
                if run not in seen:
                    seen.add(run)
                    yield Hit(run, role, excerpt)
