"""The settings of `webhook`."""

from typing import Literal

from pydantic import Field, PositiveInt, SecretStr, field_validator
from yarl import URL

from capybara_collector.pipeline.model import Severity
from capybara_collector.pipeline.network.headers import Headers
from capybara_collector.pipeline.network.tls import ClientTls
from capybara_collector.pipeline.sending.settings import PositiveDuration, QueuedSettings, SendingQueue


class _InOrder(SendingQueue):
    num_consumers: Literal[1] = 1
    """One, so that all that waits in a storm is taken together."""


class WebhookSettings(QueuedSettings):
    endpoint: SecretStr
    """Where to POST. Whoever knows such a URL can post to it, so it is never printed or logged."""
    format: Literal["json", "slack"] = "json"
    """`slack` is for an incoming webhook."""
    headers: Headers = Field(default_factory=dict)
    """Sent with each message. Their values are never printed."""
    tls: ClientTls = ClientTls()
    """How the endpoint is trusted, and a certificate to show it."""
    min_severity: Severity = "warning"
    """Findings that are less severe are not told of."""
    repeat_after: PositiveDuration | None = None
    """Tell of a problem again if it occurs this long after its last message. By default, never."""
    burst: PositiveInt = 10
    """Messages that may go at once. Problems past that are told of together."""
    burst_refill: PositiveDuration = 60.0
    """How long it takes to earn one more message."""
    timeout: PositiveDuration = 10.0
    """For one try."""
    sending_queue: _InOrder = _InOrder()

    @field_validator("endpoint")
    @classmethod
    def _is_a_url(cls, secret: SecretStr) -> SecretStr:
        text = secret.get_secret_value().strip()
        try:
            url = URL(text)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("expected a URL that starts with http:// or https://")
        if url.user or url.password:
            raise ValueError("put credentials under headers, not before the host")
        return SecretStr(text)
