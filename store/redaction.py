"""Records in a store how its pipelines redact, for commands and viewers that write a comment to it directly."""

import re

import msgspec
from msgspec.structs import replace

from capybara_collector.pipeline.redaction import SECRETS_ONLY, Redaction
from capybara_collector.store.database import SET_META, Database

_OF_PIPELINE, _OF_COMMAND = "redaction of run", "redaction of import"
_SYNTAX = re.compile(r"\\[bBAZ]|\(\?\w+\)|[\\^$]")
_DROPPED_TEXT = """
    SELECT 1 FROM body_runs JOIN bodies ON bodies.id = body
    WHERE run = (SELECT id FROM runs WHERE trace = ?) AND text IS NULL LIMIT 1
"""


class _Recorded(msgspec.Struct):
    redaction: Redaction = SECRETS_ONLY
    lacks_patterns: bool = False


def record(db: Database, redaction: Redaction, is_one_shot: bool) -> None:
    """Save a pipeline's redaction, less any pattern that spells out the text that it hides."""
    patterns = tuple(each for each in redaction.patterns if not re.search(each, _SYNTAX.sub("", each)))
    recorded = _Recorded(replace(redaction, patterns=patterns), patterns != redaction.patterns)
    key, value = _OF_COMMAND if is_one_shot else _OF_PIPELINE, msgspec.json.encode(recorded).decode()
    if db.meta(key) != value:
        with db.transaction():
            db.execute(SET_META, (key, value))


def is_fed_by_pipeline(db: Database) -> bool:
    """Whether a standing pipeline has written to this store, and not only commands such as `import`."""
    return bool(db.meta(_OF_PIPELINE))


def for_run(db: Database, trace: str, configured: Redaction | None = None) -> Redaction:
    """How to redact new content for a run. If patterns were left out and are not `configured`, it must be dropped."""
    saved = (db.meta(key) for key in (_OF_PIPELINE, _OF_COMMAND))
    recorded = [msgspec.json.decode(each, type=_Recorded) for each in saved if each] or [_Recorded()]
    # An import says whether content is dropped only where no pipeline does.
    redaction = recorded[0].redaction | replace(recorded[-1].redaction, drops_content=False)
    cannot_mask = any(each.lacks_patterns for each in recorded) and not (configured and configured.patterns)
    must_drop = cannot_mask or bool(db.execute(_DROPPED_TEXT, [trace]))
    return redaction | Redaction(must_drop) | (configured or SECRETS_ONLY)
