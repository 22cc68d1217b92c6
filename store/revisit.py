"""What is needed to judge stored runs again."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..pipeline.errors import CapybaraError
from ..pipeline.model import Finding
from ..pipeline.view import Event, Link, View
from .content import StoredRun
from .database import open_to_read

_FINDINGS = """
    SELECT span, type, severity, summary, time_ns, service, version, tool, rule, evidence, revision, withdrawn
    FROM findings WHERE run = ?
"""


class Revisit:
    """Reads one run at a time, so that it never holds back a running pipeline's checkpoints for long."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def read(self, key: int, trace: str) -> tuple[list[View], list[Finding]]:
        """A run's spans, each joined with its log events; and its findings, withdrawn ones too."""
        with self._db:
            self._db.execute("BEGIN")
            findings = [
                Finding(trace, *fields, tuple(evidence.split()), revision, bool(withdrawn))  # type: ignore[call-arg]
                for *fields, evidence, revision, withdrawn in self._db.execute(_FINDINGS, [key])
            ]
            return list(_views(trace, StoredRun(self._db, key))), findings


@contextmanager
def revisit(path: Path) -> Iterator[Revisit]:
    try:
        with closing(open_to_read(path)) as db:
            yield Revisit(db)
    except sqlite3.Error as error:
        raise CapybaraError(f"cannot use the store {path}: {error}") from error


def _views(trace: str, stored: StoredRun) -> Iterator[View]:
    for step in stored.run.tree.steps:
        own = stored.particulars(step.span)
        view = View(trace, step, own.resource, own.attributes, b"", own.status_message)
        view.events = [Event(event.name, event.time, event.attributes) for event in own.events]
        view.links = [Link(link.trace, link.span, link.attributes) for link in own.links]
        view.inputs, view.outputs = stored.inputs(step.span), stored.outputs(step.span)
        yield view
