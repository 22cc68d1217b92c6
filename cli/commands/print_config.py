"""`capybara print-config`: prints the resolved configuration."""

import sys

import typer

from capybara_collector.cli.options import ConfigOption, options
from capybara_collector.cli.pipelines.configuration import load
from capybara_collector.pipeline.config import to_yaml
from capybara_collector.pipeline.telemetry.logs import log_to_stderr


def print_config(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Print a configuration with defaults filled in and secrets masked."""
    log_to_stderr()
    sys.stdout.buffer.write(to_yaml(load(config, options(ctx))).encode())  # YAML is UTF-8 in every locale
