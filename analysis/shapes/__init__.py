"""The form of tools' results, as learned or declared. `drift`, `malformed` and `empty_payload` rest on it."""
