"""The `redact` processor, which masks secrets and can drop all content."""

from capybara_collector.processors.redact.processor import Redact

__all__ = ["Redact"]
