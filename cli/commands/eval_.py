"""`capybara eval`: measures the detectors against labelled runs."""

import math
from pathlib import Path
from typing import Annotated

import typer

from capybara_collector.analysis.accuracy import DetectorAccuracy
from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, options
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.render.tables import Cell, Column, table
from capybara_collector.report.safe_text import safe

_SCORES = (
    Column("TYPE"),
    *(Column(title, right=True) for title in ("PRECISION", "RECALL", "F1", "HITS", "MISSES", "FALSE ALARMS")),
)
_MISTAKES = (Column("MISTAKE"), Column("TYPE"), Column("RUN"), Column("DETAIL", shrinks_to=30))


@with_csv
def eval_(
    ctx: typer.Context,
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A labels.json, or the folder that holds one.")],
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH...]", help="Trace files. Default: those next to LABELS, or else the store."),
    ] = None,
    fail_under: Annotated[
        float, typer.Option(min=0, max=1, metavar="F1", help="Exit 1 if any F1 is below this.")
    ] = 0.0,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Measure the detectors' accuracy on labelled runs.

    Prints precision, recall and F1 for each finding type, counted by run, then lists each miss and false alarm. It does
    not create or change a store.
    """
    from capybara_collector.cli.pipelines.evaluation import evaluate

    if math.isnan(fail_under):
        raise typer.BadParameter("it must be a number from 0 to 1.", param_hint="--fail-under")
    labels = labels.expanduser()
    scores = evaluate(labels / "labels.json" if labels.is_dir() else labels, paths or [], options(ctx), config)
    failed = [each for each in scores if each.f1 < fail_under]
    if json:
        render.print_json({"passed": not failed, "types": scores}, rows=scores)
    else:
        _print(scores)
    for each in failed:
        render.remark(f"{safe(each.type)}: F1 {each.f1:.4g} is under {fail_under:g}")
    if failed:
        raise typer.Exit(1)


def _print(scores: list[DetectorAccuracy]) -> None:
    rows: list[list[Cell]] = [
        [
            safe(each.type),
            *(f"{ratio:.3f}" for ratio in (each.precision, each.recall, each.f1)),
            *(str(count) for count in (each.hits, len(each.misses), len(each.false_alarms))),
        ]
        for each in scores
    ]
    mistakes: list[list[Cell]] = [
        [(kind, "warning"), safe(each.type), safe(mistake.run), safe(mistake.detail)]
        for each in scores
        for kind, listed in (("miss", each.misses), ("false alarm", each.false_alarms))
        for mistake in listed
    ]
    render.print_lines([*table(_SCORES, rows), *(["", *table(_MISTAKES, mistakes)] if mistakes else [])])
