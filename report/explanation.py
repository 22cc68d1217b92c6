"""Turns an `Explanation` into titled sections for any interface.

All text is safe and on one line, except a topic's `text` and a table's `texts`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from capybara_collector.debugger.explain.explanation import Chunk, Explanation, History, Retrieval, Scores, Tokens
from capybara_collector.report.labels import NOT_KEPT
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural

_PREVIEW = 160
_SHORT = 40


class Remark(NamedTuple):
    """One sentence in a topic, optionally highlighted as a warning."""

    text: str
    warns: bool = False


class Table(NamedTuple):
    """A table of formatted cells. `numeric` marks the columns to align right."""

    titles: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    texts: Sequence[str | None] = ()  # each row's whole passage, as recorded


class Topic(Struct):
    """One section of an explanation, such as Window or Retrieval."""

    title: str
    remarks: list[Remark] = []
    table: Table | None = None
    text: str = ""  # as recorded


def topics(found: Explanation) -> list[Topic]:
    """Return the explanation's sections, leaving out those with no recorded data."""
    retrievals = (_retrieval(each, found.query) for each in found.retrievals)
    every = [
        found.tokens and _tokens(found.tokens),
        *retrievals,
        Topic("Duplicates", list(_repeats(found))),
        Topic("Truncated", [_truncation(chunk) for chunk in found.chunks if chunk.truncated]),
        found.history and _history(found.history),
        Topic("Cache", list(_cache(found))),
        Topic("Metadata filter", list(_filter(found))),
        Topic("Final prompt", text=found.final_prompt or ""),
    ]
    return [topic for topic in every if topic and (topic.remarks or topic.table or topic.text)]


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], texts: Sequence[str | None] = ()) -> Table | None:
    """Build a table without its empty columns. A title that begins with `>` marks a numeric column."""
    if not (used := [i for i in range(len(titles)) if any(row[i] for row in rows)]):
        return None
    shown = [titles[i] for i in used]
    cells = [[row[i] for i in used] for row in rows]
    return Table([title.lstrip(">") for title in shown], [title.startswith(">") for title in shown], cells, texts)


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _score(score: float | None) -> str:
    return "" if score is None else f"{score:.4g}"


def _tokens(tokens: Tokens) -> Topic:
    limit, headroom = tokens.limit, tokens.headroom
    size = f"{'About ' * tokens.estimated}{tokens.total:,}"
    if limit:
        remarks = [Remark(f"{size} of {limit:,} tokens ({tokens.total / limit:.0%})", tokens.total > limit)]
    else:
        remarks = [Remark(f"{size} tokens")]
    if headroom is not None:
        is_over = headroom < 0
        remarks.append(Remark(f"Headroom in the budget {headroom:,}{': over the limit' * is_over}", is_over))
    whole = max(tokens.total, sum(section.tokens or 0 for section in tokens.sections), 1)
    rows = [
        [each.name, _count(each.tokens), f"{each.tokens / whole:.0%}" if each.tokens else "", _count(each.allocated)]
        for each in tokens.sections
    ]
    return Topic("Window", remarks, _table(["section", ">tokens", ">share", ">allocated"], rows))


def _retrieval(retrieval: Retrieval, question: str | None) -> Topic:
    chunks, asked = retrieval.chunks, retrieval.requested
    summary = plural(len(chunks), "chunk") + (f" of {asked:,} asked for" if asked else "")
    if retrieval.query and retrieval.query != question:
        summary += f", for: {safe(retrieval.query, _PREVIEW)}"
    remarks = [Remark(summary, len(chunks) < (asked or 1))]
    if retrieval.scores:
        remarks.append(Remark(_scores(retrieval.scores)))
    rows = [
        [
            str(chunk.number),
            *(safe(name or "", _SHORT) for name in (chunk.id, chunk.source, chunk.path)),
            _count(chunk.tokens),
            _score(chunk.retrieval_score),
            _score(chunk.rerank_score),
            ", ".join(_notes(chunk)),
            safe(chunk.content or "", _PREVIEW),
        ]
        for chunk in chunks
    ]
    titles = [">#", "id", "source", "path", ">tokens", ">score", ">rerank", "notes", "text"]
    return Topic("Retrieval", remarks, _table(titles, rows, [chunk.content for chunk in chunks]))


