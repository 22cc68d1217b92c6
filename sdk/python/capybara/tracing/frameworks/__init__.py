"""Serves the tools of agent frameworks from the recording during a replay, with no decorator.

A tool is announced only once it is wrapped, so the replay refuses to run one that a framework's new release hides.
"""

import functools
import sys
from contextlib import suppress
from importlib import import_module

_MODULES = {"langchain_core": "langchain", "agents": "openai_agents", "pydantic_ai": "pydantic", "crewai": "crew"}


@functools.cache
def serve(package: str) -> None:
    """Patch a framework that has just been imported. `capybara replay` has Python call this."""
    with suppress(Exception):
        import_module(f".{_MODULES[package]}", __name__).patch()


def serve_imported() -> None:
    for package in _MODULES.keys() & sys.modules.keys():
        serve(package)
