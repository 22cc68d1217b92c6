"""The `price` processor."""

from capybara_collector.processors.price.processor import Price

__all__ = ["Price"]
