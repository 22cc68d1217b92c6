"""Checks tool results against an inferred or declared schema, for `drift`, `malformed` and `empty_payload`."""
