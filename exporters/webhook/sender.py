"""Posts alerts within the rate limit, and groups those that would exceed it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from capybara_collector.exporters.webhook.history import AlertHistory
from capybara_collector.exporters.webhook.messages import Message
from capybara_collector.exporters.webhook.posting import Poster
from capybara_collector.exporters.webhook.settings import WebhookSettings
from capybara_collector.pipeline.errors import PermanentError
from capybara_collector.pipeline.sending.exporter import MisdirectedError
from capybara_collector.pipeline.telemetry.metrics import Counter

T = TypeVar("T")


class _RateLimitError(MisdirectedError):
    """The `burst` rate limit was reached. The findings stay queued whatever `retry_on_failure` says."""


class Sender:
    """Posts messages to the webhook, rate-limited by a token bucket."""

    def __init__(self, settings: WebhookSettings, poster: Poster, history: AlertHistory, sent: Counter) -> None:
        self._settings, self._poster, self._history, self._sent = settings, poster, history, sent
        self._tokens, self._refilled_at = float(settings.burst), time.monotonic()

    async def send(
        self,
        alerts: Sequence[T],
        message: Callable[[Sequence[T]], Message],
        record: Callable[[Sequence[T]], Awaitable[None]],
    ) -> None:
        """Post the alerts during a turn, and `record` those of each message. Raises as `Poster.post` does."""
        refusal = None
        while alerts:
            # The last message that is allowed lists all the remaining alerts.
            count = 1 if self._messages_allowed() > 1 else len(alerts)
            group, alerts = alerts[:count], alerts[count:]
            try:
                await self._poster.post(message(group).body(self._settings.format))
            except PermanentError as error:
                refusal = error
            else:
                self._sent.add(1)
                await record(group)
            self._tokens -= 1
            if alerts:
                await self._history.extend_turn()
        if refusal:
            raise refusal

    def _messages_allowed(self) -> int:
        now, refill = time.monotonic(), self._settings.burst_refill
        self._tokens = min(self._tokens + (now - self._refilled_at) / refill, self._settings.burst)
        self._refilled_at = now
        if self._tokens < 1:
            raise _RateLimitError("more alerts than `burst` allows messages", (1 - self._tokens) * refill)
        return int(self._tokens)
