"""Puts a second core to work while the first imports the rest of a pipeline."""

from importlib import import_module

from ...analysis import search

# The detectors' patterns. None of these needs pydantic, which is the slowest of what follows.
_PATTERNS = ("injection.unmasking", "injection.signs", "text.admissions")


def compile_patterns() -> None:
    """Call before importing `borrowed`: that takes about as long as the compiling, which the first batch waits for."""
    for name in _PATTERNS:
        import_module(f"...analysis.{name}", __package__)
        search.prepare()
