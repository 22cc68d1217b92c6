"""An HTTP client for OpenAI-compatible chat APIs. Its errors never quote the key, the URL's path or the response."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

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
_RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504, 529}
_PERMANENT_STATUSES = {400, 413, 422}
_HINTS = {401: "check CAPYBARA_JUDGE_KEY", 403: "check CAPYBARA_JUDGE_KEY", 402: "check the account's credit"}


@dataclass(frozen=True)
class Endpoint:
    """The URL, model and API key that a judge uses."""

    url: str = field(repr=False)
    model: str
    key: str = field(default="", repr=False)

    @property
    def completions(self) -> URL:
        with suppress(ValueError):
            url = URL(self.url.strip())
            if url.scheme in ("http", "https") and url.host and not (url.user or url.password):
                path = url.path.rstrip("/").removesuffix("/chat/completions")
                return url.with_path(f"{path}/chat/completions").with_query(url.query)
        raise CapybaraError("the judge's URL must be like https://HOST/v1, with the key in CAPYBARA_JUDGE_KEY")


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message


class _Completion(msgspec.Struct):
    choices: list[_Choice]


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

    async def ask(self, messages: Messages) -> str | None:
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
                    raise CapybaraError(f"{error}; try again later") from None
                self._paused_until = max(self._paused_until, time.monotonic() + wait)
        return None

    async def aclose(self) -> None:
        await self._session.close()

    async def _post(self, messages: Messages) -> str:
        body, host = bytearray(), self._url.host_port_subcomponent
        try:
            request = {"model": self._model, "messages": messages}
            async with self._session.post(self._url, json=request, allow_redirects=False) as answer:
                async for chunk in answer.content.iter_any():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        raise PermanentError(f"{host} sent over {_LARGEST_REPLY >> 20} MiB")
        except aiohttp.ClientConnectorError as error:
            raise CapybaraError(f"cannot connect to {host}: {error.os_error}") from None
        # Neither is tried again: the request may have been paid for.
        except TimeoutError:
            raise PermanentError(f"{host} gave no answer in {_TIMEOUT_SECONDS} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise PermanentError(f"the connection to {host} failed ({type(error).__name__})") from None
        answered = f"{host} answered {answer.status}"
        if answer.status in _RETRYABLE_STATUSES:
            raise RetryableError(answered, retry_after(answer.headers.get("Retry-After", "")))
        if answer.status in _PERMANENT_STATUSES:
            raise PermanentError(f"{answered}: the model may be unknown, or the run too long for it")
        if answer.status != 200:
            raise CapybaraError(f"{answered}: {_HINTS.get(answer.status, 'check the URL and the model')}")
        try:
            reply = msgspec.json.decode(body, type=_Completion).choices[0].message.content or ""
        except (msgspec.DecodeError, UnicodeError, RecursionError, IndexError):
            raise PermanentError(f"{host} did not answer with a chat completion") from None
        # A short key is a placeholder for a local server, and may be any word.
        return reply.replace(self._key, "[key]") if len(self._key) >= 8 else reply
