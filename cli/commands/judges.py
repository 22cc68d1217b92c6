"""`capybara faithfulness`, `toolcheck` and `relevance`: the commands that ask a model to judge runs."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, NamedTuple

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption, options, store_location
from capybara_collector.cli.options.groups import option_group
from capybara_collector.cli.options.named_run import OptionalRun, stored_run
from capybara_collector.cli.options.times import SinceOption
from capybara_collector.cli.render.judge_table import print_judge_results
from capybara_collector.cli.render.progress import progress_bar
from capybara_collector.cli.signals import stop_signals
from capybara_collector.debugger.judge_questions import FAITHFULNESS, RELEVANCE, TOOLCHECK, Judge
from capybara_collector.debugger.judges import Endpoint, JudgeReport, judge_runs
from capybara_collector.debugger.judges.runner import CONCURRENCY
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural
from capybara_collector.store.reader import RunFilter, read_store

_LOG_SECONDS = 10


class _Request(NamedTuple):
    """The arguments and options shared by the three judge commands."""

    run: OptionalRun = None
    url: Annotated[
        str | None,
        typer.Option("--url", envvar="CAPYBARA_JUDGE_URL", metavar="URL", help="An OpenAI-compatible API."),
    ] = None
    model: Annotated[
        str | None, typer.Option(envvar="CAPYBARA_JUDGE_MODEL", metavar="NAME", help="The model to ask.")
    ] = None
    since: SinceOption = None
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Judge only the newest N runs.")] = None
    concurrency: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Parallel requests.")] = CONCURRENCY
    json: JsonOption = False


@option_group("request", _Request)
def faithfulness(ctx: typer.Context, request: _Request) -> None:
    """Check that answers are supported by documents and tool results.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Failures are stored as `unfaithful`
    findings.
    """
    _judge(FAITHFULNESS, ctx, request)


@option_group("request", _Request)
def toolcheck(ctx: typer.Context, request: _Request) -> None:
    """Check that each tool call suited the user's request.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Failures are stored as `wrong_tool`
    findings.
    """
    _judge(TOOLCHECK, ctx, request)


@option_group("request", _Request)
def relevance(ctx: typer.Context, request: _Request) -> None:
    """Check that answers address their questions.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Failures are stored as `off_topic`
    findings.
    """
    _judge(RELEVANCE, ctx, request)


def _endpoint(url: str | None, model: str | None) -> Endpoint:
    if not (url and model):
        raise CapybaraError(
            "a judge sends runs to a model, so you must name one: --url and --model, "
            "or CAPYBARA_JUDGE_URL and CAPYBARA_JUDGE_MODEL"
        )
    return Endpoint(url, model, os.environ.get("CAPYBARA_JUDGE_KEY", ""))


def _judge(judge: Judge, ctx: typer.Context, request: _Request) -> None:
    endpoint = _endpoint(request.url, request.model)
    if options(ctx).no_content:
        raise CapybaraError("a judge sends the runs' content to a model, so it cannot be used with -no-content")
    location, host = store_location(ctx), endpoint.completions.host_port_subcomponent
    if request.run is None:
        with read_store(location) as store:
            runs = store.runs(RunFilter(since_ns=request.since), request.limit)
    else:
        runs = [stored_run(ctx, request.run)]
    if not runs:
        raise CapybaraError(f"there are no agent runs to judge in {location}")
    render.remark(f"Asking {safe(endpoint.model)} at {host} about {plural(len(runs), 'run')}.")
    signals: list[int] = []

    async def work(progress: Callable[[int, int], None]) -> JudgeReport:
        stop = asyncio.Event()
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, partial(_interrupt, number, signals, stop))
        return await judge_runs(judge, location, runs, endpoint, request.concurrency, progress, stop)

    with _progress(len(runs)) as progress:
        report = asyncio.run(work(progress))
    if signals:
        report.stopped = "interrupted; the verdicts so far are kept"
    if request.json:
        render.print_json(report)
    else:
        with read_store(location) as store:
            print_judge_results(report, {each.id: store.short_id(each.key, each.own_id, each.trace) for each in runs})
    if report.no_content:
        render.remark(f"{plural(report.no_content, 'run')} could not be judged: content was dropped or not recorded.")
    if report.stopped:
        render.remark(f"capybara: {safe(report.stopped)}")
        raise typer.Exit(128 + signals[0] if signals else 2)
    if any(each.verdict == "error" for each in report.results) or (report.no_content and not report.results):
        raise typer.Exit(2)


def _interrupt(number: int, signals: list[int], stop: asyncio.Event) -> None:
    if signals:
        raise SystemExit(128 + number)
    signals.append(number)
    stop.set()
    render.remark("Waiting for the requests already sent. Press Ctrl-C again to stop at once.")


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback, which draws a bar on a terminal and otherwise logs a line every ten seconds."""
    at_terminal, logged = sys.stderr.isatty(), time.monotonic()
    with progress_bar("Judging", total) as update:

        def show(runs: int, results: int) -> None:
            nonlocal logged
            text = f"Run {runs:,} of {total:,}, {plural(results, 'result')}"
            update(completed=runs - 1, description=text)
            if not at_terminal and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                render.remark(text)

        yield show
