"""Indexes model calls, so that the runs which describe one call find each other.

A span has a key for each unique id, and one for its token counts and the time at which it ended. A shared key only
makes two spans candidates: `analysis.calls.identity` decides whether they are one call.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from xxhash import xxh3_64_intdigest

from capybara_collector.analysis.calls.identity import MAX_SKEW_NS, is_unique
from capybara_collector.pipeline.model import Step
from capybara_collector.store.database import Database
from capybara_collector.store.write.batch import WriteBatch

# Past this, a key's new spans are compared with those it has, but not with each other. A server may repeat one id.
MAX_SPANS_PER_KEY = 256

_SLOT_BITS = 36  # about a minute
_HALF_SKEW_NS = MAX_SKEW_NS // 2
_BY_ID = 0  # in the place of a library, since spans with one id are candidates even if one library made them
_LOCK = "call_keys"

_Holder = tuple[int, str, int]  # a run's key, a span's id and a hash of its library


def index_calls(db: Database, batches: Sequence[WriteBatch], runs: Mapping[str, int]) -> set[int]:
    """Index the batches' model calls, and return the other runs whose totals they may change.

    Call it last in a transaction: writers take turns from here to the commit, so that none misses another's calls.
    """
    arrived: dict[int, set[_Holder]] = defaultdict(set)
    for batch in batches:
        for record in batch.records:
            if (step := record.step).kind == "llm":
                for key, library in _keys(step):
                    arrived[key].add((runs[record.trace], step.span, library))
    if not arrived:
        return set()
    db.lock(_LOCK)
    stored: dict[int, set[_Holder]] = defaultdict(set)
    for key, run, span, library in db.select(
        "SELECT key, run, span, library FROM call_keys WHERE key IN {rows}", list(arrived)
    ):
        stored[key].add((run, span, library))
    new, shared = [], []
    affected: set[int] = set()
    for key, holders in arrived.items():
        if len(holders) == 1 and key not in stored:
            new.append((key, *holders.pop()))
            continue
        known = stored[key]
        added = sorted(holders - known)[: MAX_SPANS_PER_KEY - len(known)]
        new += [(key, *holder) for holder in added]
        if _are_candidates(known | holders):
            # Spans that did not fit in the index change nothing for those that did.
            concerned = holders | known if added or not known.isdisjoint(holders) else holders
            shared += [(run, key, span) for run, span, _ in concerned]
            affected.update(run for run, _, _ in concerned)
    db.load("call_keys", ("key", "run", "span", "library"), new)
    db.upsert("shared_keys", ("run", "key", "span"), shared, "run, key, span", "DO NOTHING")
    return affected.difference(runs[record.trace] for batch in batches for record in batch.records) if shared else set()


def forget_calls(db: Database, runs: Sequence[int]) -> set[int]:
    """Remove these runs from the index, and return the other runs that shared a key with them."""
    db.lock(_LOCK)
    db.select("DELETE FROM call_keys WHERE run IN {rows}", runs)
    keys = {key for (key,) in db.select("DELETE FROM shared_keys WHERE run IN {rows} RETURNING key", runs)}
    return {run for (run,) in db.select("SELECT run FROM shared_keys WHERE key IN {rows}", list(keys))}


def _keys(step: Step) -> list[tuple[int, int]]:
    """The span's keys, each with the hash of its library."""
    ids = (step.response_id, step.request_id)
    keys = [(xxh3_64_intdigest(id.encode()) >> 1, _BY_ID) for id in ids if id and is_unique(id)]
    # A file with no times has small numbers in their place, which say nothing about other files.
    if (usage := step.usage) and (usage.input or usage.output) and step.end >> _SLOT_BITS + 20:
        counts, library = (usage.input * 1_000_003 + usage.output) % 2**34, xxh3_64_intdigest(step.scope.encode())
        # Near a slot's edge a span is in both slots. The slot comes first, so that new keys go on the same pages.
        for slot in {step.end - _HALF_SKEW_NS >> _SLOT_BITS, step.end + _HALF_SKEW_NS >> _SLOT_BITS}:
            keys.append((-(slot << 34 | counts), library >> 33 | 1))
    return keys


def _are_candidates(holders: Iterable[_Holder]) -> bool:
    runs, _, libraries = map(set, zip(*holders, strict=True))
    return len(runs) > 1 and (len(libraries) > 1 or _BY_ID in libraries)
