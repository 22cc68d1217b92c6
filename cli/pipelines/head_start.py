"""Puts a second core to work while the first imports the rest of a pipeline."""

from importlib import import_module
from importlib.util import resolve_name

from capybara_collector.analysis import search
from capybara_collector.pipeline.storage.worker_process import start_spare

# The detectors' patterns. None of these needs pydantic, which is the slowest of what follows.
_PATTERNS = ("injection.deobfuscation", "injection.signs", "text.admissions")


def head_start() -> None:
    """Call before importing `borrowed`: that takes about as long as all this, which the first batch waits for."""
    start_spare(resolve_name("...store.write.process", __package__))
    for name in _PATTERNS:
        import_module(f"...analysis.{name}", __package__)
        search.prepare()
