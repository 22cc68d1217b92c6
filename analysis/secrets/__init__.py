"""Finds secrets in text and in spans. `redact` masks them, and the `secret_leak` detector reports them."""
