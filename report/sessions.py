"""Reads a session's runs as one conversation."""

from typing import NamedTuple

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.json_documents import Document, run_document
from capybara_collector.store.queries.run_ids import LATEST
from capybara_collector.store.queries.stored_run import load_runs
from capybara_collector.store.reader import Reader, RunFilter, RunRow
from capybara_collector.store.write.summary import in_groups

_SURE_PREFIX = 8  # characters of a run's id, which no session's id matches by chance


class Exchange(NamedTuple):
    """One run of a session, with what was asked and answered. A text is None if there was none, or it was dropped."""

    run: RunRow
    question: str | None
    answer: str | None
    tools: list[str]
    is_dropped: bool = False  # whether it had a question or an answer whose text was not kept


class Session(NamedTuple):
    """A session's runs, oldest first, without replays."""

    id: str
    exchanges: list[Exchange]

    @property
    def priced_usd(self) -> float:
        return sum(each.run.priced_usd for each in self.exchanges)

    @property
    def unpriced_calls(self) -> int:
        return sum(each.run.unpriced_calls for each in self.exchanges)

    @property
    def cost_usd(self) -> float | None:
        is_known = not self.unpriced_calls and any(each.run.cost_usd is not None for each in self.exchanges)
        return self.priced_usd if is_known else None


def read_session(store: Reader, id: str, everything: bool = False) -> Session | None:
    """The session with this id, or None if no run is in it."""
    found = store.runs(RunFilter(everything, session=id, hide_muted=True), ascending=True) if id else []
    rows, exchanges = {run.key: run for run in found if not run.replay_of}, []
    for keys in in_groups((key, run.spans) for key, run in rows.items()):
        for key, stored in load_runs(store.db, keys, answers=True).items():
            tools = [call.tool for call in stored.run.tool_calls]
            question, answer = stored.question(), stored.answer()
            is_dropped = (question is None and stored.question_hash()) or (answer is None and stored.answer_keys())
            exchanges.append(Exchange(rows[key], question, answer, tools, bool(is_dropped)))
    return Session(id, exchanges) if exchanges else None


def session_document(session: Session) -> Document:
    runs = [
        run_document(each.run) | {"question": each.question, "final_answer": each.answer, "tools": each.tools}
        for each in session.exchanges
    ]
    totals = {name: getattr(session, name) for name in ("cost_usd", "priced_usd", "unpriced_calls")}
    return {"session": session.id, **totals, "runs": runs}


def is_surely_run(name: str, row: RunRow) -> bool:
    """Whether a name that fits this run cannot have meant a session."""
    return name in (LATEST, row.id, row.trace) or (len(name) >= _SURE_PREFIX and name != row.session)


def find_run_or_session(store: Reader, name: str) -> RunRow | Session:
    """The stored run or the session that a name means. Raises CapybaraError."""
    try:
        row = store.resolve(name)
    except CapybaraError:
        if session := read_session(store, name):
            return session
        raise
    return row if is_surely_run(name, row) else read_session(store, name) or row
