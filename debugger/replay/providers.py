"""The environment variables that set model clients' URLs and keys, read for live calls and overridden for replay."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

STAND_IN_KEY = "capybara-replay"


class Provider(NamedTuple):
    """A model provider's default URL, and the environment variables that configure its clients."""

    default_url: str
    url_variables: tuple[str, ...]  # the official client's, then those of LangChain and LiteLLM
    key_headers: dict[str, tuple[str, str]]  # variable: the header that carries it, and the value's prefix

    def url(self, environment: Mapping[str, str]) -> str | None:
        """Return the URL for live calls, or None if the environment has neither a URL nor a key."""
        named = next(filter(None, map(environment.get, self.url_variables)), None)
        return named.rstrip("/") if named else self.default_url if self.credentials(environment) else None

    def credentials(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {
            header: prefix + key.strip()
            for variable, (header, prefix) in self.key_headers.items()
            if (key := environment.get(variable))
        }

    @property
    def advice(self) -> str:
        return f"set {next(iter(self.key_headers))}, or {self.url_variables[0]} for a server that needs no key"


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        {"OPENAI_API_KEY": ("authorization", "Bearer ")},
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        {"ANTHROPIC_API_KEY": ("x-api-key", ""), "ANTHROPIC_AUTH_TOKEN": ("authorization", "Bearer ")},
    ),
}


def live_hosts(environment: Mapping[str, str]) -> list[str]:
    """Return the hosts that live calls could go to, without passwords."""
    urls = (provider.url(environment) for provider in PROVIDERS.values())
    return list(dict.fromkeys(urlsplit(url).netloc.rpartition("@")[2] for url in urls if url))


def redirection(url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that send a program's model calls to `url`. Keys are replaced, so it cannot bypass that."""
    variables = {"CAPYBARA_REPLAY_URL": url}
    for name, provider in PROVIDERS.items():
        first, *others = provider.key_headers
        variables |= dict.fromkeys(provider.url_variables, f"{url}/{name}")
        variables |= dict.fromkeys([first, *filter(environment.get, others)], STAND_IN_KEY)
    return variables
