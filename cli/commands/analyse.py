"""`capybara analyse`: prices stored runs and runs the detectors on them again."""

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, options, store_location
from capybara_collector.cli.options.named_run import OptionalRun
from capybara_collector.cli.render.progress import progress_bar
from capybara_collector.report.units import plural
from capybara_collector.store.reader import read_store


def analyse(
    ctx: typer.Context,
    run: OptionalRun = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Price and judge stored runs again, with the current rates and detectors.

    Findings that no longer apply are withdrawn. Results from model judges are kept. It is safe to use while a pipeline
    is running, and works on runs stored without content.
    """
    from capybara_collector.cli.pipelines.configuration import load
    from capybara_collector.cli.pipelines.reanalysis import Reanalysis

    reanalysis = Reanalysis.of_plan(load(config, options(ctx)).plan, store_location(ctx))
    with read_store(reanalysis.store) as reader:
        only = None if run is None else {reader.resolve(run).key}
    with progress_bar("Analysing", None) as update:
        reanalysis.run(only, lambda done, total: update(completed=done, total=total), knows_every_rule=bool(config))
    summary = reanalysis.summary
    if json:
        render.print_json(summary)
    else:
        rest = f"{summary.changed:,} changed, {summary.withdrawn:,} withdrawn, {summary.unchanged:,} unchanged"
        render.print_lines([f"Judged {plural(summary.runs, 'run')}: {plural(summary.added, 'finding')} added, {rest}."])
        if summary.repriced:
            render.print_lines([f"The cost of {plural(summary.repriced, 'run')} changed."])
        if summary.left:
            why = "text was masked or dropped, and its signals were made with another pipeline's key"
            render.remark(f"Left {plural(summary.left, 'run')} unchanged: {why}.")
