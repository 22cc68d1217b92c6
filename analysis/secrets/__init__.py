"""Finds secrets in text and in spans. `redact` masks them, and the `secret_leak` detector reports them."""

from .leaks import secrets_of
from .rules import Secret

__all__ = ["Secret", "secrets_of"]
