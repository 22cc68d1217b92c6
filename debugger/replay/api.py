"""What the endpoint needs to know of a model API."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from capybara_collector.debugger.recording import RecordedCall

Json = dict[str, Any]
Event = tuple[str, Json | str]  # a server-sent event's name, if it has one, and its data

# In every id and signature that a replay makes up, so that none is passed to a real model.
REPLAY_MARKER = "replayed"


def new_id(prefix: str) -> str:
    return f"{prefix}{REPLAY_MARKER}{secrets.token_hex(8)}"


def reply_text(turn: RecordedCall, role: str) -> str:
    return "".join(part.text for part in turn.reply if part.role == role)


def objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


class Api(ABC):
    """One for each replay. A reply from the recording reports no tokens, as none were paid for."""

    provider: str
    path: str

    def expand_references(self, request: Json) -> Json:
        """The request with all that it refers to in earlier replies of ours written out."""
        return request

    def for_real_model(self, request: Json) -> Json:
        """The request without what only this endpoint would accept."""
        return request

    @abstractmethod
    def messages(self, request: Json) -> list[Any]: ...

    @abstractmethod
    def results(self, request: Json) -> list[Json]:
        """The objects that each hold a tool's result."""

    @abstractmethod
    def set_result(self, holder: Json, text: str) -> None: ...

    @abstractmethod
    def response(self, request: Json, turn: RecordedCall) -> Json: ...

    @abstractmethod
    def reply(self, response: Json) -> list[Any]:
        """The messages in a response that may ask the program to run a tool."""

    @abstractmethod
    def events(self, request: Json, response: Json) -> Iterator[Event]:
        """A response, ours or a real model's, as a stream."""
