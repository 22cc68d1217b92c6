"""The `coding_agents` receiver, which follows the session logs of every coding agent on this machine."""

from typing import Annotated

from pydantic import AfterValidator

from capybara_collector.receivers.files import registry
from capybara_collector.receivers.files.coding_agent import CodingAgent
from capybara_collector.receivers.files.sessions.receiver import SessionReceiver, SessionSettings


def known_agent(name: str) -> str:
    if name not in (agents := registry.coding_agents()):
        raise ValueError(f"no coding agent is called {name!r}: choose from {', '.join(sorted(agents))}")
    return name


class CodingAgentsSettings(SessionSettings):
    """Which coding agents to follow, and how far back to read."""

    agents: list[Annotated[str, AfterValidator(known_agent)]] = []  # noqa: RUF012
    """Any of `claude`, `codex`, `copilot`, `gemini`, `opencode`, `qwen` and those of plugins. The default is all."""

    def followed(self) -> list[CodingAgent]:
        return [agent for name, agent in sorted(registry.coding_agents().items()) if name in (self.agents or [name])]


class CodingAgentsReceiver(SessionReceiver[CodingAgentsSettings]):
    """Follows the session logs of every coding agent on this machine. A session is a run."""

    settings_type = CodingAgentsSettings
