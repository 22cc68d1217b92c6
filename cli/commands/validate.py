"""`capybara validate`."""

import typer

from ...pipeline.telemetry.logs import log_to_stderr
from ...viewer.units import plural
from ..options import ConfigOption, options
from ..pipelines.configuration import load


def validate(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Check a configuration, without starting anything."""
    log_to_stderr()
    count = len(load(config, options(ctx)).plan.pipelines)
    print(f"The configuration is valid: {plural(count, 'pipeline')}.")
