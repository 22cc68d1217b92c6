import asyncio
import json
import os
from pathlib import Path

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.component import Exporter
from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.paths import UserPath
from capybara_collector.pipeline.settings import Settings

FIELDS = ("trace", "id", "revision", "withdrawn", "type", "severity", "service", "summary")


class JournalSettings(Settings):
    path: UserPath = Path("findings.jsonl")
    """The file to append to."""


class Journal(Exporter[JournalSettings]):
    """Appends each finding to a file, as a line of JSON, for a log shipper to pick up."""

    settings_type = JournalSettings
    data_types = frozenset({DataType.TRACES})

    async def start(self) -> None:
        try:
            self._append("")
        except OSError as error:
            raise CapybaraError(f"cannot write {self.settings.path}: {error.strerror}") from None

    async def export(self, batch: Batch) -> None:
        lines = [json.dumps({name: getattr(finding, name) for name in FIELDS}) + "\n" for finding in batch.findings]
        try:
            if lines:
                await asyncio.to_thread(self._append, "".join(lines))
        except OSError as error:
            raise RetryableError(f"cannot write {self.settings.path}: {error.strerror}") from None

    def _append(self, text: str) -> None:
        with self.settings.path.open("a", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
