"""`capybara watch`: follows Claude Code's logs into the store."""

import asyncio
import os
from dataclasses import replace
from typing import Annotated, Literal

import typer

from capybara_collector.cli.options import ConfigOption, options
from capybara_collector.cli.pipelines.headless import on_signal, run_plan
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.telemetry.logs import log_to_stderr


def watch(
    ctx: typer.Context,
    source: Annotated[Literal["claude"], typer.Argument(metavar="claude", help="The coding agent to follow.")],
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only sessions active this recently, such as 7d. Default: all.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Import Claude Code's logs continuously, as they are written.

    It opens no port and shows no interface.
    """
    on_signal(lambda _: os._exit(0))
    from capybara_collector.cli.pipelines.configuration import load
    from capybara_collector.pipeline.batch import DataType
    from capybara_collector.pipeline.durations import parse_duration
    from capybara_collector.pipeline.plan import ComponentPlan
    from capybara_collector.receivers.claude import ClaudeReceiver, ClaudeSettings

    try:
        age = None if since is None else parse_duration(since)
    except ValueError as error:
        raise CapybaraError(f"--since: {error}") from None
    log_to_stderr()
    plan = load(config, options(ctx)).plan
    traces = [pipeline for pipeline in plan.pipelines if pipeline.data_type is DataType.TRACES]
    if not traces:
        raise CapybaraError(f"the configuration {config} has no traces pipeline")
    configured = [(p, receiver) for p in traces for receiver in p.receivers if receiver.type is ClaudeReceiver]
    feeds = configured or [(traces[0], ComponentPlan(source, ClaudeReceiver, ClaudeSettings()))]
    receivers = {r.id: replace(r, settings=r.settings.model_copy(update={"since": age})) for _, r in feeds}
    pipelines = tuple(replace(pipeline, receivers=(receivers[receiver.id],)) for pipeline, receiver in feeds)
    asyncio.run(run_plan(replace(plan, pipelines=pipelines)))
