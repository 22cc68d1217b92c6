"""Records scores and mutes from the web page."""

import time
from typing import TypeVar

import msgspec

from capybara_collector.debugger.scoring import record_score
from capybara_collector.pipeline.durations import parse_duration
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report.json_documents import Document, mute_document, score_document
from capybara_collector.store import mutes
from capybara_collector.store.reader import read_store
from capybara_collector.viewer.web.api.query import RequestError, refused_with

T = TypeVar("T")


class _NewScore(msgspec.Struct):
    name: str
    value: str | float
    comment: str = ""


class _NewMute(msgspec.Struct):
    reason: str
    length: str = msgspec.field(default="", name="for")  # such as 7d. Empty is for good


def score(location: Location, run: str, body: bytes, user: str) -> Document:
    given = _decoded(body, _NewScore)
    with read_store(location) as store, refused_with(404):
        trace = store.resolve(run).trace
    with refused_with(400):
        return score_document(record_score(location, trace, given.name, given.value, given.comment, author=user))


def mute(location: Location, problem: str, body: bytes, user: str) -> Document:
    given, now = _decoded(body, _NewMute), time.time_ns()
    if not given.reason.strip():
        raise RequestError(400, "say why it is muted")
    try:
        until = int(min(now + parse_duration(given.length) * 1e9, 2**63 - 1)) if given.length else None
    except (ValueError, OverflowError) as error:
        raise RequestError(400, str(error)) from None
    muted = mutes.Mute(_fingerprint(location, problem), given.reason.strip(), now, until, user)
    mutes.save(location, muted)
    return mute_document(muted, None)


def unmute(location: Location, problem: str) -> Document:
    mutes.remove(location, fingerprint := _fingerprint(location, problem))
    return {"fingerprint": fingerprint}


def _fingerprint(location: Location, prefix: str) -> str:
    with read_store(location) as store, refused_with(404):
        return store.fingerprint(prefix)


def _decoded(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RequestError(400, f"the request is not valid: {error}") from None
