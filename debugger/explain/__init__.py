"""Explains what went into the context window of a run's final model call.

SDK captures record most of this in `capybara.*` attributes. For traced runs it is derived from the messages.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.debugger.context import CHARACTERS_PER_TOKEN, UNRECORDED, Window, section_of, windows
from capybara_collector.debugger.explain.captured_facts import CapturedFacts
from capybara_collector.debugger.explain.explanation import (
    Cache,
    Chunk,
    Explanation,
    Filter,
    History,
    HistoryMessage,
    Section,
    SemanticCache,
    Tokens,
)
from capybara_collector.debugger.explain.passages import shares_in_prompt
from capybara_collector.debugger.explain.retrievals import Retrieved
from capybara_collector.pipeline.model import Message
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.schema.words import unescaped

_SETUP = ("system", "tools", "thinking")


class _WindowContents(NamedTuple):
    """The parts of an explanation that are read differently from a capture and from a trace."""

    tokens: Tokens | None
    history: History | None
    prompt: str | None


def has_explanation(stored: StoredRun) -> bool:
    """Return whether the run has a retrieval or is a capture. For others, `explain` adds little to `windows`."""
    return bool(stored.run.retrievals or CapturedFacts(_stated(stored), "window"))


def _stated(stored: StoredRun) -> Mapping[str, Any]:
    roots = stored.run.tree.roots
    return stored.details(roots[0].span).attributes if roots else {}


def explain(stored: StoredRun) -> Explanation:
    """Build the `Explanation` of a stored run."""
    stated, call, retrieved = _stated(stored), stored.run.last_turn, Retrieved(stored)
    inputs = stored.inputs(call.content_span) if call else []
    if CapturedFacts(stated, "window"):
        contents = _captured(stored, CapturedFacts(stated, "window"), retrieved, inputs)
    else:
        contents = _traced(stored, call, retrieved, inputs)
    return Explanation(
        query=stored.question(),
        response=stored.answer(),
        tokens=contents.tokens,
        retrievals=retrieved.retrievals,
        duplicates=retrieved.duplicates,
        overlaps=retrieved.overlaps(),
        truncated=[chunk.number for chunk in retrieved.chunks if chunk.truncated],
        history=contents.history,
        cache=_cache(CapturedFacts(stated, "cache"), retrieved.chunks, call),
        semantic_cache=_semantic_cache(stated),
        filter=_filter(stated),
        final_prompt=contents.prompt,
    )


def _captured(
    stored: StoredRun, window: CapturedFacts, retrieved: Retrieved, inputs: Sequence[Message]
) -> _WindowContents:
    length = window.get("prompt_length", int) or 0
    prompt = next((message.body.text for message in inputs), None) if length else None
    if prompt:
        _locate(retrieved, prompt)
    history, history_tokens = _stated_history(stored)
    sizes = {
        "system": window.get("system_allocated", int),
        "chunks": sum(chunk.tokens or 0 for chunk in retrieved.chunks) or None,
        "history": history_tokens or None,
    }
    sections = [Section(name, size, window.get(f"{name}_allocated", int)) for name, size in sizes.items()]
    sections = [section for section in sections if section.tokens or section.allocated]
    known, reported = sum(filter(None, sizes.values())), stored.run.totals.tokens_in
    total = reported or round(length / CHARACTERS_PER_TOKEN) or known
    if sections and total > known:
        sections.append(Section("other", total - known))
    limit, headroom = window.get("limit", int), window.get("headroom", int)
    if limit is not None and headroom in (None, limit):  # the SDK had nothing to derive it from
        headroom = limit - total
    tokens = Tokens(total, not reported, sections, limit, headroom) if total or limit else None
    return _WindowContents(tokens, history, prompt)


def _stated_history(stored: StoredRun) -> tuple[History | None, int | None]:
    for step in stored.run.tree.steps:
        if step.kind == "other" and (facts := CapturedFacts(stored.details(step.span).attributes, "history")):
            history = History(
                kept_turns=facts.get("kept_turns", int),
                evicted_turns=facts.get("evicted_turns", int) or 0,
                evicted_tokens=facts.get("evicted_tokens", int),
                reason=facts.get("eviction_reason", str),
                evicted=_turns(stored.inputs(step.span)),
            )
            return history, facts.get("kept_tokens", int)
    return None, None


def _traced(stored: StoredRun, call: Call | None, retrieved: Retrieved, inputs: Sequence[Message]) -> _WindowContents:
    said = [(m.role, m.body.text) for m in inputs if m.body.text and m.role not in ("tools", "media")]
    if said:
        _locate(retrieved, "\n".join(unescaped(text) for _, text in said))
        for chunk in retrieved.chunks:
            chunk.truncated = 0 < (chunk.in_prompt or 0) < 1
    prompt = "\n\n".join(f"[{role}]\n{text}" for role, text in said) or None
    every = windows(stored)
    if not (last := next((window for window in every if call and window.step.span == call.step.span), None)):
        return _WindowContents(None, None, prompt)
    tokens = Tokens(last.tokens, last.estimated, _sections(last, said, retrieved), None, None)
    own = [window for window in every if window.conversation == last.conversation]
    return _WindowContents(tokens, _dropped_history(stored, own[: own.index(last) + 1], inputs), prompt)


def _locate(retrieved: Retrieved, prompt: str) -> None:
    for number, share in shares_in_prompt(retrieved.words, prompt).items():
        retrieved.chunks[number - 1].in_prompt = round(share, 3)


def _sections(window: Window, said: Sequence[tuple[str, str]], retrieved: Retrieved) -> list[Section]:
    """Split the window's tokens into sections, moving pasted chunks out of the messages that contain them."""
    sizes, copies = {"chunks": 0} | window.sections, {each.chunk for each in retrieved.duplicates}
    distinct = {number: words for number, words in retrieved.words.items() if number not in copies}
    for name in ("system", "history", "results"):
        if text := "\n".join(unescaped(text) for role, text in said if section_of(role) == name):
            found = shares_in_prompt(distinct, text).items()
            length = sum(share * len(retrieved.chunks[number - 1].content or "") for number, share in found)
            moved = round(sizes[name] * min(length / len(text), 1))
            sizes[name], sizes["chunks"] = sizes[name] - moved, sizes["chunks"] + moved
    sizes["other"] = sizes.pop(UNRECORDED)
    order = ("system", "tools", "chunks", "history", "results", "other")
    return [Section(name, sizes[name]) for name in order if sizes[name]] if sizes["other"] < window.tokens else []


