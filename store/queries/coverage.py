"""Measures how much of the stored data `normalise` understood."""

from collections import Counter, defaultdict
from typing import get_args

from msgspec import Struct

from capybara_collector.analysis.gaps import Gap, gaps_of
from capybara_collector.pipeline.model import Kind
from capybara_collector.store.queries.run_filter import RunFilter
from capybara_collector.store.reader import Reader, RunRow
from capybara_collector.store.schema import codec

RUN_SAMPLE = 200  # the newest runs that are checked for gaps
SAMPLE = 20_000  # the newest untyped spans whose attributes are looked at

# A span that has one of these is of kind `other` because its convention says so: a chain, a task, an embedding.
DECLARING_KEYS = frozenset(
    {
        *("capybara.span.kind", "gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind"),
        *("llm.request.type", "ai.operationId", "langfuse.observation.type", "langsmith.span.kind"),
        *("mlflow.spanType", "mcp.method.name", "spring.ai.kind", "genkit:metadata:subtype"),
        *("mastra.span.type", "haystack.component.type", "span.type", "lk.tts_metrics", "lk.transcript_confidence"),
    }
)
# OpenTelemetry's conventions for work that is no agent's, which there is no point in mapping.
_PLAIN = "http url server client net network db rpc messaging code thread process user_agent exception error otel"


class Namespace(Struct):
    """An attribute prefix, such as `myapp`, found on spans that no convention recognised."""

    namespace: str
    spans: int
    keys: list[str]  # the commonest first
    span_names: list[str]


class CommonGap(Struct):
    """One thing that some runs' traces lack for judging, and how to supply it."""

    type: str
    summary: str
    advice: str
    runs: int
    latest_run: str


class Coverage(Struct):
    """Counts of spans by kind, of incomplete model calls, and of unrecognised attributes."""

    spans: int
    kinds: dict[str, int]
    llm_calls: int
    llm_calls_without_model: int
    llm_calls_without_tokens: int
    unmapped: list[Namespace]
    sampled: bool  # whether `unmapped` counts only the newest untyped spans
    runs_checked: int
    missing: list[CommonGap]

    @property
    def typed(self) -> int:
        return self.spans - self.kinds["other"]


def measure(store: Reader, run: int | None) -> Coverage:
    """Measure the coverage of one run, or of the whole store."""
    db = store.db
    within = "TRUE" if run is None else f"run = {run:d}"
    kinds = dict.fromkeys(get_args(Kind), 0)
    kinds.update(db.execute(f"SELECT kind, COUNT(*) FROM spans WHERE {within} AND event = 0 GROUP BY kind"))
    [(calls, nameless, unmetered)] = db.execute(
        f"""
        SELECT COUNT(*), COUNT(*) FILTER (WHERE name = ''),
            COUNT(*) FILTER (WHERE billed = 1 AND tokens_in = 0 AND tokens_out = 0)
        FROM {store.exact("calls")} WHERE {within} AND kind = 'llm'
        """
    )
    # Model spans with no counts are looked at too, in case theirs are under other names.
    unread = "kind = 'other' OR (kind = 'llm' AND tokens = 0 AND failed = 0)" if unmetered else "kind = 'other'"
    rows = db.execute(
        f"""
        SELECT name, kind, attributes, detail FROM spans WHERE {within} AND event = 0 AND ({unread})
        ORDER BY run DESC, span DESC LIMIT {SAMPLE}
        """
    )
    unmapped, sampled = _namespaces(rows), len(rows) == SAMPLE
    runs = _runs_to_check(store) if run is None else store.select_runs("WHERE id = ?", [run])
    spans, missing = sum(kinds.values()), _common_gaps(store, runs)
    return Coverage(spans, kinds, calls, nameless, unmetered, unmapped, sampled, len(runs), missing)


def _runs_to_check(store: Reader) -> list[RunRow]:
    """The newest agent runs. If there are none, the other traces may be an agent's that went unrecognised."""
    return store.runs(RunFilter(), RUN_SAMPLE) or store.runs(RunFilter(everything=True), RUN_SAMPLE)


def _common_gaps(store: Reader, runs: list[RunRow]) -> list[CommonGap]:
    found: dict[Gap, CommonGap] = {}
    for row in runs:
        for gap in gaps_of(store.load(row.key).run):
            if gap not in found:
                found[gap] = CommonGap(*gap, 0, store.short_id(row.key, row.own_id, row.trace))
            found[gap].runs += 1
    return sorted(found.values(), key=lambda each: -each.runs)


def _namespaces(rows: list[tuple[str, str, str, bytes]]) -> list[Namespace]:
    keys: dict[str, Counter[str]] = defaultdict(Counter)
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for name, kind, attributes, detail in rows:
        own = [*codec.from_json(attributes), *codec.read_detail(detail).long_attributes]
        if kind == "other" and not DECLARING_KEYS.isdisjoint(own):
            continue
        namespaces = {key: key.partition(".")[0] for key in own if key not in DECLARING_KEYS}
        for key, namespace in namespaces.items():
            keys[namespace][key] += 1
        for namespace in set(namespaces.values()):
            names[namespace][name] += 1
    found = [
        Namespace(namespace, names[namespace].total(), _commonest(keys[namespace], 20), _commonest(names[namespace], 3))
        for namespace in keys.keys() - _PLAIN.split()
    ]
    return sorted(found, key=lambda each: (-each.spans, each.namespace))


def _commonest(counts: Counter[str], limit: int) -> list[str]:
    return sorted(counts, key=lambda each: (-counts[each], each))[:limit]
