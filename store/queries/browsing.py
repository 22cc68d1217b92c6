"""Queries for paging through runs, searching them for a phrase, and noticing that one has changed."""

import time
from itertools import islice
from typing import NamedTuple

from capybara_collector.store.database import QueryInterruptedError
from capybara_collector.store.queries.search import Hit
from capybara_collector.store.reader import Reader, RunFilter, RunRow

SEARCH_TIMEOUT = 0.5  # seconds, for a search that someone is watching
_HITS_AT_ONCE = 64
_SAMPLED_BODIES = 2000


class Found(NamedTuple):
    """The result of a phrase search."""

    matches: list[tuple[RunRow, Hit]]  # the newest run first
    more: bool  # whether there are matches past the limit
    gave_up: bool  # older text was left unread


def find_phrase(
    store: Reader,
    phrase: str,
    wanted: RunFilter,
    limit: int | None,
    timeout: float | None,
    skip: int = 0,
    by_start: bool = True,
) -> Found:
    """Find the wanted runs that contain the phrase.

    With a limit, those whose text was stored last are returned, less the first `skip`. It gives up after `timeout`
    seconds. Without `by_start` they stay in the order found, which a greater limit does not change.
    """
    where, values = store.conditions(wanted)
    hits: dict[int, Hit] = {}
    runs: list[RunRow] = []

    def keep_wanted(keys: list[int]) -> None:
        among = f"{where} AND id IN ({','.join(map(str, keys))})"
        runs.extend(sorted(store.select_runs(among, values, wanted.hide_muted), key=lambda run: keys.index(run.key)))

    deadline = time.monotonic() + (timeout or float("inf"))
    source, gave_up = store.search(phrase), False
    while not gave_up and (limit is None or len(runs) <= limit):
        keys = []
        try:
            with store.db.interruptible(lambda: time.monotonic() > deadline):
                for hit in islice(source, _HITS_AT_ONCE):
                    hits[hit.run] = hit
                    keys.append(hit.run)
        except QueryInterruptedError:
            gave_up = True
        if not keys:
            break
        keep_wanted(keys)
    shown = sorted(runs[skip:limit], key=lambda run: (-run.start_ns, run.trace)) if by_start else runs[skip:limit]
    return Found([(run, hits[run.key]) for run in shown], len(runs) > skip + len(shown), gave_up)


def lacks_content(store: Reader) -> bool:
    """Whether some text was dropped before it was stored. A large store is judged by an even sample."""
    last = store.db.value("SELECT COALESCE(MAX(id), 0) FROM bodies")
    sample = range(last, 0, -(last // _SAMPLED_BODIES + 1))
    return bool(store.db.select("SELECT 1 FROM bodies WHERE id IN {rows} AND text IS NULL", sample))


def revision(store: Reader, run: int) -> str:
    """A string that changes when the run's spans, findings or scores do."""
    db = store.db
    [spans] = db.execute("SELECT COUNT(*), SUM(digest) FROM spans WHERE run = ?", [run])
    [found] = db.execute("SELECT COUNT(*), MAX(revision), SUM(withdrawn) FROM findings WHERE run = ?", [run])
    [scored] = db.execute(f"SELECT COUNT(*), MAX(time_ns) FROM {store.exact('scores')} WHERE run = ?", [run])
    return "-".join(str(part or 0) for part in (*spans, *found, *scored))


def ever_flagged(store: Reader) -> dict[int, tuple[str, bool]]:
    """Map the key of each run that has had a finding to its trace id, and whether any is not withdrawn."""
    rows = store.db.execute(
        "SELECT f.run, r.trace, MIN(f.withdrawn) FROM findings f JOIN runs r ON r.id = f.run GROUP BY f.run, r.trace"
    )
    return {key: (trace, not withdrawn) for key, trace, withdrawn in rows}
