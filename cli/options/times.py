"""Parses time options such as `7d` or `2026-03-01` into Unix nanoseconds."""

from capybara_collector.cli.options import checked
from capybara_collector.pipeline.durations import parse_age
from capybara_collector.report.units import parse_since

parse_when = checked(parse_since)
# Parses the time before which data is deleted.
parse_cutoff = checked(lambda text: parse_since(text, parse_age))
