"""`capybara watch`: follows coding agents' logs into the store."""

import asyncio
import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from capybara_collector.cli.options import ConfigOption, options
from capybara_collector.cli.pipelines.headless import on_signal, run_plan
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.telemetry.logs import log_to_stderr

if TYPE_CHECKING:
    from capybara_collector.pipeline.plan import ComponentPlan
    from capybara_collector.receivers.files.coding_agent import CodingAgent
    from capybara_collector.receivers.files.sessions.receiver import SessionSettings


def watch(
    ctx: typer.Context,
    agents: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[AGENT]...",
            help="Any of claude, codex, copilot, gemini, opencode and qwen. Default: all that are found.",
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only sessions active this recently, such as 7d. Default: all.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Import coding agents' logs continuously, as they are written.

    It says which agents it has found, opens no port and shows no interface.
    """
    on_signal(lambda _: os._exit(0))
    from capybara_collector.cli.pipelines.configuration import load
    from capybara_collector.pipeline.batch import DataType
    from capybara_collector.pipeline.durations import parse_duration
    from capybara_collector.pipeline.plan import ComponentPlan
    from capybara_collector.receivers import coding_agents
    from capybara_collector.receivers.files.sessions.receiver import SessionReceiver

    try:
        age = None if since is None else parse_duration(since)
    except ValueError as error:
        raise CapybaraError(f"--since: {error}") from None
    try:
        names = [coding_agents.known_agent(name.lower()) for name in agents or ()]
    except ValueError as error:
        raise CapybaraError(str(error)) from None
    log_to_stderr()
    plan = load(config, options(ctx)).plan
    traces = [pipeline for pipeline in plan.pipelines if pipeline.data_type is DataType.TRACES]
    if not traces:
        raise CapybaraError(f"the configuration {config} has no traces pipeline")
    feeds = [
        (pipeline, narrowed)
        for pipeline in traces
        for receiver in pipeline.receivers
        if issubclass(receiver.type, SessionReceiver) and (narrowed := _narrowed(receiver, names, age))
    ]
    followed = [agent for _, receiver in feeds for agent in _followed(receiver)]
    if (missing := set(names) - {agent.name for agent in followed}) or not feeds:
        settings = coding_agents.CodingAgentsSettings(agents=sorted(missing)).model_copy(update={"since": age})
        feeds.append((traces[0], ComponentPlan("coding_agents/watch", coding_agents.CodingAgentsReceiver, settings)))
        followed += settings.followed()
    folders = [folder for agent in followed for folder in agent.folders()]
    if not any(folder.is_dir() for folder in folders):
        logging.getLogger("capybara").info("no logs found yet; waiting for them in %s", ", ".join(map(str, folders)))
    pipelines = (replace(each, receivers=tuple(r for p, r in feeds if p is each)) for each in traces)
    asyncio.run(run_plan(replace(plan, pipelines=tuple(each for each in pipelines if each.receivers))))


def _followed(receiver: "ComponentPlan[Any]") -> "list[CodingAgent]":
    return cast("SessionSettings", receiver.settings).followed()


def _narrowed(receiver: "ComponentPlan[Any]", names: list[str], age: float | None) -> "ComponentPlan[Any] | None":
    """A configured receiver with these settings, or None if it follows none of the named agents."""
    kept = [agent.name for agent in _followed(receiver) if not names or agent.name in names]
    changes = {"since": age} | ({"agents": kept} if hasattr(receiver.settings, "agents") else {})
    return replace(receiver, settings=receiver.settings.model_copy(update=changes)) if kept else None