def _dropped_history(stored: StoredRun, turns: Sequence[Window], inputs: Sequence[Message]) -> History | None:
    """Find the messages that were sent in earlier turns of the conversation but not in the last."""
    before_drops = [turns[i - 1] for i in range(1, len(turns)) if turns[i].dropped_messages]
    kept = {message.body.key for message in inputs if message.role not in _SETUP}
    gone = {
        message.body.key: message
        for turn in before_drops
        for message in stored.inputs(turn.step.span)
        if message.role not in _SETUP and message.body.key not in kept
    }
    tokens = sum(turn.dropped_tokens for turn in turns)
    return History(len(kept), len(gone), tokens or None, None, _turns(gone.values())) if gone else None


def _turns(messages: Iterable[Message]) -> list[HistoryMessage]:
    return [HistoryMessage(message.role, message.body.text) for message in messages]


def _cache(facts: CapturedFacts, chunks: Sequence[Chunk], call: Call | None) -> Cache | None:
    marks = [chunk.cache_hit for chunk in chunks]
    hits, misses = facts.get("hits", int) or 0, facts.get("misses", int) or 0
    if not facts:
        hits, misses = marks.count(True), marks.count(False)
    read = call.step.usage.cache_read if call and call.step.usage else 0
    return Cache(hits, misses, read) if hits or misses or read else None


def _semantic_cache(stated: Mapping[str, Any]) -> SemanticCache | None:
    if not (facts := CapturedFacts(stated, "semantic_cache")):
        return None
    similarity, threshold = facts.get("similarity_score", float), facts.get("threshold", float)
    return SemanticCache(bool(facts.get("hit", bool)), similarity, threshold, facts.get("cached_query", str))


def _filter(stated: Mapping[str, Any]) -> Filter | None:
    if not (facts := CapturedFacts(stated, "filter")):
        return None
    return Filter(facts.get("candidate_count", int), facts.get("excluded_count", int), facts.get("filters", str))
