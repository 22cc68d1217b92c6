"""Works out which runs a gate could not judge, because their traces lack what its detectors read."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from capybara_collector.analysis.gaps import Gap, GapType, gaps_of
from capybara_collector.analysis.run import Run
from capybara_collector.store.queries.stored_run import read_steps
from capybara_collector.store.reader import Reader, RunRow
from capybara_collector.store.write.summary import in_groups

ANY = "any"
READS_USAGE = frozenset({"budget", "cache_miss", "cost_spike"})
READS_ANSWER = frozenset(
    {"improvised", "phantom_action", "unsupported_claim", "gave_up", "needs_input", "no_answer"}
    | {"unfaithful", "off_topic"}
)
_READS_TURNS = frozenset({"truncated", "model_error", "no_progress", "no_answer", "invented_argument"})
_READS_RESULTS = frozenset({"tool_error", "drift", "malformed", "empty_payload", "improvised", "unsupported_claim"})
_READS_INPUT = frozenset({"prompt_injection", "injection_followed", "secret_leak", "invented_argument"})
_READS_ARGUMENTS = frozenset({"loop", "repeated_action", "no_progress"})

# The types of finding that a run with each gap may hide.
_HIDDEN_BY: dict[GapType, frozenset[str]] = {
    "no_model_calls": _READS_TURNS | READS_USAGE | _READS_INPUT,
    "no_messages": READS_ANSWER | _READS_INPUT | _READS_ARGUMENTS,
    "no_answer": READS_ANSWER,
    "no_prompts": _READS_INPUT,
    "no_tool_results": _READS_RESULTS | _READS_INPUT,
    "no_usage": READS_USAGE,
}


class BlindSpot(Struct):
    """One reason why some runs could not be judged, and what to do about it."""

    type: str
    summary: str
    advice: str
    runs: list[str]


def blind_spots(store: Reader, rows: Sequence[RunRow], types: Collection[str]) -> list[BlindSpot]:
    """Return the gaps in these runs that could hide a finding of these types.

    `any` does not ask for token counts, which many streamed calls lack.
    """
    by_key, is_model_traced = {row.key: row for row in rows}, any(row.llm_calls for row in rows)
    found: dict[Gap, BlindSpot] = {}
    for keys in in_groups((row.key, row.spans) for row in rows):
        for key, steps in read_steps(store.db, keys).items():
            for gap in _real_gaps(run := Run(steps), by_key[key], types, is_model_traced):
                if not _hidden_by(gap, run).isdisjoint(types) or (ANY in types and gap.type != "no_usage"):
                    found.setdefault(gap, BlindSpot(*gap, [])).runs.append(by_key[key].id)
    return list(found.values())


def _hidden_by(gap: Gap, run: Run) -> frozenset[str]:
    # The agent's own output and its tools' spans can stand in for the model's, but only together.
    if gap.type == "no_model_calls" and not (run.closing_turn and (run.tool_calls or run.retrievals)):
        return _HIDDEN_BY[gap.type] | READS_ANSWER | _READS_RESULTS | _READS_ARGUMENTS
    if gap.type == "no_prompts" and not any(call.call for call in run.tool_calls):  # Results would show only there.
        return _HIDDEN_BY[gap.type] | _READS_RESULTS
    return _HIDDEN_BY[gap.type]


def _real_gaps(run: Run, row: RunRow, types: Collection[str], is_model_traced: bool) -> Iterator[Gap]:
    """Yield the run's gaps, less those where nothing was there to record."""
    root = run.tree.root
    # With no span around an agent's loop, each call is a trace, and the next model call shows how it went.
    is_one_call = root is not None and root.is_root and root.kind in ("llm", "tool", "retrieval")
    if is_one_call and is_model_traced and not run.llm_calls:
        return
    is_unanswered = "no_answer" in row.findings and (ANY in types or "no_answer" in types)
    for gap in gaps_of(run):
        if gap.type == "no_answer" and (is_unanswered or (is_one_call and run.llm_calls)):
            continue
        if not (gap.type == "no_model_calls" and root and root.failed and not run.tool_calls):
            yield gap
