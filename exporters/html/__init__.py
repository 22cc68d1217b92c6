"""The exporter that keeps a web page for each run with a finding."""

from collections.abc import Iterator
from pathlib import Path

from ...pipeline.settings import Settings
from ...store.rendering import RenderingExporter
from .site import Site


class HtmlSettings(Settings):
    directory: Path = Path("reports")
    """Where the pages and their index.html go. Give each exporter its own."""


class HtmlExporter(RenderingExporter[HtmlSettings]):
    """Writes a web page for each run with a finding, and an index of them."""

    settings_type = HtmlSettings

    @property
    def output(self) -> str:
        return f"the pages in {self.settings.directory}"

    def prepare(self, store: Path) -> None:
        self._site = Site(self.settings.directory.expanduser(), store, store.with_name("pages.json"), self.log)

    def render(self) -> Iterator[bool]:
        return self._site.update()
