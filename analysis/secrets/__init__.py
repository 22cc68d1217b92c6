"""Finds secrets in text and in spans. `redact` masks them, and the `secret_leak` detector reports them."""

from capybara_collector.analysis.secrets.leaks import secrets_of
from capybara_collector.analysis.secrets.rules import Secret

__all__ = ["Secret", "secrets_of"]
