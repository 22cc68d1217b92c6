"""Analyses a run's retrievals for `explain`."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from capybara_collector.debugger.context import CHARACTERS_PER_TOKEN
from capybara_collector.debugger.explain.captured_facts import CapturedFacts
from capybara_collector.debugger.explain.explanation import Chunk, Repeat, Retrieval, Scores
from capybara_collector.debugger.explain.passages import overlaps, words_of
from capybara_collector.pipeline.model import Message
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.schema.words import unescaped

_TOP_K = ("gen_ai.request.top_k", "db.vector.query.top_k")
_DIGITS = 6


class Retrieved:
    """Collects a run's retrieved chunks, with their scores, duplicates and overlaps."""

    def __init__(self, stored: StoredRun) -> None:
        self.retrievals: list[Retrieval] = []
        self.chunks: list[Chunk] = []
        self.duplicates: list[Repeat] = []
        self.words: dict[int, list[str]] = {}  # of each chunk whose text is kept
        self._first: dict[Hashable, int] = {}
        for call in stored.run.retrievals:
            self._add(stored, call.content_span)

    def overlaps(self) -> list[Repeat]:
        copies = {each.chunk for each in self.duplicates}
        distinct = {number: words for number, words in self.words.items() if number not in copies}
        return [Repeat(chunk, of, round(share, 3)) for chunk, of, share in sorted(overlaps(distinct))]

    def _add(self, stored: StoredRun, span: str) -> None:
        attributes = stored.details(span).attributes
        documents = [message for message in stored.outputs(span) if message.role == "document"]
        chunks = [self._chunk(each, CapturedFacts(attributes, f"chunk.{i}")) for i, each in enumerate(documents)]
        query = next((message.body.text for message in stored.inputs(span)), None)
        scores = _scores(chunks, may_be_distances=not CapturedFacts(attributes, "chunk"))
        self.retrievals.append(Retrieval(span, query, _requested(attributes), chunks, scores))

    def _chunk(self, document: Message, facts: CapturedFacts) -> Chunk:
        text, tokens, reranked = document.body.text, facts.get("tokens", int), facts.get("rerank_score", float)
        chunk = Chunk(
            number=len(self.chunks) + 1,
            id=document.call_id,
            source=facts.get("source", str),
            path=facts.get("path", str),
            tokens=-(-len(text) // CHARACTERS_PER_TOKEN) if tokens is None and text is not None else tokens,
            retrieval_score=document.score if reranked is None else facts.get("retrieval_score", float),
            rerank_score=reranked,
            truncated=bool(facts.get("truncated", bool)),
            in_prompt=None,
            cache_hit=facts.get("cache_hit", bool),
            content=text,
        )
        self.chunks.append(chunk)
        # A body's key identifies equal texts even where they were dropped.
        marks: list[Hashable] = [] if text == "" else [document.body.key]
        if text and (words := words_of(unescaped(text))):
            self.words[chunk.number] = words
            marks.append(tuple(words))
        if chunk.path and chunk.id:  # Two retrievers may each have their own excerpt of one chunk.
            marks.append(chunk.id)
        first = min((self._first.setdefault(mark, chunk.number) for mark in marks), default=chunk.number)
        if first < chunk.number:
            self.duplicates.append(Repeat(chunk.number, first))
        return chunk


def _requested(attributes: Mapping[str, Any]) -> int | None:
    return next((value for name in _TOP_K if type(value := attributes.get(name)) is int), None)


def _scores(chunks: Sequence[Chunk], may_be_distances: bool) -> Scores | None:
    reranked = [(chunk.rerank_score, chunk.number) for chunk in chunks if chunk.rerank_score is not None]
    scored = reranked or [(each.retrieval_score, each.number) for each in chunks if each.retrieval_score is not None]
    if not scored:
        return None
    # Retrievers return the best first, so scores that only rise are distances.
    rises = may_be_distances and len(scored) > 2 and all(a < b for (a, _), (b, _) in pairwise(scored))
    ranked = scored if rises else sorted(scored, key=lambda each: -each[0])
    (top, number), (bottom, _) = ranked[0], ranked[-1]
    margin = round(abs(top - ranked[1][0]), _DIGITS) if len(ranked) > 1 else None
    spread = round(abs(top - bottom), _DIGITS)
    return Scores("distance" if rises else "rerank" if reranked else "retrieval", number, top, bottom, spread, margin)
