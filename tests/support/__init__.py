"""Helpers and fixtures that the tests and the benchmarks share."""
