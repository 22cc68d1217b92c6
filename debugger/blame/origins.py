"""Traces the numbers and names in an answer back to the call where each first appeared."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from capybara_collector.analysis.text.figures import Claim, claims_in, is_stated
from capybara_collector.debugger.call_records import CallRecord, text_of

_MOST_TERMS = 40
_READ_UP_TO = 20_000
_CAPITALISED = r"[^\W\d_a-z][^\W\d_A-Z]+"
# Within a sentence, and no heading: there a capital marks a name.
_NAME = re.compile(rf"(?:(?<=[a-z,] )|(?<=ANSWER: )){_CAPITALISED}(?: {_CAPITALISED})*\b(?![:(])")
_SMALL_ANSWER = re.compile(r"(?:\b(?:is|are|was|were)|[:=]) \**(\d+)\b(?![.,]\d)")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+")
_CODE = re.compile(r"(?<![\w-])(?=[\w-]{0,40}\d)(?=[\w-]{0,40}[A-Za-z])[A-Za-z0-9][\w-]{4,40}")


class Origin(Struct):
    """A term from the answer, and the call that first produced it."""

    term: str  # as the answer writes it
    is_figure: bool
    call: CallRecord  # where it first appeared: a model made it up or worked it out, or a tool or retrieval returned it


def origins_of(answer: str, calls: Sequence[CallRecord]) -> list[Origin]:
    """Find each term's origin, skipping terms that the user or system prompt gave first. `calls` are in time order."""
    terms = dict(islice(dict(_terms(answer)).items(), _MOST_TERMS))
    found = []
    for call in calls:
        if not terms:
            break
        for term in _terms_in(text_of(call.inputs), terms) if call.kind == "llm" else ():
            del terms[term]
        for term in _terms_in(text_of(call.outputs, "assistant", "call", "result", "document"), terms):
            found.append(Origin(term, terms.pop(term) is not None, call))
    return found


def has_terms(text: str) -> bool:
    return next(_terms(text), None) is not None


def _terms(answer: str) -> Iterator[tuple[str, Claim | None]]:
    """Yield the answer's numbers, then its codes and names."""
    prose = _TIMESTAMP.sub(" ", answer[:_READ_UP_TO])
    for claim in claims_in(prose) or [Claim(small, (float(small),), False) for small in _SMALL_ANSWER.findall(prose)]:
        yield claim.written, claim
    for pattern in (_CODE, _NAME):
        yield from ((match[0], None) for match in pattern.finditer(prose) if len(match[0]) > 3)


def _terms_in(text: str, terms: dict[str, Claim | None]) -> list[str]:
    lower = text.lower()
    return [term for term, claim in terms.items() if (is_stated(claim, text) if claim else term.lower() in lower)]
