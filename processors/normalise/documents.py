"""Reads a retrieval's query and documents."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

from capybara_collector.pipeline.jsontext import structure, text_of
from capybara_collector.processors.normalise.parts import ChatPart, first


def _parsed(value: Any) -> Any:
    parsed = structure(value) if isinstance(value, str) else None
    return value if parsed is None else parsed


def query_part(value: Any) -> ChatPart:
    """A retrieval's query, from plain text or from an object that holds it."""
    parsed = _parsed(value)
    query = first(parsed, "query", "query_str", "question") if isinstance(parsed, dict) else None
    return ChatPart("input", text_of(query or value))


def document_parts(value: Any) -> Iterator[ChatPart]:
    """One part for each retrieved document, with its id and score if it has them."""
    found = _parsed(value)
    if isinstance(found, dict):
        found = first(found, "documents", "nodes", "results", "matches", "outputs", "output")
    if not isinstance(found, list):
        yield ChatPart("document", text_of(value))
        return
    for document in found:
        yield _document(document) if isinstance(document, dict) else ChatPart("document", text_of(document))


def _document(document: dict[str, Any]) -> ChatPart:
    if isinstance(inner := first(document, "document", "node", "kwargs"), dict):
        document = document | inner
    content = first(document, "content", "page_content", "pageContent", "text")
    if content is None and not document.keys() <= {"id", "score", "document"}:
        content = document
    score = first(document, "score", "relevance_score")
    known = isinstance(score, int | float) and abs(score) < 1e300 and isfinite(score)
    own_id = text_of(first(document, "id", "id_", "chunk_id"))
    return ChatPart("document", text_of(content), own_id, score=float(score) if known else None)
