"""Reads a Collector-style YAML file into a checked plan."""

from .document import ConfigError, Document
from .planning import Config, check
from .printing import to_yaml
from .reading import read

__all__ = ["Config", "ConfigError", "Document", "check", "read", "to_yaml"]
