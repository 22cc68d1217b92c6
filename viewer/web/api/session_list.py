"""The list of sessions, and one session as a conversation."""

from collections import Counter

from capybara_collector.report import units
from capybara_collector.report.json_documents import Document, run_list_document
from capybara_collector.report.sessions import read_session
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.aggregate.sessions import sessions
from capybara_collector.store.reader import Reader, RunFilter
from capybara_collector.viewer.web.api.query import Query, RequestError, page, run_filter

_PAGE = 100


def list_sessions(store: Reader, query: Query) -> Document:
    limit, offset = page(query, _PAGE)
    found, total = sessions(RunTable(store), run_filter(query), limit, offset)
    firsts = {run.key: run for run in store.runs(RunFilter(True, keys=tuple(each.first_run for each in found)))}
    rows = [
        {name: getattr(each, name) for name in ("id", "runs", "failed_runs", "flagged_runs")}
        | {"last": units.iso_time(each.last_start_ns), "cost": units.cost(each)}
        | {"label": (first := firsts[each.first_run]).label, "user": first.user_id, "service": first.service}
        for each in found
    ]
    return {"sessions": rows, "total": total, "more": offset + len(rows) < total}


def one_session(store: Reader, query: Query) -> Document:
    if not (session := read_session(store, id := query.get("id", ""))):
        raise RequestError(404, f"no run is in a session named {id!r}")
    runs = [
        run_list_document(each.run)
        | {"question": each.question, "answer": each.answer, "tools": [*Counter(each.tools).items()]}
        | {"is_dropped": each.is_dropped}
        for each in session.exchanges
    ]
    return {"id": session.id, "cost": units.cost(session), "runs": runs}
