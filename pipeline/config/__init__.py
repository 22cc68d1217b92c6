"""Reads a Collector-style YAML file into a checked plan."""

from capybara_collector.pipeline.config.document import ConfigError, Document
from capybara_collector.pipeline.config.planning import Config, check
from capybara_collector.pipeline.config.printing import to_yaml
from capybara_collector.pipeline.config.reading import read

__all__ = ["Config", "ConfigError", "Document", "check", "read", "to_yaml"]
