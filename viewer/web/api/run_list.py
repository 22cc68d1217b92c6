"""The list of runs, and the values that its filters can take."""

from msgspec.structs import replace

from capybara_collector.report.json_documents import Document, run_list_document
from capybara_collector.store.aggregate.counts import run_counts
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.queries import browsing, keys, run_ids
from capybara_collector.store.queries.run_filter import LABELS, LISTS
from capybara_collector.store.reader import Reader, RunFilter
from capybara_collector.viewer.web.api.query import Query, RequestError, page, run_filter

_PAGE = 100
_SHORTEST_ID = 4  # characters
_IDS = 10
_SORTED_MATCHES = 1000
_SUGGESTIONS = 50


def list_runs(store: Reader, query: Query) -> Document:
    (limit, offset), wanted = page(query, _PAGE), run_filter(query)
    order = query.get("sort") or "start", query.get("order") == "asc"
    if phrase := query.get("q", "").strip():
        return _search(store, phrase, query, order)
    rows = store.runs(wanted, limit + 1, offset, *order)
    return {
        "runs": [*map(run_list_document, rows[:limit])],
        "more": len(rows) > limit,
        "why_empty": "" if rows or offset else keys.why_empty(store, replace(wanted, status=None)),
    } | ({} if query.get("total") == "no" else count_runs(store, query))


def count_runs(store: Reader, query: Query) -> Document:
    wanted = run_filter(query)
    if wanted.everything or not store.db.has_all_tables:
        return {"total": store.count_runs(wanted)}
    # A list has replays. Rollups count a large store sooner than SQL does.
    return {"total": sum(run_counts(RunTable(store), replace(wanted, count_replays=True)).values())}


def suggestions(store: Reader, query: Query) -> list[str]:
    """The commonest values of the filter named `key`."""
    match key := query.get("key", ""):
        case "score":
            return keys.score_names(store)
        case "where":
            return [
                f"{name}="
                for name in ("tag", "agent", "project", "prompt_version", "tool", *keys.attribute_keys(store))
            ]
    if key not in (*LABELS, *LISTS):
        raise RequestError(400, f"there is no filter named {key!r}")
    within = RunFilter(service=query.get("service") or None, hide_muted=True)
    return [value for (value,) in run_counts(RunTable(store), within, [key], _SUGGESTIONS) if value]


def _search(store: Reader, phrase: str, query: Query, order: tuple[str, bool]) -> Document:
    """The runs whose id starts with the phrase, then those that have it in a message."""
    (limit, offset), wanted = page(query, _PAGE), run_filter(query)
    timeout = None if query.get("thorough") else browsing.SEARCH_TIMEOUT
    is_sorted = order != ("start", False)
    most, skip = (_SORTED_MATCHES, 0) if is_sorted else (offset + limit, offset)
    found = browsing.find_phrase(store, phrase, wanted, most, timeout, skip)
    rows, hits = [row for row, _ in found.matches], {hit.run: hit for _, hit in found.matches}
    if is_sorted:
        rows = store.runs(replace(wanted, keys=tuple(hits)), limit, offset, *order)
    ids = run_ids.matching(store.db, phrase, _IDS)
    named = store.runs(replace(wanted, keys=tuple(ids), everything=True)) if ids and not offset else []
    named = [row for row in named if row.key not in hits and (len(phrase) >= _SHORTEST_ID or row.id == phrase)]
    return {
        "runs": [
            *(run_list_document(row) | {"role": "id", "excerpt": row.id} for row in named),
            *(run_list_document(row) | {"role": hits[row.key].role, "excerpt": hits[row.key].excerpt} for row in rows),
        ],
        "more": offset + limit < len(hits) if is_sorted else found.more,
        "sorted_among": _SORTED_MATCHES if is_sorted and found.more else None,
        "gave_up": found.gave_up,
        "lacks_content": browsing.lacks_content(store),
    }
