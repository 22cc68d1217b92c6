"""Full-text search. The index knows only which words a body has, so a phrase is checked against the text."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from msgspec import Struct

from capybara_collector.store.database import Database
from capybara_collector.store.schema.words import folded, unescaped, words_of

_EXCERPT_MARGIN = 60


class Hit(Struct, frozen=True):
    """A run that contains the phrase, with an excerpt around it."""

    run: int  # `RunRow.key`
    role: str
    excerpt: str


def search(db: Database, phrase: str) -> Iterator[Hit]:
    """Yield each run that has these words in this order, newest text first.

    Case and accents do not matter, and the last word is a prefix.
    """
    if not (words := words_of(normalize("NFC", phrase))):
        return
    pattern = re.compile(r"[\W_]*".join(re.escape(folded(word)) for word in words))
    seen = set()
    for body, role, stored in db.bodies.candidates(words):
        text = normalize("NFC", unescaped(stored))
        if match := pattern.search(folded(text)):
            excerpt = text[max(match.start() - _EXCERPT_MARGIN, 0) : match.end() + _EXCERPT_MARGIN]
            for (run,) in db.execute("SELECT run FROM body_runs WHERE body = ? ORDER BY run DESC", [body]):
                if run not in seen:
                    seen.add(run)
                    yield Hit(run, role, excerpt)
