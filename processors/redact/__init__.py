from capybara_collector.processors.redact.processor import Redact

__all__ = ["Redact"]
