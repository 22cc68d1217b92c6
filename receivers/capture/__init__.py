"""The `capture` receiver, which follows the Python SDK's RAG captures."""

from pathlib import Path

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.settings import Settings
from capybara_collector.receivers.files import capture_folder
from capybara_collector.receivers.files.file_status import Files
from capybara_collector.receivers.files.following import FollowingReceiver
from capybara_collector.receivers.files.globbing import Glob


class CaptureSettings(Settings):
    """Where the captures are."""

    directory: Path | None = None
    """The Python SDK's folder: by default `$CAPYBARA_HOME`, else `~/.capybara`. It need not exist yet."""


class CaptureReceiver(FollowingReceiver[CaptureSettings]):
    """Follows the RAG runs that the Python SDK captures. It never changes their folder."""

    settings_type = CaptureSettings
    data_types = frozenset({DataType.TRACES})

    def patterns(self) -> list[Glob]:
        return [Glob(capture_folder.folder(self.settings.directory), capture_folder.SESSIONS)]

    def select(self, files: Files, is_first: bool) -> Files:
        if files and is_first:
            self.log.info("reading captures from %s", capture_folder.folder(self.settings.directory))
        return files
