"""`capybara print-config`."""

import sys

import typer

from ...pipeline.config import to_yaml
from ...pipeline.telemetry.logs import log_to_stderr
from ..options import ConfigOption, options
from ..pipelines.configuration import load


def print_config(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Print a configuration with defaults filled in, secrets masked."""
    log_to_stderr()
    sys.stdout.buffer.write(to_yaml(load(config, options(ctx))).encode())  # as YAML is read, whatever the locale
