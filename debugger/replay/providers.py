"""The environment variables that set model clients' URLs and keys, read for live calls and overridden for replay."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from capybara_collector.debugger.recording import Recording

_STAND_IN_PREFIX = "capybara-replay-"
_STAND_IN_KEY = re.compile(rf"{_STAND_IN_PREFIX}([A-Z_]+)")
_PRELOAD = Path(__file__).with_name("preload")


class Provider(NamedTuple):
    """A model provider's default URL, and the environment variables that configure its clients."""

    default_url: str | None
    url_variables: tuple[str, ...]  # the official client's, then those of LangChain and LiteLLM
    key_variables: tuple[str, ...]
    key_header: str
    token_variables: tuple[str, ...] = ()  # used in place of a key, so replaced only where they are set

    def url(self, environment: Mapping[str, str]) -> str | None:
        """Return the URL for live calls, or None if the environment has neither a URL nor a key."""
        named = next(filter(None, map(environment.get, self.url_variables)), None)
        return named.rstrip("/") if named else self.default_url if self.key(environment) else None

    def key(self, environment: Mapping[str, str]) -> str | None:
        return next(filter(None, map(environment.get, (*self.key_variables, *self.token_variables))), None)

    @property
    def stand_in_header(self) -> dict[str, str]:
        scheme = "Bearer " if self.key_header == "authorization" else ""
        return {self.key_header: f"{scheme}{_STAND_IN_PREFIX}{self.key_variables[0]}"}

    @property
    def advice(self) -> str:
        if not self.default_url:
            return f"set {self.key_variables[0]} and {self.url_variables[0]}"
        return f"set {self.key_variables[0]}, or {self.url_variables[0]} for a server that needs no key"


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",), "authorization"
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        ("ANTHROPIC_API_KEY",),
        "x-api-key",
        ("ANTHROPIC_AUTH_TOKEN",),
    ),
    "azure": Provider(
        None,
        ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
        ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
        "api-key",
        ("AZURE_OPENAI_AD_TOKEN",),
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        "x-goog-api-key",
    ),
}


def _in_use(environment: Mapping[str, str], recording: Recording | None) -> list[str]:
    """Return the providers that the program may use. Setting another's variables could make it choose that one."""
    clouds = {turn.cloud for turn in recording.turns} if recording else set()
    configured = {name for name, each in PROVIDERS.items() if each.url(environment) or each.key(environment)}
    names = ["openai", "anthropic"]
    if "azure" in clouds | configured or not configured:  # Traces often do not tell Azure from OpenAI.
        names.append("azure")
    if "gemini" in clouds or environment.get("GOOGLE_GEMINI_BASE_URL"):  # Google's key serves its other APIs too.
        names.append("gemini")
    return names


def live_hosts(environment: Mapping[str, str], recording: Recording | None = None) -> list[str]:
    """Return the hosts that live calls could go to, without passwords."""
    urls = (PROVIDERS[name].url(environment) for name in _in_use(environment, recording))
    return list(dict.fromkeys(urlsplit(url).netloc.rpartition("@")[2] for url in urls if url))


def with_real_key(value: str, environment: Mapping[str, str]) -> str | None:
    """Return a header's or parameter's value with the user's key in place of a stand-in, or None if there is none."""
    if not (found := _STAND_IN_KEY.search(value)):
        return value
    owner = next((each for each in PROVIDERS.values() if found[1] in each.key_variables + each.token_variables), None)
    key = owner and (environment.get(found[1]) or next(filter(None, map(environment.get, owner.key_variables)), None))
    return value.replace(found[0], key.strip()) if key else None


def redirection(url: str, environment: Mapping[str, str], recording: Recording) -> dict[str, str]:
    """Return the variables that send a program's model calls to `url`. Keys are replaced, so it cannot bypass that."""
    variables = {"CAPYBARA_REPLAY_URL": url, "CAPYBARA_REPLAY_ANNOUNCE": "1"}
    for name in _in_use(environment, recording):
        provider = PROVIDERS[name]
        variables |= dict.fromkeys(provider.url_variables, f"{url}/{name}")
        for key in (*provider.key_variables, *filter(environment.get, provider.token_variables)):
            variables[key] = _STAND_IN_PREFIX + key
    is_azure = PROVIDERS["azure"].url(environment) or any(turn.cloud == "azure" for turn in recording.turns)
    if is_azure and not PROVIDERS["openai"].url(environment):
        for variable in PROVIDERS["openai"].url_variables:  # Azure's clients refuse a base URL beside an endpoint.
            del variables[variable]
    if "AZURE_OPENAI_ENDPOINT" in variables and not environment.get("OPENAI_API_TYPE"):
        variables["OPENAI_API_TYPE"] = "azure" if is_azure else "openai"  # or the module-level client cannot choose
    # No API of Bedrock's is served, so its calls stop the replay rather than bring replies that nothing has checked.
    variables["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = f"{url}/bedrock"
    script = str(_PRELOAD / "preload.cjs").replace("\\", "\\\\").replace('"', '\\"')
    variables["NODE_OPTIONS"] = f'--require "{script}" {environment.get("NODE_OPTIONS", "")}'.strip()
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_PRELOAD), environment.get("PYTHONPATH")]))
    return variables
