"""Records the scores that people and judges give, straight into a store, redacted as its pipeline would."""

import re
import time
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from capybara_collector.analysis.secrets.text_masker import TextMasker
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Score
from capybara_collector.pipeline.redaction import Redaction
from capybara_collector.pipeline.scores import read_value
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store import redaction as store_redaction
from capybara_collector.store.opening import opened
from capybara_collector.store.reader import read_store
from capybara_collector.store.retention import erasures
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.writer import Writer

TRACE_ID = re.compile("(?!0{32})[0-9a-f]{32}")

_MISSPELLED_NUMBER = re.compile(r"[-+]?\d+(?:,\d+|(?:\.\d+)?\s*%|\s*/\s*\d+)")
_masker = lru_cache(8)(TextMasker)


def record_score(
    store: Location,
    trace: str,
    name: str,
    value: str | float,
    comment: str = "",
    span: str = "",
    author: str = "",
    configured: Redaction | None = None,
) -> Score:
    """Record a person's score of the run with this trace id, and return it as it was stored.

    `value` is a number, or text as the person typed it. The comment is masked, and is empty where content is dropped.
    `configured` adds to the redaction that the store has recorded. Raises CapybaraError, and then stores nothing.
    """
    return record_scores(store, [human_score(trace, name, value, comment, span, author)], configured)[0]


def name_and_value(pair: str) -> tuple[str, str]:
    """Split a typed `NAME=VALUE`. Raises CapybaraError."""
    name, equals, value = pair.partition("=")
    if not equals:
        raise CapybaraError(f"expected NAME=VALUE, such as helpful=1, not {pair[:60]!r}")
    if _MISSPELLED_NUMBER.fullmatch(value.strip()):
        raise CapybaraError(f"write {value.strip()[:60]!r} as a plain number, such as 0.8")
    return name, value


def human_score(trace: str, name: str, value: str | float, comment: str, span: str, author: str) -> Score:
    number, label = read_value(value)
    return Score(trace, name.strip(), time.time_ns(), number, label, comment.strip(), span, "human", author.strip())


def record_scores(store: Location, scores: Sequence[Score], configured: Redaction | None = None) -> list[Score]:
    """Redact and store all of these scores or none, and return them as they were stored."""
    with read_store(store) as reader:
        traces = sorted({score.trace for score in scores})
        if unknown := [trace for trace in traces if not TRACE_ID.fullmatch(trace)]:
            raise CapybaraError(f"{unknown[0][:64]!r} is not a trace id")
        if erased := erasures.erased(reader.db, traces):
            raise CapybaraError(f"the run {erased[0]} was erased from {store}")
        redactions = {trace: store_redaction.for_run(reader.db, trace, configured) for trace in traces}
    redacted = [_redacted(score, redactions[score.trace]) for score in scores]
    for score in redacted:
        if score.fault:
            raise CapybaraError(f"cannot record {score.name[:40]!r}: {score.fault}")
    with opened(store, write=True) as db:
        Writer(db).write([WriteBatch.of("score", [], scores=redacted)])
    return redacted


def redacted_content(text: str, redaction: Redaction) -> str:
    """The text with its secrets masked, or nothing where content is dropped."""
    return _masker(redaction).text(text) if text and not redaction.drops_content else ""


def _redacted(score: Score, redaction: Redaction) -> Score:
    labels = {field: _masker(redaction).text(getattr(score, field)) for field in ("name", "label", "author")}
    return replace(score, **labels, comment=redacted_content(score.comment, redaction))
