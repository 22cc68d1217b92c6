"""The gate's options, which `findings` and `exec` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from capybara_collector.debugger.baseline import Baseline
from capybara_collector.debugger.gate import Gate, parse_types
from capybara_collector.pipeline.errors import CapybaraError

FailOnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPES", help="Exit 1 on a finding of these types (comma-separated), or of `any` type."),
]
BaselineOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Ignore the problems listed in FILE.")]
WriteBaselineOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the problems found to FILE, as a new baseline.")
]
AllowUnjudgedOption = Annotated[
    bool, typer.Option("--allow-unjudged", help="Let --fail-on pass although some runs could not be judged.")
]


def gate_of(
    fail_on: Sequence[str] | None, baseline: Path | None, write_baseline: Path | None, allow_unjudged: bool
) -> Gate:
    """Build a `Gate` from the command-line options."""
    if write_baseline and (fail_on or baseline):
        raise CapybaraError("--write-baseline cannot be combined with --fail-on or --baseline")
    return Gate(parse_types(fail_on or ()), Baseline.read(baseline) if baseline else None, allow_unjudged)
