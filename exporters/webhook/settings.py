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
    """Always one, so that problems that wait for the rate limit go in one message."""


class WebhookSettings(QueuedSettings):
    endpoint: SecretStr
    """Where to POST. Whoever knows such a URL can post to it, so it is never printed or logged."""
    format: Literal["json", "slack"] = "json"
    """The message's format. `slack` is for a Slack incoming webhook."""
    headers: Headers = Field(default_factory=dict)
    """Sent with each message. Their values are never printed."""
    tls: ClientTls = ClientTls()
    """How to verify the endpoint, and a client certificate to present."""
    min_severity: Severity = "warning"
    """Findings that are less severe cause no message."""
    repeat_after: PositiveDuration | None = None
    """Report a problem again if it occurs this long after its last message. By default, never."""
    burst: PositiveInt = 10
    """How many messages may be sent at once. Further problems are grouped in one message."""
    burst_refill: PositiveDuration = 60.0
    """How long until the `burst` limit allows one more message."""
    timeout: PositiveDuration = 10.0
    """The time limit for one POST."""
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
