"""The `file` receiver, which follows trace files."""

from typing import Annotated

from pydantic import Field

from capybara_collector.pipeline.settings import Settings
from capybara_collector.receivers.files.following import FollowingReceiver
from capybara_collector.receivers.files.globbing import Glob


class FileReceiverSettings(Settings):
    """Which files to follow."""

    include: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1)
    """Files, folders and globs, in which `**` is any depth of folders. They need not exist yet."""


class FileReceiver(FollowingReceiver[FileReceiverSettings]):
    """Follows trace files, in any format that `capybara import` reads, as they grow and rotate."""

    settings_type = FileReceiverSettings

    def patterns(self) -> list[Glob]:
        self.log.info("following %s", ", ".join(self.settings.include))
        return [Glob.parse(text) for text in self.settings.include]
