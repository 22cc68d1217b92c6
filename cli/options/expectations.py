"""The options with which a user says what a regression case expects."""

from typing import Annotated, Any, NamedTuple

import typer

from capybara_collector.cli.options import checked
from capybara_collector.debugger.expectations import Expectations, ToolPattern

_parse_tool = checked(ToolPattern.parse)


class GivenExpectations(NamedTuple):
    """The expectations that a user typed, and the score whose comments add rubrics to them."""

    own: Expectations
    score: str | None


def given_expectations(
    expect: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="The answer must hold TEXT.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="The answer must not hold TEXT.")] = None,
    rubric: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A judge must find that the answer meets TEXT.")
    ] = None,
    rubric_from: Annotated[
        str | None, typer.Option(metavar="SCORE", help="Use the comment on the run's score of this name as a rubric.")
    ] = None,
    expect_tool: Annotated[
        list[Any] | None,
        typer.Option(parser=_parse_tool, metavar="NAME[=JSON]", help="This tool must be called, with these arguments."),
    ] = None,
    reject_tool: Annotated[
        list[Any] | None,
        typer.Option(parser=_parse_tool, metavar="NAME[=JSON]", help="No such call may be made."),
    ] = None,
) -> GivenExpectations:
    own = Expectations(expect or [], reject or [], rubric or [], expect_tool or [], reject_tool or [])
    own.validate()
    return GivenExpectations(own, rubric_from)
