"""The settings of `webhook`."""

from typing import Literal

from pydantic import Field, PositiveInt, SecretStr, field_validator
from yarl import URL

from capybara_collector.pipeline.model import Severity
from capybara_collector.pipeline.network.headers import Headers
from capybara_collector.pipeline.network.tls import ClientTls
from capybara_collector.pipeline.sending.settings import PositiveDuration, QueuedSettings, SendingQueue
from capybara_collector.pipeline.settings import Duration, Settings


class _InOrder(SendingQueue):
    num_consumers: Literal[1] = 1
    """Always one, so that problems that wait for the rate limit go in one message."""


class Wait(Settings):
    after_root: Duration = 5.0
    """How long after a run's root its findings are final. Keep it longer than `detect`'s `settle`."""
    idle: Duration = 120.0
    """How long a run with no root must be quiet for its findings to be posted."""
    at_most: Duration = 900.0
    """The longest that a finding waits for a run that keeps going."""


class Regressions(Settings):
    enabled: bool = True
    """Whether to check for them. It needs a store."""
    interval: PositiveDuration = 30.0
    """The time between checks. Up to ten times as long, where checks would take over 1% of a core."""
    window: PositiveDuration = 3600.0
    """The recent period that is compared with what came before."""
    baseline: PositiveDuration = 24 * 3600.0
    """How much of what came before is compared, and how long a version counts as new."""
    min_change: float = Field(default=0.2, ge=0, allow_inf_nan=False)
    """The least rise that matters, as a fraction of the earlier figure. For scores it is always 0.05."""
    lower_is_better: list[str] = Field(default_factory=list)
    """The names of the scores for which a rise is worse."""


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
    environments: list[str] = Field(default_factory=list)
    """Alert only on these environments, where `""` is runs with none. By default, on all."""
    web_url: str | None = None
    """The address at which people open the web page (`capybara serve`). Messages then link to it."""
    wait: Wait = Wait()
    """How long the findings of a run that is still going are held back."""
    regressions: Regressions = Regressions()
    """Alerts for a service that has become worse."""
    burst: PositiveInt = 10
    """How many messages may be sent at once. Further problems are grouped in one message."""
    burst_refill: PositiveDuration = 60.0
    """How long until the `burst` limit allows one more message."""
    timeout: PositiveDuration = 10.0
    """The time limit for one POST."""
    sending_queue: _InOrder = _InOrder()

    def covers(self, environment: str) -> bool:
        return not self.environments or environment in self.environments

    @field_validator("endpoint")
    @classmethod
    def _is_a_url(cls, secret: SecretStr) -> SecretStr:
        if "@" in _http_url(text := secret.get_secret_value().strip()).raw_authority:
            raise ValueError("put credentials under headers, not before the host")
        return SecretStr(text)

    @field_validator("web_url")
    @classmethod
    def _is_a_page(cls, text: str | None) -> str | None:
        if not (text and text.strip()):
            return None
        url = _http_url(text.strip())
        if "@" in url.raw_authority or url.query_string:
            raise ValueError("leave out credentials and the query, since every message would show them")
        return str(url.with_fragment(None)).rstrip("/") + "/"


def _http_url(text: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("expected a URL that starts with http:// or https://")
    return url
