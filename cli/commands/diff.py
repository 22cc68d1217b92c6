"""`capybara diff`: compares two runs."""

from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption
from capybara_collector.cli.options.named_run import named_run
from capybara_collector.cli.render import styled
from capybara_collector.cli.render.diff_report import print_diff
from capybara_collector.debugger.diff import diff_runs
from capybara_collector.report.json_documents import diff_document
from capybara_collector.report.safe_text import cut, safe


def diff(
    ctx: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help="A run's id, an id prefix, or `latest`.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to compare it with.")],
    json: JsonOption = False,
) -> None:
    """Compare two runs call by call, and show where they first differ."""
    with named_run(ctx, a) as (store_a, run_a), named_run(ctx, b) as (store_b, run_b):
        difference = diff_runs(store_a.load(run_a.key), store_b.load(run_b.key))
    if json:
        render.print_json(diff_document(difference, run_a.id, run_b.id))
        return
    for mark, run, style in (("-", run_a, "error"), ("+", run_b, "added")):
        render.print_lines([styled(cut(f"{mark} {run.trace}  {safe(run.label)}", render.screen_width()), style)])
    render.print_lines([""])
    print_diff(difference)
