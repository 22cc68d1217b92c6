"""The options that the judge commands share."""

import math
from typing import Annotated, Any, NamedTuple

import typer

from capybara_collector.cli.options import JsonOption, checked
from capybara_collector.cli.options.groups import Command, option_group
from capybara_collector.cli.options.named_run import OptionalRun
from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.debugger.judges.runner import CONCURRENCY


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _share(text: str) -> float:
    share = _number(text[:-1]) / 100 if text.endswith("%") else _number(text)
    if not 0 <= share <= 1:
        raise ValueError(f"expected a share such as 0.1 or 10%, not {text!r}")
    return share


def _dollars(text: str) -> float:
    if not 0 <= (dollars := _number(text.strip().removeprefix("$"))) <= 10**6:
        raise ValueError(f"expected dollars, such as 2.50, not {text!r}")
    return dollars


def _rates(text: str) -> tuple[float, ...]:
    if len(parts := text.split(",")) != 2:
        raise ValueError(f"expected dollars per million tokens in and out, such as 0.15,0.60, not {text!r}")
    return tuple(map(_dollars, parts))


class JudgeOptions(NamedTuple):
    """What to judge besides the run filters, with which model, and at what cost."""

    run: OptionalRun = None
    url: Annotated[
        str | None,
        typer.Option("--url", envvar="CAPYBARA_JUDGE_URL", metavar="URL", help="An OpenAI-compatible API."),
    ] = None
    model: Annotated[
        str | None,
        typer.Option(
            envvar="CAPYBARA_JUDGE_MODEL", metavar="NAME", help="The model to ask. To filter, use --where model=NAME."
        ),
    ] = None
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Judge only the newest N runs.")] = None
    follow: Annotated[bool, typer.Option("--follow", help="Keep judging new runs, until Ctrl-C.")] = False
    sample: Annotated[
        float | None,
        typer.Option(parser=checked(_share), metavar="RATE", help="Judge only this share of runs: 0.1 or 10%."),
    ] = None
    daily_budget: Annotated[
        float | None, typer.Option(parser=checked(_dollars), metavar="USD", help="Spend at most this in a UTC day.")
    ] = None
    price: Annotated[
        Any,
        typer.Option(
            parser=checked(_rates), metavar="IN,OUT", help="The model's dollars per million tokens, for the budget."
        ),
    ] = None
    concurrency: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Parallel requests.")] = CONCURRENCY
    json: JsonOption = False


def with_judge_options(command: Command) -> Command:
    """Fill a command's parameters `given` and `wanted`."""
    return option_group("given", JudgeOptions)(option_group("wanted", run_filter, without=("model",))(command))