def _notes(chunk: Chunk) -> list[str]:
    notes = {"truncated": chunk.truncated, "not in prompt": chunk.in_prompt == 0, "cached": chunk.cache_hit}
    return [note for note, holds in notes.items() if holds]


def _scores(scores: Scores) -> str:
    name = {"retrieval": "Scores", "rerank": "Rerank scores", "distance": "Distances"}[scores.kind]
    if scores.margin is None:
        return f"{name}: only #{scores.top_chunk} has one, {_score(scores.top)}"
    ends = f"{name} from {_score(scores.top)} to {_score(scores.bottom)}, a spread of {_score(scores.spread)}"
    return f"{ends}. #{scores.top_chunk} leads by a margin of {_score(scores.margin)}"


def _name(chunk: Chunk) -> str:
    return f"#{chunk.number} {safe(chunk.id, _SHORT)}".rstrip()


def _repeats(found: Explanation) -> Iterator[Remark]:
    chunks = found.chunks
    for each in found.duplicates:
        copy, first = chunks[each.chunk - 1], chunks[each.of - 1]
        paths = f", from {safe(copy.path, _SHORT)} and {safe(first.path, _SHORT)}" if copy.path and first.path else ""
        size = f" ({plural(copy.tokens, 'token')})" if copy.tokens else ""
        yield Remark(f"{_name(copy)} duplicates {_name(first)}{paths}{size}", True)
    for each in found.overlaps:
        later, first = chunks[each.chunk - 1], chunks[each.of - 1]
        yield Remark(f"{_name(later)} overlaps {_name(first)}, by {each.share:.0%} of the shorter", True)


def _truncation(chunk: Chunk) -> Remark:
    scores = {"score": chunk.retrieval_score, "rerank score": chunk.rerank_score}
    facts = [f"{name} {_score(score)}" for name, score in scores.items() if score is not None]
    if 0 < (chunk.in_prompt or 0) < 1:
        facts.append(f"{chunk.in_prompt:.0%} of it is in the prompt")
    return Remark(f"{_name(chunk)}: {', '.join(facts)}" if facts else _name(chunk), True)


def _history(history: History) -> Topic:
    gone = f"{plural(history.evicted_turns, 'turn')} evicted"
    gone += f" ({plural(history.evicted_tokens, 'token')})" if history.evicted_tokens else ""
    facts = [gone, history.kept_turns is not None and f"{history.kept_turns:,} kept"]
    reason = f". Reason: {safe(history.reason, _PREVIEW)}" if history.reason else ""
    rows = [[turn.role, NOT_KEPT if turn.content is None else safe(turn.content, _PREVIEW)] for turn in history.evicted]
    summary = Remark(", ".join(fact for fact in facts if fact) + reason, history.evicted_turns > 0)
    return Topic("History", [summary], _table(["evicted", "text"], rows, [turn.content for turn in history.evicted]))


def _cache(found: Explanation) -> Iterator[Remark]:
    if (cache := found.cache) and (asked := cache.hits + cache.misses):
        yield Remark(f"{plural(cache.hits, 'hit')} in {plural(asked, 'chunk')} ({cache.hits / asked:.0%})")
    if cache and cache.prompt_tokens:
        yield Remark(f"{plural(cache.prompt_tokens, 'token')} of the prompt came from the provider's cache")
    if answers := found.semantic_cache:
        facts = {"similarity": _score(answers.similarity), "threshold": _score(answers.threshold)}
        facts["cached query:"] = safe(answers.cached_query or "", _PREVIEW)
        said = [f"Semantic cache {'hit' if answers.hit else 'miss'}", *(f"{k} {v}" for k, v in facts.items() if v)]
        yield Remark(", ".join(said))


def _filter(found: Explanation) -> Iterator[Remark]:
    if used := found.filter:
        if used.excluded is not None:
            yield Remark(f"Excluded {used.excluded:,}" + (f" of {used.candidates:,}" if used.candidates else ""))
        elif used.candidates is not None:
            yield Remark(plural(used.candidates, "candidate"))
        if used.filters:
            yield Remark(safe(used.filters, _PREVIEW))
