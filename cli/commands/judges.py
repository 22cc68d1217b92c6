"""`capybara judge`, `faithfulness`, `toolcheck` and `relevance`: the commands that ask a model to judge runs."""

from typing import Annotated

import typer

from capybara_collector.cli.judging import run_judge
from capybara_collector.cli.options.judge import JudgeOptions, with_judge_options
from capybara_collector.debugger.judge_questions import FAITHFULNESS, RELEVANCE, TOOLCHECK, own_judge
from capybara_collector.store.reader import RunFilter


@with_judge_options
def judge(
    ctx: typer.Context,
    ask: Annotated[str, typer.Option(metavar="QUESTION", help="A yes-or-no question about a run.")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The name of the score.")],
    given: JudgeOptions,
    wanted: RunFilter,
) -> None:
    """Ask your own question about runs, and store the answers as scores.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Yes is stored as 1, and no as 0.
    """
    run_judge(own_judge(name, ask), ctx, given, wanted)


@with_judge_options
def faithfulness(ctx: typer.Context, given: JudgeOptions, wanted: RunFilter) -> None:
    """Check that answers are supported by documents and tool results.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Verdicts are stored as scores, and
    failures as `unfaithful` findings.
    """
    run_judge(FAITHFULNESS, ctx, given, wanted)


@with_judge_options
def toolcheck(ctx: typer.Context, given: JudgeOptions, wanted: RunFilter) -> None:
    """Check that each tool call suited the user's request.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Verdicts are stored as scores, and
    failures as `wrong_tool` findings.
    """
    run_judge(TOOLCHECK, ctx, given, wanted)


@with_judge_options
def relevance(ctx: typer.Context, given: JudgeOptions, wanted: RunFilter) -> None:
    """Check that answers address their questions.

    Sends the runs' text to the model at --url, using the key in CAPYBARA_JUDGE_KEY. Verdicts are stored as scores, and
    failures as `off_topic` findings.
    """
    run_judge(RELEVANCE, ctx, given, wanted)
