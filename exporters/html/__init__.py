"""The exporter that keeps a web page for each run with a finding."""

import logging
from collections.abc import Iterator
from pathlib import Path

from capybara_collector.exporters.base.rendering import UNKNOWN_OUTPUT, RenderingExporter
from capybara_collector.exporters.html.site import Site, read_record
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.settings import Settings

_RECORD = "pages.json"


class HtmlSettings(Settings):
    """The settings of the `html` exporter."""

    directory: Path = Path("reports")
    """Where the pages and their index.html go. Give each exporter its own."""


class HtmlExporter(RenderingExporter[HtmlSettings]):
    """Writes a web page for each run with a finding, and an index of them."""

    settings_type = HtmlSettings

    @property
    def output(self) -> str:
        return f"the pages in {self.settings.directory}"

    def prepare(self, store: Path) -> None:
        self._site = Site(self.settings.directory.expanduser(), store, store.with_name(_RECORD), self.log)

    def render(self) -> Iterator[bool]:
        return self._site.update()

    @classmethod
    def output_path(cls, settings: HtmlSettings) -> Path:
        return settings.directory.expanduser()

    def remove_runs(self, traces: frozenset[str]) -> None:
        self._site.remove_runs(traces)

    @classmethod
    def remove_runs_from(cls, output: Path | None, store: Path, traces: frozenset[str]) -> None:
        record = store.with_name(_RECORD)
        if output and output.is_dir():
            Site(output, store, record, logging.getLogger("capybara")).remove_runs(traces)
        elif not traces.isdisjoint(read_record(record)):
            if not output:
                raise CapybaraError(UNKNOWN_OUTPUT)
            record.unlink()  # Its pages have been deleted, and the next start makes them again.
