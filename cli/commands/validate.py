"""`capybara validate`: checks a configuration file."""

import typer

from capybara_collector.cli.options import ConfigOption, options
from capybara_collector.cli.pipelines.configuration import load
from capybara_collector.pipeline.telemetry.logs import log_to_stderr
from capybara_collector.report.units import plural


def validate(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Check a configuration, without starting anything."""
    log_to_stderr()
    count = len(load(config, options(ctx)).plan.pipelines)
    print(f"The configuration is valid: {plural(count, 'pipeline')}.")
