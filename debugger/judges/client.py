"""An HTTP client for OpenAI-compatible chat APIs. Its errors never quote the key, the URL's path or the response."""

import asyncio
import os
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from capybara_collector.debugger.judges.prompt import Messages
from capybara_collector.pipeline.errors import CapybaraError, PermanentError, RetryableError
from capybara_collector.pipeline.network.outbound import proxy_for, retry_after

_TIMEOUT_SECONDS = 120
_TRIES = 6
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 300
_LARGEST_REPLY = 2**22
_LARGEST_FIGURE = 10**9
_RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504, 529}
_PERMANENT_STATUSES = {400, 413, 422}
_HINTS = {401: "check CAPYBARA_JUDGE_KEY", 403: "check CAPYBARA_JUDGE_KEY", 402: "check the account's credit"}


@dataclass(frozen=True)
class Endpoint:
    """The URL, model and API key that a judge uses."""

    url: str = field(repr=False)
    model: str
    key: str = field(default="", repr=False)

    @classmethod
    def configured(cls, url: str | None = None, model: str | None = None) -> "Endpoint":
        """The endpoint that these or the CAPYBARA_JUDGE_* variables name. Raises CapybaraError if there is none."""
        url, model = url or os.environ.get("CAPYBARA_JUDGE_URL"), model or os.environ.get("CAPYBARA_JUDGE_MODEL")
        if not (url and model):
            raise CapybaraError(
                "a judge sends runs to a model, so you must name one: --url and --model, "
                "or CAPYBARA_JUDGE_URL and CAPYBARA_JUDGE_MODEL"
            )
        return cls(url, model, os.environ.get("CAPYBARA_JUDGE_KEY", ""))

    @property
    def completions(self) -> URL:
        with suppress(ValueError):
            url = URL(self.url.strip())
            if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
                path = url.path.rstrip("/").removesuffix("/chat/completions")
                return url.with_path(f"{path}/chat/completions").with_query(url.query)
        raise CapybaraError("the judge's URL must be like https://HOST/v1, with the key in CAPYBARA_JUDGE_KEY")


class Reply(NamedTuple):
    """A model's text, and the tokens and dollars that its server reported."""

    text: str
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None


class UnavailableError(CapybaraError):
    """The endpoint cannot be used now, but may be later."""


class NoReplyError(PermanentError):
    """A request got no usable reply, but may have been paid for."""


class _Part(msgspec.Struct):
    type: str = "text"
    text: object = ""


class _Message(msgspec.Struct):
    content: str | list[_Part | str] | None = None

    @property
    def text(self) -> str:
        """The content, or its parts of text, less those that hold the model's reasoning."""
        parts = self.content if isinstance(self.content, list) else [self.content or ""]
        texts = (
            each if isinstance(each, str) else each.type in ("text", "output_text") and each.text for each in parts
        )
        return "".join(each for each in texts if isinstance(each, str))


class _Choice(msgspec.Struct):
    message: _Message


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: object = None


class JudgeClient:
    """Sends chat completion requests, with retries and a back-off shared by all of them."""

    def __init__(self, endpoint: Endpoint, stopping: asyncio.Event) -> None:
        """Once `stopping` is set, no request is begun."""
        self._url, self._model, self._key = endpoint.completions, endpoint.model, endpoint.key.strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise CapybaraError("CAPYBARA_JUDGE_KEY contains characters that are not printable ASCII")
        self._stopping = stopping
        self._paused_until = 0.0  # A rate limit is on the account, so one refusal holds back every request.
        self._session = aiohttp.ClientSession(
            headers={"authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
            proxy=proxy_for(self._url),
        )

    async def ask(self, messages: Messages) -> Reply | None:
        """Return the model's reply, or None if stopped first.

        A PermanentError affects only this request; any other error means that later requests would fail too.
        """
        for attempt in range(_TRIES):
            while (wait := self._paused_until - time.monotonic()) > 0 and not self._stopping.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), wait)
            if self._stopping.is_set():
                break
            try:
                return await self._post(messages)
            except RetryableError as error:
                backoff = _FIRST_WAIT * 2**attempt * random.uniform(1, 2)
                wait = backoff if error.retry_after is None else error.retry_after
                if attempt + 1 == _TRIES or wait > _LONGEST_WAIT:
                    raise UnavailableError(f"{error}; try again later") from None
                self._paused_until = max(self._paused_until, time.monotonic() + wait)
        return None

    async def aclose(self) -> None:
        await self._session.close()

    async def _post(self, messages: Messages) -> Reply:
        body, host = bytearray(), self._url.host_port_subcomponent
        try:
            request = {"model": self._model, "messages": messages}
            async with self._session.post(self._url, json=request, allow_redirects=False) as answer:
                async for chunk in answer.content.iter_any():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        raise NoReplyError(f"{host} sent over {_LARGEST_REPLY >> 20} MiB")
        except aiohttp.ClientConnectorError as error:
            raise UnavailableError(f"cannot connect to {host}: {error.os_error}") from None
        # Neither is tried again: the request may have been paid for.
        except TimeoutError:
            raise NoReplyError(f"{host} gave no answer in {_TIMEOUT_SECONDS} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise NoReplyError(f"the connection to {host} failed ({type(error).__name__})") from None
        answered = f"{host} answered {answer.status}"
        if answer.status != 200 and b"insufficient_quota" in body:
            raise CapybaraError(
                f"{answered}, insufficient_quota: the account is out of credit or over its spending limit. "
                "Waiting will not help, so nothing more is asked. Check its plan and billing"
            )
        if answer.status in _RETRYABLE_STATUSES:
            raise RetryableError(answered, retry_after(answer.headers.get("Retry-After", "")))
        if answer.status in _PERMANENT_STATUSES:
            raise PermanentError(f"{answered}: the model may be unknown, or the run too long for it")
        if answer.status != 200:
            raise CapybaraError(f"{answered}: {_HINTS.get(answer.status, 'check the URL and the model')}")
        try:
            completion = msgspec.json.decode(body, type=_Completion)
            text = completion.choices[0].message.text
        except (msgspec.DecodeError, UnicodeError, RecursionError, IndexError):
            raise NoReplyError(f"{host} did not answer with a chat completion") from None
        # A short key is a placeholder for a local server, and may be any word.
        return _reply(text.replace(self._key, "[key]") if len(self._key) >= 8 else text, completion.usage)


def _reply(text: str, usage: object) -> Reply:
    reported = usage.items() if isinstance(usage, dict) else ()
    figures = {key: value for key, value in reported if type(value) in (int, float) and 0 < value < _LARGEST_FIGURE}
    tokens_in = figures.get("prompt_tokens") or figures.get("input_tokens")
    # Some servers leave reasoning out of the completion's count, but not out of the total.
    rest = figures.get("total_tokens", 0) - tokens_in if tokens_in else 0
    tokens_out = max(figures.get("completion_tokens") or figures.get("output_tokens", 0), rest)
    return Reply(text, tokens_in, tokens_out or None, figures.get("cost"))
